"""A result for people to read: in the terminal, as a table, as a page, and beside others."""
