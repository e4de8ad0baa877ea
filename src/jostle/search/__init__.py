"""The search: a function from evidence to the jobs that should run next. It never sees a model."""
