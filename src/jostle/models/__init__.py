"""The one door to a user's model (`door.py`), and the ways to take gradients of it."""
