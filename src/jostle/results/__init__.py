"""What an evaluation found, in memory and on disk."""
