"""Why a figure may be too high, and what can be done about it."""
