"""The built-in acquisitions, one a file."""
