"""From the chains' states to draws and marginals over all variables, the unidentified ones included."""

import torch
from torch import Tensor

from biols.inference.engines.collapsed.sampler import Draw, Sampler
from biols.inference.mechanisms.nonlocal_prior import weight_moments

MOST_DRAWS = 256


def gather(
    sampler: Sampler, draws: list[Draw], centre: Tensor, free_means: Tensor, scale_error: Tensor | None
) -> dict[str, Tensor]:
    """The `Posterior` fields that come from draws, as `[source, target]`.

    `free_means`, `(d, d)`, holds for each child the mean latents over the rows where it was left alone.
    """
    random, seen = sampler.random, sampler.seen
    probability, weight_sum, square_sum = torch.zeros(3, *seen.shape, dtype=torch.float64, device=seen.device)
    inclusion = torch.zeros_like(probability)
    for draw in draws:
        probability += (draw.probability * _chance_direct(draw.log_odds, sampler)).mean(0) / len(draws)
        share = (
            draw.probability.double() + 1e-30
        )  # an edge that no order allows still has a weight, given that it exists
        estimate, error = weight_moments(draw.evidence, draw.dip_width)
        inclusion += share.sum(0)
        weight_sum += (share * estimate).sum(0)
        square_sum += (share * (estimate.square() + error)).sum(0)
    mean = weight_sum / inclusion

    stride = -(-len(draws) * len(sampler.noise) // MOST_DRAWS)
    kept = [_complete(sampler, draw) for draw in draws[::-stride]]
    order, weights, noise = (torch.cat(part) for part in zip(*kept, strict=True))
    variance = (square_sum / inclusion - mean.square()).clamp(min=0)
    if scale_error is not None:  # it changes every weight into or out of the variable, and no edge
        stretch = (scale_error * random.normal(*noise.shape)).exp()
        weights, noise = weights * stretch[:, :, None] / stretch[:, None, :], noise * stretch
        variance += mean.square() * (scale_error.square() + scale_error.square()[:, None])
    means = torch.where(seen, free_means, centre)
    worth = sampler.statistics.free.worth(sampler.offsets).sum(1) * sampler.visible
    intercept = (
        means.diagonal() - (weights * means).sum(-1) + noise * random.normal(*noise.shape) / worth.clamp(min=1).sqrt()
    )
    return {
        "weights": weights.mT.contiguous(),
        "noise": noise,
        "intercept": intercept,
        "order": order,
        "probabilities": probability.T.contiguous(),
        "weight_mean": mean.T.contiguous(),
        "weight_deviation": variance.sqrt().T.contiguous(),
    }


def _complete(sampler: Sampler, draw: Draw) -> tuple[Tensor, Tensor, Tensor]:
    """Give the edges of unidentified variables weights from the prior, and drop those that they might account for."""
    random = sampler.random
    from_prior = random.normal(*draw.weights.shape) * draw.noise[:, :, None] / draw.ridge[:, None, :].sqrt()
    is_direct = random.bernoulli(_chance_direct(draw.log_odds, sampler))
    return draw.order, torch.where(sampler.seen, draw.weights, from_prior) * (draw.parents & is_direct), draw.noise


def _chance_direct(log_odds: Tensor, sampler: Sampler) -> Tensor:
    """The chance that a dependence between identified variables is an edge, not a path through a hidden one."""
    visible, log_odds = sampler.visible, log_odds.double()
    rate = log_odds.sigmoid() * ~visible
    incoming = (log_odds.sigmoid() * ~visible[:, None]).maximum(rate.mT)
    detour_odds = rate @ incoming
    chance = (log_odds - detour_odds.clamp(min=1e-300).log()).sigmoid()
    return torch.where(sampler.tested, chance, 1.0)
