"""Opening a user's model (`opening.py`), and the ways to take gradients of it."""
