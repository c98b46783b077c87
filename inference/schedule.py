"""How long the chains run: a warm-up, then draws until the chains agree."""

import torch
from torch import Tensor

from biols.findings import Check
from biols.inference.sampler import Draw, Sampler

FIRST_ROWS = 15
"""A cold start sees the evidence of this many rows, so that strong edges find their direction before weak ones enter."""
GROWTH = 1.5
FEWEST_STEPS = 8
MOST_STEPS = {"cold": 128, "warm": 24}
NEGLIGIBLE_DOUBT = 0.9


def warm_up(sampler: Sampler, *, cold: bool) -> None:
    rows = float(sampler.freedom.max())
    if rows == 0:
        return
    temper = FIRST_ROWS / rows if cold else 1.0
    if not cold:
        sampler.settle_encoders()
    while temper < 1:
        sampler.step(temper)
        temper *= GROWTH
    for step in range(9 if cold else 3):
        sampler.step()
        if step % 3 == 1:
            sampler.restart_stuck_chains()
            sampler.learn_offsets()


def draw_until_settled(sampler: Sampler, trust: Tensor, tolerance: float, *, cold: bool) -> tuple[list[Draw], Check]:
    """Draws from every step, until the chains' edge probabilities give a standard error within `tolerance`."""
    in_doubt = bool(trust.min() < NEGLIGIBLE_DOUBT)
    draws: list[Draw] = []
    total = torch.zeros_like(sampler.weights)
    while True:
        draw = sampler.step()
        draws.append(sampler.doubt(draw, trust) if in_doubt else draw)
        total += draws[-1].probability
        if len(draws) >= FEWEST_STEPS:
            error = float(((total / len(draws)).std(0) * sampler.seen).max()) / len(total) ** 0.5
            if error <= tolerance or len(draws) >= MOST_STEPS["cold" if cold else "warm"]:
                break
    if error <= 2 * tolerance:
        return draws, Check(
            "chains agree", True, f"Edge probabilities have a Monte Carlo error of {error:.2f} at most."
        )
    message = (
        f"The chains still disagree on some edges after {len(draws)} steps, so those probabilities are averages over "
        f"rival graphs, with a Monte Carlo error of up to {error:.2f}. More data or more posterior.chains will help."
    )
    return draws, Check("chains agree", False, message)
