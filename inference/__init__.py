"""The posterior over a latent causal model."""

from biols.inference.devices import resolve_device
from biols.inference.fitting import fit
from biols.inference.posterior.parts import Evidence
from biols.inference.posterior.posterior import Posterior
from biols.inference.readouts.contract import Readout
from biols.inference.readouts.plugins.checker import check_readout

__all__ = ["Evidence", "Posterior", "Readout", "check_readout", "fit", "resolve_device"]
