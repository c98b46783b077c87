"""Readouts that users write: finding them, calling them with care, storing them, and checking them."""
