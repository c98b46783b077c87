"""The outlier component of the likelihood: stray rows, mistyped set values, and columns that measure nothing."""
