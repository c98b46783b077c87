"""Tests of the model's assumptions, and the worth of a reading with errors."""
