"""The Pyro model and guide, and the loop that maximises their ELBO."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.distributions import constraints

from biols.inference.engines.variational.adabelief import AdaBelief
from biols.inference.engines.variational.dags import GivenOrder, Graphs, MaskedDag
from biols.inference.engines.variational.likelihoods import Likelihood
from biols.inference.model.scm import negative_elbo
from biols.settings import VariationalSettings

THESIS_RATE, THESIS_EPOCHS = 0.0008, 10_000
FAST_RATES = {"graph.scores": 0.03, "graph": 0.06, "likelihood.weights": 0.04, "likelihood.network": 0.004, "": 0.02}
"""By the start of a parameter's name; the first match counts."""
FAST_MEMORY = 0.95
"""Gradients shrink a thousandfold as the fit improves; with AdaBelief's usual memory, late steps would go nowhere."""
BATCH = 256
NUMBERS_AT_ONCE = 2**19


@dataclass(frozen=True)
class Budget:
    steps: int
    draws: int
    thesis: bool
    """Every row in every step, at the thesis's constant rate. Otherwise minibatches, at high rates that fall to 0."""

    @classmethod
    def of(cls, settings: VariationalSettings, *, decoded: bool, learns_order: bool) -> "Budget":
        thesis = settings.schedule == "thesis"
        steps = THESIS_EPOCHS if thesis else 1500 if decoded else 800
        thesis_draws = 4 if learns_order else 1  # Algorithm 4 has one; the order's gradient compares several
        return cls(settings.steps or steps, settings.draws or (thesis_draws if thesis else 16), thesis)


class Program(nn.Module):
    def __init__(self, graph: GivenOrder | MaskedDag, likelihood: Likelihood) -> None:
        super().__init__()
        self.graph, self.likelihood = graph, likelihood

    def guide(self, graphs: Graphs, rows: Tensor) -> None:
        # The graph's site carries log q - log p, which is known better than one draw would tell.
        pyro.sample("graph", dist.Delta(graphs.edges, graphs.divergence.expand(len(graphs.edges)), event_dim=2))
        self.likelihood.guide(graphs.edges)

    def model(self, graphs: Graphs, rows: Tensor) -> None:
        edges = pyro.sample("graph", dist.ImproperUniform(constraints.real, (), graphs.edges.shape))
        self.likelihood.model(graphs.order, edges, rows)

    def loss(self, draws: int, rows: Tensor) -> Tensor:
        """An estimate of minus the ELBO of all rows, from these."""
        return negative_elbo(self.model, self.guide, self.graph.draw(draws), rows) / draws


def train(program: Program, schedule: Budget) -> None:
    names, parameters = zip(*program.named_parameters(), strict=True)
    if schedule.thesis:
        optimiser = AdaBelief(parameters, [THESIS_RATE] * len(names))
    else:
        optimiser = AdaBelief(parameters, [_fast_rate(name) for name in names], FAST_MEMORY)
    with torch.enable_grad(), pyro.validation_enabled(False):
        for step in range(schedule.steps):
            program.likelihood.settling = 2 * step >= schedule.steps
            for rows, share in _batches(program.likelihood, schedule, parameters[0].device):
                (share * program.loss(schedule.draws, rows)).backward()
            pace = 1.0 if schedule.thesis else min(1.0, (step + 1) / 20, 2 * (1 - step / schedule.steps))
            optimiser.step([parameter.grad for parameter in parameters], pace)
            program.zero_grad()


def _fast_rate(name: str) -> float:
    return next(rate for start, rate in FAST_RATES.items() if name.startswith(start))


def _batches(likelihood: Likelihood, schedule: Budget, device: torch.device) -> Iterator[tuple[Tensor, float]]:
    """One step's rows, each lot with its share of the step. An epoch comes in lots, so that its memory stays small."""
    count = likelihood.count
    if not count:
        yield torch.empty(1, 0, dtype=torch.long, device=device), 1.0
    elif schedule.thesis:
        at_once = max(NUMBERS_AT_ONCE // (schedule.draws * max(likelihood.width, 64)), 1)
        for rows in torch.arange(count, device=device).split(at_once):
            yield rows[None], len(rows) / count
    else:
        yield torch.randint(count, (schedule.draws, -(-BATCH // schedule.draws)), device=device), 1.0
