"""Load a user's model, and read it without changing it."""
