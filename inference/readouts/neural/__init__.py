"""Neural readouts: `mlp` for vectors and `conv` for images, which `auto` uses where a linear readout fails."""
