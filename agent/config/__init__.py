"""The campaign file: its keys, how it is read, and how it may change."""
