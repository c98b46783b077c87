"""The Pyro model that a posterior belongs to, and its draws as values of that model's sites."""

import torch
from pyro import distributions as dist
from torch import Tensor

from biols.inference.algebra import affine
from biols.inference.mechanisms.curves import SHAPES, Curves
from biols.inference.mechanisms.flaws import Flaws
from biols.inference.model import priors
from biols.inference.model.graphs import GraphPrior
from biols.inference.model.story import BiolsModel
from biols.inference.posterior.effects import has_edge
from biols.inference.posterior.parts import Draws, Evidence, LatentMap
from biols.inference.randomness import Randomness
from biols.inference.readouts.contract import Readout
from biols.prior_knowledge import check_prior
from biols.settings import PriorSettings


def model_and_samples(
    names: tuple[str, ...], draws: Draws, evidence: Evidence, readout: Readout, latent_map: LatentMap
) -> tuple[BiolsModel, dict[str, Tensor]]:
    """The samples describe a typical experiment: one with no offset, drift or gain of its own, and no outlier."""
    flaws, (p, d) = draws.flaws or Flaws.none(draws.noise, evidence.actuator), draws.noise.shape

    def rows(readings: Tensor) -> dist.Distribution:
        features = affine(readings, latent_map.to_features)
        expected = readout.decode(features + torch.randn_like(features) @ latent_map.nuisance)
        return dist.Normal(expected, readout.deviation().clamp(min=1e-30))

    graph_prior = GraphPrior(check_prior(PriorSettings(), names), PriorSettings(), Randomness(0, draws.noise.device))
    model = BiolsModel(graph_prior, flaws.centre, evidence.ridge.sqrt(), Curves(flaws.knots, flaws.basis), rows)
    bends = draws.noise.new_zeros(p, d, d, SHAPES)
    bends[:, flaws.bent[:, 0], flaws.bent[:, 1]] = flaws.bends
    absent = torch.zeros_like(draws.order[:, 0])
    tails = flaws.tails.new_tensor([priors.GAUSSIAN_TAILS, *priors.TAILS])
    return model, {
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
        "tails": (flaws.tails[:, None] == tails).long().argmax(1),
        "outlier_rate": absent.double(),
        **dict.fromkeys(
            ["offset_level", "gain_size", *(f"contrast_size_{n}" for n in range(1 + priors.TRENDS))], absent
        ),
    }
