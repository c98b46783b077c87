"""The Pyro model that a posterior belongs to, and its draws as values of that model's sites."""

import torch
from torch import Tensor

from biols.inference.algebra import affine
from biols.inference.mechanisms.curves import SAMPLE_ROWS, SHAPES, Curves
from biols.inference.mechanisms.flaws import Flaws
from biols.inference.model import priors
from biols.inference.model.graphs import GraphPrior
from biols.inference.model.story import BiolsModel, Sensors
from biols.inference.posterior.effects import has_edge
from biols.inference.posterior.parts import Draws, Evidence, LatentMap
from biols.inference.randomness import Randomness
from biols.inference.readouts.contract import Readout
from biols.prior_knowledge import check_prior
from biols.settings import PriorSettings

OF_ONE_EXPERIMENT = ("offset_level", "gain_size", *(f"trend{degree}_size" for degree in range(1 + priors.TRENDS)))


@torch.no_grad()
def model_and_samples(
    names: tuple[str, ...], draws: Draws, evidence: Evidence, readout: Readout, latent_map: LatentMap
) -> tuple[BiolsModel, dict[str, Tensor]]:
    """A posterior does not keep its prior, so the model has the default one."""
    spread = ((evidence.high - evidence.low) / 4).maximum(evidence.scale)
    if draws.flaws is None:
        centre, curves = evidence.centre, gaussian_curves(evidence.centre, spread)
    else:
        centre, curves = draws.flaws.centre, Curves(draws.flaws.knots, draws.flaws.basis)
    graph_prior = GraphPrior(check_prior(PriorSettings(), names), PriorSettings(), Randomness(0, spread.device))
    sensors = _sensors(readout, latent_map, evidence.centre, spread)
    return BiolsModel(names, graph_prior, centre, spread, curves, sensors), _samples(draws, evidence.actuator)


def gaussian_curves(centre: Tensor, spread: Tensor) -> Curves:
    """For variables that are distributed so."""
    shares = (torch.arange(SAMPLE_ROWS, dtype=centre.dtype, device=centre.device) + 0.5) / SAMPLE_ROWS
    return Curves.of(torch.special.ndtri(shares)[:, None].expand(-1, len(centre))).for_values(centre, spread)


def _sensors(readout: Readout, latent_map: LatentMap, centre: Tensor, spread: Tensor) -> Sensors:
    middle, deviation = affine(centre[None], latent_map.to_features), readout.deviation()
    steps = torch.cat([spread[:, None] * latent_map.to_features[:-1], latent_map.nuisance])
    loadings = (readout.decode(middle + steps) - readout.decode(middle - steps)) / 2
    cell_spread = (loadings.square().sum(0) + deviation.square()).sqrt()
    return Sensors(readout.decode, latent_map.to_features, latent_map.nuisance, deviation, cell_spread)


def _samples(draws: Draws, actuator: Tensor) -> dict[str, Tensor]:
    """They describe a typical experiment: one with no offset, drift or gain of its own, and no outlier."""
    flaws, (p, d) = draws.flaws or Flaws.none(draws.noise, actuator), draws.noise.shape
    bends = draws.noise.new_zeros(p, d, d, SHAPES)
    bends[:, flaws.bent[:, 0], flaws.bent[:, 1]] = flaws.bends
    tails = flaws.tails.new_tensor([priors.GAUSSIAN_TAILS, *priors.TAILS])
    return {
        "graph": has_edge(draws).double(),
        "weights": draws.weights,
        "variance": draws.noise.square(),
        "intercept": draws.intercept,
        "hidden": flaws.correlation.triu(1),
        "off_target": flaws.off_target,
        "leak": flaws.leak,
        "blur": flaws.blur,
        "actuator": flaws.actuator,
        "bends": bends,
        "tails": (flaws.tails[:, None] / tails).log().abs().argmin(1),
        "outlier_rate": draws.noise.new_zeros(p),
        **{name: torch.zeros_like(draws.order[:, 0]) for name in OF_ONE_EXPERIMENT},
    }
