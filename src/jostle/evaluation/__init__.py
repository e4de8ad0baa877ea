"""An evaluation from its arguments to its result."""
