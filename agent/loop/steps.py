"""The steps that change a campaign. Each takes a record, stores what it makes, and returns the record to commit."""

import itertools
import logging
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from biols.agent.config.attachments import keep_copies
from biols.agent.config.changes import REFITTING, check_changeable, within
from biols.agent.config.keys import Config
from biols.agent.config.loading import load_config
from biols.agent.intake.assignment import Intake, Receipt, targets_of, unused_id
from biols.agent.intake.sources import Source
from biols.agent.loop import stopping
from biols.agent.loop.seeds import Stream, derive_seed
from biols.agent.loop.setup import Objects, Setup
from biols.agent.loop.space import allows, check_room, design_space, limits_of
from biols.agent.results.responses import write_responses
from biols.agent.results.tables import overview, write_results
from biols.agent.store.columns import Columns, explain_change
from biols.agent.store.folder import Store
from biols.agent.store.record import ExperimentRecord, Proposal, Record, Round
from biols.dataset import MAX_LEVELS, Dataset, as_levels, as_numbers, check_size, name_key
from biols.design import DesignSpace, Experiment, Limits, check_actions
from biols.errors import InputError, listed
from biols.findings import Kind

if TYPE_CHECKING:
    from biols.inference import Posterior

log = logging.getLogger(__name__)


def choose_experiment(store: Store, setup: Setup, record: Record) -> Experiment:
    """The next experiment, given the pending ones. This stores nothing."""
    from biols.acquisition import choose
    from biols.inference.devices import threads_for

    space = setup.space_left(record)
    if reason := stopping.stop_reason(setup.config, record, space):
        raise stopping.CampaignFinished(reason)
    check_room(setup.readout_size(record), setup.space.samples, record)
    number = len(record.asked) + 1
    rng = np.random.default_rng(derive_seed(setup.config.seed, Stream.CHOOSE, number))
    assert record.posterior is not None
    with threads_for(len(record.names)):
        design = choose(
            setup.acquisition(),
            setup.posterior(record.posterior),
            space,
            pending=[store.proposal(record, pending) for pending in record.pending],
            rng=rng,
            budget=stopping.budget(setup.config, record),
        )
    taken = {name_key(experiment.id) for experiment in record.experiments}
    id = unused_id(taken, (f"exp{later:03}" for later in itertools.count(number)))
    return Experiment(id, record.names, space.draw(design, rng), design.reason)


def propose(store: Store, setup: Setup, record: Record) -> Record:
    started = time.perf_counter()
    experiment = choose_experiment(store, setup, record)
    rows, cost = len(experiment.values), setup.space.cost(~np.isnan(experiment.values))
    file = store.add_values(experiment.values)
    return record.with_experiments(
        ExperimentRecord(
            id=experiment.id,
            state="pending",
            targets=experiment.targets,
            rows=rows,
            cost=cost,
            reason=experiment.reason,
            proposal=Proposal(file=file, rows=rows, cost=cost, seconds=time.perf_counter() - started),
        )
    )


def receive(
    store: Store, setup: Setup, record: Record, sources: Sequence[Source], seconds: float = 0.0
) -> tuple[Record, list[Receipt]]:
    """Check every source, then store the rows that are news. `seconds` were spent on running them."""
    _check_covariates(setup.config, record)
    intake = Intake(record, store, Columns.of(store.columns(record), setup.config.data))
    for name, data in sources:
        intake.take(data, name)
    for _, data in sources:
        check_actions(data.with_variables(record.names), setup.space.limits)
    if not intake.changed:
        return record, intake.receipts

    rows_after = {experiment.id: experiment.rows for experiment in record.told}
    rows_after |= {id: len(rows) for id, rows in intake.changed.items()}
    check_size(rows=sum(rows_after.values()), readout=max(rows.row_size for rows in intake.changed.values()))
    by_header = defaultdict(list)  # some experiments may lack a dropped column
    for rows in intake.changed.values():
        by_header[rows.columns].append(rows)
    files = {header: store.add_rows(Dataset.concatenate(parts, share=True)) for header, parts in by_header.items()}
    known, told = {experiment.id: experiment for experiment in record.experiments}, []
    for id, rows in intake.changed.items():
        before = known.get(id) or ExperimentRecord(id=id, state="told", targets=(), rows=0, cost=0)
        if before.proposal and not before.versions:
            seconds += before.proposal.seconds
        told.append(
            before.but(
                state="told",
                targets=targets_of(rows),
                rows=len(rows),
                cost=setup.space.cost(rows.targets),
                versions=(*before.versions, files[rows.columns]),
                round=before.round or len(record.rounds) + 1,
            )
        )
    warm = bool(record.told) and not any(receipt.corrected for receipt in intake.receipts)
    record = record.with_experiments(*told).owing(new_round=True, warm=warm, seconds=seconds)
    return _with_columns(store, setup.config, record), intake.receipts


