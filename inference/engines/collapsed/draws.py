"""From the chains' states to draws and marginals over all variables, the unidentified ones included."""

from dataclasses import replace

import torch
from torch import Tensor

from biols.inference.algebra import causal_order, reachable
from biols.inference.engines.collapsed.sampler import Draw, Sampler
from biols.inference.engines.laplace.units import Flawed
from biols.inference.engines.latents import Latents
from biols.inference.mechanisms.flaws import Flaws
from biols.inference.mechanisms.nonlocal_prior import weight_moments
from biols.inference.posterior.effects import has_edge
from biols.inference.posterior.parts import MOST_DRAWS, Draws, Edges


def gather(sampler: Sampler, draws: list[Draw], centre: Tensor, free_means: Tensor) -> tuple[Draws, Edges]:
    """`free_means`, `(d, d)`, holds for each child the mean latents over the rows where it was left alone."""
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
    means = torch.where(seen, free_means, centre)
    worth = sampler.statistics.free.worth(sampler.offsets).sum(1) * sampler.visible
    intercept = (
        means.diagonal() - (weights * means).sum(-1) + noise * random.normal(*noise.shape) / worth.clamp(min=1).sqrt()
    )
    edges = Edges(*(matrix.T.contiguous() for matrix in (probability.clamp(max=1), mean, variance.sqrt())))
    return Draws(weights.mT.contiguous(), intercept, noise, order), edges


def with_flaws(
    sampler: Sampler, latents: Latents, ideal: Draws, edges: Edges, flawed: Flawed
) -> tuple[Latents, Draws, Edges]:
    """Put the posterior with flaws in place of all that the data speaks of."""
    seen, is_tested, random = sampler.visible.nonzero()[:, 0], sampler.tested.T, sampler.random
    new, count = flawed.draws, len(flawed.draws.weights)
    ideal = ideal.take(torch.arange(count, device=seen.device) % len(ideal.weights))
    is_direct = _chance_direct(sampler.terms.log_odds.mean(0), sampler).T

    def placed(whole: Tensor, block: Tensor, axes: int = 2) -> Tensor:
        whole = whole.clone(memory_format=torch.contiguous_format)
        whole[(..., seen[:, None], seen) if axes == 2 else (..., seen)] = block
        return whole

    assert new.flaws is not None
    none = Flaws.none(ideal.noise, torch.zeros_like(latents.centre))
    matrices = {name: placed(getattr(none, name), getattr(new.flaws, name)) for name in ("correlation", "off_target")}
    vectors = {
        name: placed(getattr(none, name), getattr(new.flaws, name), 1)
        for name in ("leak", "actuator", "blur", "centre")
    }
    curves = {name: getattr(none, name).index_copy(0, seen, getattr(new.flaws, name)) for name in ("knots", "basis")}
    is_kept, bent = random.bernoulli(is_direct.expand(count, -1, -1)), seen[new.flaws.bent]
    bends = new.flaws.bends * is_kept[:, bent[:, 0], bent[:, 1], None]
    flaws = Flaws(**matrices, **vectors, **curves, bends=bends, tails=new.flaws.tails.clone(), bent=bent)

    # The other edges come from the prior, and must close no loop with these.
    known = placed(torch.zeros_like(ideal.weights), new.weights) * is_kept * is_tested
    weights = known.where(is_tested, ideal.weights)
    weights = weights.where(is_tested | ~reachable(weights != 0).mT, 0.0)
    centre = placed(latents.centre, flawed.origin, 1)
    intercept = placed(centre.expand(count, -1), new.intercept + flawed.origin @ new.weights, 1) - centre @ weights
    draws = Draws(weights, intercept, placed(ideal.noise, new.noise, 1), ideal.order, flaws)
    blocks = (
        flawed.edges.probabilities * is_direct[seen][:, seen],
        flawed.edges.weight_mean,
        flawed.edges.weight_deviation,
    )
    pairs = zip(vars(edges).values(), blocks, strict=True)
    return (
        Latents(latents.problem, placed(latents.unmixing, latents.unmixing[:, seen] @ flawed.mixing, 1), centre),
        replace(draws, order=causal_order(has_edge(draws))),
        Edges(*(placed(old, block).where(is_tested, old) for old, block in pairs)),
    )


def _complete(sampler: Sampler, draw: Draw) -> tuple[Tensor, Tensor, Tensor]:
    """Give the edges of unidentified variables weights from the prior, and drop those that they might account for."""
    random = sampler.random
    from_prior = random.normal(*draw.weights.shape) * draw.noise[:, :, None] / draw.ridge[:, None, :].sqrt()
    is_direct = random.bernoulli(_chance_direct(draw.log_odds, sampler))
    return draw.order, torch.where(sampler.seen, draw.weights, from_prior) * (draw.parents & is_direct), draw.noise


def _chance_direct(log_odds: Tensor, sampler: Sampler) -> Tensor:
    """The chance that a dependence between identified variables is an edge, not a path through a hidden one."""
    visible, log_odds = sampler.visible, log_odds.double()
    if visible.all() or not visible.any():
        return torch.ones_like(log_odds)
    rate = log_odds.sigmoid() * ~visible
    incoming = (log_odds.sigmoid() * ~visible[:, None]).maximum(rate.mT)
    detour_odds = rate @ incoming
    chance = (log_odds - detour_odds.clamp(min=1e-300).log()).sigmoid()
    return torch.where(sampler.tested, chance, 1.0)
