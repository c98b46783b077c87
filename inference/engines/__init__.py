"""Engines: from the model and the data to a posterior."""
