"""What a design is worth besides the edges that it tests, and what limits that."""
