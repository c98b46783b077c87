"""From data to a posterior."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from biols.dataset import Dataset
from biols.design import Limits
from biols.inference.collapsed.posterior import collapsed_posterior
from biols.inference.describing import sound_rows
from biols.inference.devices import threads_for
from biols.inference.posterior import Posterior
from biols.inference.priors import GraphPrior, with_earlier
from biols.inference.problem import Problem
from biols.inference.randomness import Randomness, seeded
from biols.inference.reading import read
from biols.inference.variational.decoder import DecoderReadout
from biols.inference.variational.method import choose_method
from biols.prior_knowledge import check_prior
from biols.settings import PosteriorSettings, PriorSettings


def fit(
    data: Dataset,
    *,
    settings: PosteriorSettings | None = None,
    prior: PriorSettings | None = None,
    earlier: Posterior | None = None,
    limits: Sequence[Limits] | None = None,
    previous: Posterior | None = None,
    seed: int = 0,
    device: torch.device | str = "cpu",
) -> Posterior:
    """The posterior given all of `data`, as a pure function of the arguments; with no rows, the prior.

    `earlier` is another campaign's posterior, whose edge probabilities join the prior. `previous` is this campaign's
    last posterior, and only saves time. `limits` sets the scale of the variables that are not identified yet.
    """
    settings, prior, device = settings or PosteriorSettings(), prior or PriorSettings(), torch.device(device)
    knowledge = check_prior(prior, data.names)
    if earlier is not None:
        knowledge = with_earlier(knowledge, data.names, earlier.names, earlier.edge_probabilities())
    is_variational = settings.kind == "variational"
    method = choose_method(settings.variational, prior, knowledge, earlier is not None) if is_variational else None
    readout = previous.readout if previous else None
    readout = readout.encoder if isinstance(readout, DecoderReadout) else readout
    settled = sound_rows(previous, len(data)) > 0
    with threads_for(len(data.names), data.x.size):
        reading = read(data, settings.readout, readout, seed, device, settled=settled) if len(data) else None
        with torch.no_grad():
            problem = Problem.of(data, reading, limits, device)
            graph_prior = GraphPrior(knowledge, prior, Randomness(seed, device))
            if method and reading:  # with no rows, both kinds are the prior
                from biols.inference.variational.posterior import VariationalFit  # imports Pyro

                job = VariationalFit(data, problem, reading, method, settings.variational, prior, graph_prior, earlier)
                with seeded(seed, device):
                    return replace(job.posterior(), columns=data.columns)
            posterior = collapsed_posterior(data.names, problem, reading, graph_prior, settings, previous)
            return replace(posterior, columns=data.columns)
