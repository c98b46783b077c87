"""MLflow: tracking in a side process, and its web interface."""
