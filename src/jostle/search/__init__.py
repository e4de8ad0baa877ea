"""Which sample gets which attack next, and what counts as broken."""
