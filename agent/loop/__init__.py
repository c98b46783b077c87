"""The steps of a round, what they work from, and when they stop."""
