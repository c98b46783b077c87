"""The campaign folder, and the rows in it."""
