"""From a trained program to draws and marginals in the user's units."""

import torch
from torch import Tensor

from biols.inference.engines.variational.training import Program
from biols.inference.posterior.parts import MOST_DRAWS, Draws, Edges

THRESHOLD = 0.3
"""The thesis takes a weight below this, in the user's units, for no edge."""


def gather(program: Program, unit: Tensor, thresholded: bool) -> tuple[Draws, Edges]:
    """The intercepts are zero."""
    probabilities = program.graph.probabilities()
    estimate = program.likelihood.estimate(probabilities)
    mean, deviation = (part * unit / unit[:, None] for part in (estimate.weight_mean, estimate.weight_deviation))
    order, edges, _ = program.graph.draw(MOST_DRAWS)
    weights = edges * (mean + deviation * torch.randn_like(edges))
    if thresholded:
        weights = weights.where(weights.abs() > THRESHOLD, 0.0)
        above, below = (torch.special.ndtr((size - THRESHOLD) / deviation) for size in (mean, -mean))
        probabilities = probabilities * (above + below)
    log_noise = estimate.log_noise_mean + estimate.log_noise_deviation * torch.randn_like(weights[:, 0])
    draws = Draws(weights, torch.zeros_like(log_noise), unit * log_noise.exp(), order.contiguous())
    return draws, Edges(probabilities, mean, deviation)