def move(store: Store, config: Config, record: Record, experiment: ExperimentRecord, state: str) -> Record:
    """Put an experiment in a state."""
    if experiment.state == state:
        return record
    record = record.with_experiments(experiment.but(state=state))
    return _with_columns(store, config, record.owing(new_round=True, warm=False)) if experiment.versions else record


def reconfigure(store: Store, record: Record, objects: Objects, config: Config, found: Mapping[str, str]) -> Record:
    """Take a new config; `found` has the keys that differ. Pending experiments that it rules out are cancelled."""
    check_changeable(found)
    _check_covariates(config, record)
    if record.told and any(within(key, ["data"]) for key in found):
        explain_change(load_config(record.config).data, config.data, store.columns(record))
    before = design_space(load_config(record.config), record.names, record.declared, binding=record.binding)
    kept = {role: name for role, name in record.objects.items() if f"{role}.kind" not in found}
    copies = keep_copies(store, config, record.copies, renew=found)
    record = record.but(config=config.written(), copies=copies, objects=kept | objects.classes())
    record = _with_columns(store, config, record)
    if not found:
        return record
    setup = Setup(store, record, objects)
    setup.check()
    if "data.covariates" in found:
        _note_blank_covariates(store.data(record))
    record = _within_limits(store, setup.space, record)
    acts = [[(each.action, each.scale) for each in space.limits] for space in (setup.space, before)]
    # With no rows told, the limits set the prior's scale.
    is_stale = acts[0] != acts[1] or any(within(key, REFITTING) for key in found) or not record.told
    return record.owing(new_round=False, warm=False) if is_stale else record


def rebuild(store: Store, setup: Setup, record: Record) -> Record:
    """Make the overview again if it is damaged, and owe the posterior again if that is."""
    if damage := store.damage(record.posterior):
        log.warning("%s, so the posterior is fitted again from the stored data.", damage)
        return record.but(posterior=None, findings=None).owing(new_round=False, warm=False)
    if record.posterior and (damage := store.damage(record.findings)):
        log.warning("%s, so it is made again from the posterior.", damage)
        return record.but(findings=_add_overview(store, setup.posterior(record.posterior)))
    return record


def update(store: Store, setup: Setup, record: Record, *, outputs: bool) -> Record:
    """Fit the posterior that the record is owed. The results are written first, so a crash never leaves them behind."""
    from biols.inference import fit

    assert record.owed is not None
    started = time.perf_counter()
    config, data, number = setup.config, store.data(record), len(record.rounds) + record.owed.new_round
    _note_covariates_set_aside(data)
    posterior = fit(
        data,
        settings=setup.posterior_settings(),
        prior=config.prior,
        earlier=setup.posterior(record.copies["prior.from"]) if config.prior.earlier else None,
        limits=setup.space.limits,
        previous=setup.posterior(record.posterior) if record.posterior and record.owed.warm else None,
        seed=derive_seed(config.seed, Stream.FIT, number),
        device=setup.device(),
    )
    rounds, expected_errors = record.rounds, float(posterior.expected_errors())
    if record.owed.new_round:
        row: Round = {
            "round": number,
            "samples": len(data),
            "cost": stopping.spent(record),
            "seconds": round(record.owed.seconds + time.perf_counter() - started, 3),
            "expected_errors": expected_errors,
        }
        rounds = (*rounds, {**row, **(setup.scorer(posterior) if setup.scorer else {})})
    record = record.but(
        owed=None,
        copies=keep_copies(store, config, record.copies, renew=["posterior.readout"]),  # the code behind this fit
        rounds=rounds,
        expected_errors=expected_errors,
        posterior=store.add("posterior", posterior.to_bytes(), ".safetensors"),
        findings=_add_overview(store, posterior),
    )
    if (declared := _declared(setup, record, data, posterior)) != record.declared:
        with suppress(InputError):  # a step or a level that the user gave may need the wider range
            space = design_space(config, record.names, declared, binding=False)
            record = _within_limits(store, space, record.but(declared=declared))
    if outputs:
        write_results(store.directory, posterior, rounds)
        write_responses(store.directory, posterior, posterior.screen.responses if posterior.screen else None)
    return record


