"""How long the chains run: a warm-up, then draws until the chains agree."""

import math

import torch
from torch import Tensor

from biols.inference.engines.collapsed.restarts import restart_stuck_chains
from biols.inference.engines.collapsed.sampler import Draw, Sampler

FIRST_ROWS = 15
"""A cold start sees this many rows' evidence, so that strong edges find their direction before weak ones enter."""
GROWTH = 1.8
CALM = 0.05
"""Where a step changes no more than this share of the edges, the evidence is raised three times as fast."""
LITTLE_NEWS = 0.05
MOST_WARM_UPS = 6
FEWEST_STEPS, USUAL_STEPS = 4, 8
"""Fewer than the usual steps will do only where the chains agree more closely than asked: at half, eight times."""
FULL_POWER = 0.9
MOST_STEPS = {"cold": 96, "warm": 24}


def default_chains(d: int, *, has_data: bool) -> int:
    if has_data:
        return min(max(2**13 // d**3, 16), 64)
    return min(max(2**18 // d**3, 16), 256, max(2**20 // d**2, 4))  # a large prior averages over its many edges


def warm_up(sampler: Sampler, news: float | None) -> None:
    """`news` is the share of the rows that the chains have not seen, or None for chains that start afresh."""
    rows = float(sampler.freedom.max())
    if news is None:
        power = FIRST_ROWS / max(rows, 1)
        while power < 1:
            power *= GROWTH**3 if _is_calm_step(sampler, power) else GROWTH
    else:  # the unmixing matrices may have moved, and must meet the graph before they can upset it
        sampler.redraw_parameters(sampler.plan())
    for _ in range(MOST_WARM_UPS if news is None and rows else 1):
        edges_before = sampler.graph.parents.sum()
        if (news is None or news >= LITTLE_NEWS) and not _is_calm_step(sampler):
            sampler.step(sampler.plan())
        if rows:
            any_stuck = restart_stuck_chains(sampler)
            sampler.learn_offsets()
            sampler.step(sampler.plan())
            if not any_stuck and (sampler.graph.parents.sum() - edges_before).abs() <= 0.25 * len(sampler.noise):
                break


def _is_calm_step(sampler: Sampler, power: float = 1.0) -> bool:
    before = sampler.graph.parents
    sampler.step(sampler.plan(power))
    return bool((sampler.graph.parents != before).sum() <= CALM * before.sum())


def draw_until_settled(
    sampler: Sampler, power: Tensor, tolerance: float, *, cold: bool, briefly: bool
) -> tuple[list[Draw], float]:
    """Draws from every step until the edge probabilities have a standard error within `tolerance`, and that error."""
    if briefly:
        return [sampler.step(sampler.plan()) for _ in range(1 if sampler.tested.all() else FEWEST_STEPS)], 0.0
    draws: list[Draw] = []
    total, is_full = torch.zeros_like(sampler.weights), bool(power.min() > FULL_POWER)
    # While a variable is not identified, no edge is certain, however long the chains run.
    for step in range(1, MOST_STEPS["cold" if cold and sampler.visible.all() else "warm"] + 1):
        draw = sampler.step(sampler.plan())
        draws.append(draw if is_full else sampler.tempered(power))
        total += draws[-1].probability
        if step > USUAL_STEPS and step % 3 == 0:  # chains that need longer may also need a longer warm-up
            total -= draws.pop(0).probability
        if step >= FEWEST_STEPS:
            error = float((total.std(0) * sampler.seen).max()) / len(draws) / len(total) ** 0.5
            if math.isnan(error):
                raise ArithmeticError("The sampler met a matrix that is not positive definite.")
            if error <= tolerance * min(step / USUAL_STEPS, 1) ** 3:
                break
    return draws, error
