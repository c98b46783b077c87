"""The rows as engines meet them: tensors, sufficient statistics, and which variables they identify."""
