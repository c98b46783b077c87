"""The posterior over a latent causal model."""

from biols.inference.devices import resolve_device
from biols.inference.fitting import fit
from biols.inference.posterior.posterior import Evidence, Posterior

__all__ = ["Evidence", "Posterior", "fit", "resolve_device"]
