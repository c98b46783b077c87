"""What an engine is."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from biols.findings import Check, Finding
from biols.inference.data.problem import Problem
from biols.inference.engines.latents import Latents
from biols.inference.model.graphs import GraphPrior
from biols.inference.posterior.parts import Draws, Edges, WarmStart
from biols.inference.posterior.posterior import Posterior


class Engine(Protocol):
    def __call__(self, problem: Problem, prior: GraphPrior, previous: Posterior | None) -> Posterior:
        """A pure function, seeded by `prior.random`. The `warm_start` of `previous` only saves time."""


@dataclass(frozen=True)
class Estimate:
    """What an engine found. `describe` makes the posterior from it."""

    latents: Latents
    draws: Draws
    edges: Edges
    ridge: Tensor
    offsets: Tensor
    power: Tensor
    """`(d,)`, as in `Evidence`."""
    checks: list[Check]
    findings: list[Finding]
    warm_start: WarmStart | None
