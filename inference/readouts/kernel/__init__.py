"""The `gp` readout: a Gaussian-process latent variable model, which learns a smooth decoder from few rows."""
