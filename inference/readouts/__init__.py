"""Readouts: from what is seen to features that are linear in the variables, and back."""