def _within_limits(store: Store, space: DesignSpace, record: Record) -> Record:
    for pending in record.pending:
        if not allows(space, store.proposal(record, pending).values):
            log.warning("%s is outside the new limits and is withdrawn. If it was run, tell it anyway.", pending.id)
            record = record.with_experiments(pending.but(state="withdrawn"))
    return record


def _declared(setup: Setup, record: Record, data: Dataset, posterior: "Posterior") -> tuple[Limits, ...] | None:
    """Limits that come from the first data follow its rows in use, so that they never reach a value left out."""
    if (
        posterior.screen
        or record.declared is None
        or setup.config.environment is not None
        or "environment" in record.objects
    ):
        return record.declared
    is_first = np.zeros(len(data), dtype=bool)
    for experiment, end in zip(record.told, itertools.accumulate(told.rows for told in record.told), strict=True):
        is_first[end - experiment.rows : end] = experiment.round == 1
    is_first[list(posterior.left_out)] = False
    if not is_first.any():
        return record.declared
    zeros = [finding.subject for finding in posterior.findings if finding.kind == Kind.ZERO_FOR_LEFT_ALONE]
    values = np.where((data.values == 0) & np.isin(record.names, zeros), np.nan, data.values)[is_first]
    columns = data.observed_columns()
    return limits_of(values, None if columns is None else data.x[:, columns][is_first])


def _add_overview(store: Store, posterior: "Posterior") -> str:
    return store.add("posterior", overview(posterior).model_dump_json().encode(), ".json")


def _check_covariates(config: Config, record: Record) -> None:
    variables = set(map(name_key, record.names))
    for name in config.data.covariates:
        if name_key(name) in variables:
            raise InputError(f"data.covariates names {name!r}, which is a variable. A covariate cannot be one.")


def _note_blank_covariates(data: Dataset) -> None:
    for name, cells in zip(data.covariate_names, data.covariates.T, strict=True):
        if (cells == "").all():
            log.warning("No told row has the covariate %r. To add it to them, tell their files again.", name)


def _note_covariates_set_aside(data: Dataset) -> None:
    for name, cells in zip(data.covariate_names, data.covariates.T, strict=True):
        if as_numbers(cells) is None and as_levels(cells) is None:
            log.warning(
                "The covariate %r is not used for now: it is text with more levels than half of the rows, or than %d.",
                name,
                MAX_LEVELS,
            )


def _with_columns(store: Store, config: Config, record: Record) -> Record:
    """Note the covariates, and the told columns that `[data]` leaves out. Other columns need a new fit."""
    if config.data.covariates != record.covariates:
        record = record.but(covariates=config.data.covariates).owing(new_round=False, warm=False)
    has_patterns = config.data.readout or config.data.ignore or config.data.covariates
    dropped = Columns.of(store.columns(record), config.data).dropped if has_patterns else ()
    if dropped == record.dropped:
        return record
    if dropped:
        log.info("Told columns that are left out of the readout: %s.", listed(dropped))
    return record.but(dropped=dropped).owing(new_round=False, warm=False)
