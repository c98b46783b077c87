"""From data to a posterior."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from biols.dataset import Dataset, check_size
from biols.design import Limits, is_screen
from biols.inference.data.preparing import prepared
from biols.inference.data.problem import Problem
from biols.inference.data.rows import interventions_of
from biols.inference.data.scales import in_logs, logged_columns
from biols.inference.devices import threads_for
from biols.inference.engines.collapsed.engine import CollapsedEngine
from biols.inference.engines.contract import Engine
from biols.inference.engines.examination import sound_rows
from biols.inference.engines.variational.method import choose_method
from biols.inference.model.graphs import GraphPrior, with_earlier
from biols.inference.outliers.sifting import Sieve
from biols.inference.posterior.parts import Diagnostics, Scales
from biols.inference.posterior.posterior import Posterior
from biols.inference.randomness import Randomness
from biols.inference.readouts.choice import observed_columns, plugin_class, read
from biols.inference.readouts.contract import Reading, ReadoutData
from biols.memory import explaining_memory
from biols.prior_knowledge import Knowledge, check_prior
from biols.settings import PosteriorSettings, PriorSettings

MOST_FITS = 4


@explaining_memory()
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
    last posterior, and only saves time. `limits` gives each variable's action and scale, and a size to those
    that are not identified yet.
    """
    settings, prior, device = settings or PosteriorSettings(), prior or PriorSettings(), torch.device(device)
    knowledge = check_prior(prior, data.names)
    if earlier is not None:
        knowledge = with_earlier(knowledge, data.names, earlier.names, earlier.edge_probabilities())
    actions = limits or [Limits(0, 0, action=data.action)] * len(data.names)
    scales = Scales.of(actions, logged_columns(data, actions), device)
    data, limits = in_logs(data, actions), limits and [each.in_logs() for each in limits]
    if is_screen(actions):
        from biols.inference.screens.engine import fit_screen  # scipy.sparse is slow to import

        with threads_for(len(data.names), data.x.size), torch.no_grad():
            graphs = GraphPrior(knowledge, prior, Randomness(seed, device))
            return replace(fit_screen(data, actions, graphs), scales=scales)
    if not isinstance(data.x, np.ndarray):
        check_size(rows=len(data), readout=data.x.shape[1])
        data = replace(data, x=np.asarray(data.x))
    engine, previous = _engine(settings, prior, knowledge, _moved(earlier, device)), _moved(previous, device)

    def infer(
        rows: Dataset, is_kept: Tensor | None, worth: Tensor | None, start: Posterior | None
    ) -> tuple[Posterior, Reading | None]:
        readout = start.readout.base if start and start.readout else None
        settled, told = sound_rows(start and start.warm_start, len(rows)) > 0, ReadoutData(rows, seed, device, is_kept)
        reading = read(told, settings.readout, readout, settled=settled) if len(rows) else None
        problem = Problem.of(
            rows, reading, limits, device, worth if worth is None or is_kept is None else worth[is_kept]
        )
        return engine(problem, GraphPrior(knowledge, prior, Randomness(seed, device)), start), reading

    with threads_for(len(data.names), data.x.size), torch.no_grad():
        if not len(data):
            return replace(infer(data, None, None, previous)[0], scales=scales)
        suspects = torch.tensor(previous.left_out if previous else (), dtype=torch.long, device=device)
        columns, done = observed_columns(data, settings.readout), interventions_of(data, device)
        data, worth = prepared(data, done, columns, seed, keep_positive=plugin_class(settings.readout) is not None)
        sieve = Sieve(data, done, columns, suspects, sound_rows(previous and previous.warm_start, len(data)))
        for attempts_left in reversed(range(MOST_FITS)):
            posterior, reading = infer(sieve.kept(), ~sieve.is_out if sieve.is_out.any() else None, worth, previous)
            assert reading is not None
            if not sieve.judge(posterior, reading) or not attempts_left:
                break
            previous = replace(posterior, warm_start=None) if sieve.follow_verdicts() else posterior
    seen = posterior.diagnostics
    checks, findings = (*seen.checks, *sieve.checks()), (*seen.findings, *sieve.findings())
    diagnostics = Diagnostics(seen.verdicts, checks, findings, tuple(sieve.left_out.tolist()))
    return replace(posterior, columns=data.columns, diagnostics=diagnostics, scales=scales)


def _moved(posterior: Posterior | None, device: torch.device) -> Posterior | None:
    if posterior is None or posterior.weights.device == torch.empty(0, device=device).device:
        return posterior
    return Posterior.from_bytes(posterior.to_bytes(), device)


def _engine(
    settings: PosteriorSettings, prior: PriorSettings, knowledge: Knowledge, earlier: Posterior | None
) -> Engine:
    if settings.kind == "collapsed":
        return CollapsedEngine(settings)
    from biols.inference.engines.variational.engine import VariationalEngine  # imports Pyro

    method = choose_method(settings.variational, prior, knowledge, earlier is not None)
    return VariationalEngine(method, settings, prior, earlier)
