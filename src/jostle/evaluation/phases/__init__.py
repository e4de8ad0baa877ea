"""What an evaluation does before and after its search at the full radius."""
