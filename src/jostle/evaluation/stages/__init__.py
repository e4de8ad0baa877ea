"""The stages of an evaluation. Each is a function of the search, and `plan.py` orders them."""
