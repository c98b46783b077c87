"""What a campaign has spent, and when it ends."""

import math

from biols.agent.config.keys import Config
from biols.agent.store.record import Record
from biols.design import DesignSpace

DEFAULT_TURNS = 10
"""A simulator with no stop rule runs until each variable could have been set this many times."""
PATIENT_TURNS = 100
"""The same with only `stop.expected_errors`, which may never be met."""


class CampaignFinished(Exception):
    """A stop rule is met; the message says which."""


def spent(record: Record) -> float:
    """The cost of the rows received. An experiment that was asked for and run stays paid for when withdrawn."""
    return math.fsum(e.cost for e in record.experiments if e.state == "told" or (e.asked and e.versions))


def committed(record: Record) -> float:
    """`spent`, plus pending experiments and rows that were asked for and may yet come."""
    return spent(record) + math.fsum(
        e.proposal.cost if e.state == "pending" else max(0.0, e.proposal.cost - e.cost)
        for e in record.experiments
        if e.proposal and e.state != "withdrawn"
    )


def budget(config: Config, record: Record) -> float | None:
    return None if config.stop.cost is None else config.stop.cost - committed(record)


def round_limit(config: Config, record: Record, space: DesignSpace) -> int | None:
    is_lab = config.environment is None and "environment" not in record.objects
    if config.rounds is not None or is_lab or config.stop.cost is not None:
        return config.rounds
    turns = DEFAULT_TURNS if config.stop.expected_errors is None else PATIENT_TURNS
    return math.ceil(turns * len(space.names) / space.max_targets)


def stop_reason(config: Config, record: Record, space: DesignSpace) -> str | None:
    """Why no further experiment may be proposed, if so."""
    limit = round_limit(config, record, space)
    if limit is not None and sum(experiment.state != "withdrawn" for experiment in record.asked) >= limit:
        return f"The limit of rounds = {limit} is reached."
    if space.stock is not None and not len(space.stock.rows):
        return "The replay has no rows left."
    left = budget(config, record)
    if left is not None and left < space.samples:
        return (
            f"stop.cost = {config.stop.cost:g} is reached: {max(left, 0):g} is left, "
            f"and an experiment costs at least {space.samples}."
        )
    goal, errors = config.stop.expected_errors, record.expected_errors
    if goal is not None and errors is not None and record.told and not record.owed and errors <= goal:
        return f"stop.expected_errors = {goal:g} is reached: two posterior draws differ in {errors:.2g} edges."
    return None
