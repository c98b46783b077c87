"""The posterior, and its stored form."""
