"""Where a campaign stands, as plain text. This needs no torch."""

from collections.abc import Iterator

from biols.agent import stopping
from biols.agent.campaign import Campaign
from biols.agent.record import ExperimentRecord, Findings, Record
from biols.agent.results import RULED_OUT, SETTLED
from biols.agent.wording import counted, setting
from biols.design import Limits
from biols.errors import listed

SHOWN = 20


def status(campaign: Campaign, *, shown: int | None = SHOWN) -> str:
    """Lists are cut after `shown` lines."""
    record, findings = campaign.snapshot()
    lines = [
        *_progress(campaign, record),
        *_section("Pending", [_describe(experiment) for experiment in record.pending], shown),
        *_section("Told", [_describe(experiment) for experiment in reversed(record.told)], shown and shown // 4),
    ]
    if withdrawn := [_describe(experiment) for experiment in record.experiments if experiment.state == "withdrawn"]:
        lines += _section("Withdrawn", withdrawn, shown)
    lines += _knowledge(findings, shown) if findings and record.told else ()
    if shown is None:
        space = campaign.space
        lines += _section("Limits", list(map(_limits, space.names, space.limits)), None)
    return "\n".join(lines)


def summary(campaign: Campaign) -> str:
    """What is known, and the reasons to doubt it."""
    record, findings = campaign.snapshot()
    if findings is None or not record.told:
        return "No results are in use, so the posterior is the prior."
    settled = sum(probability >= SETTLED for *_, probability in findings.edges)
    lines = [
        f"Round {len(record.rounds)}: {counted(sum(told.rows for told in record.told), 'row')}, "
        f"{counted(settled, 'edge')} settled, {len(findings.edges) - settled} doubtful, "
        f"{record.expected_errors:.2f} expected errors."
    ]
    if unknown := [verdict.name for verdict in findings.verdicts if not verdict.identified]:
        lines.append(f"Not identified: {listed(unknown)}.")
    if failed := [check.name for check in findings.checks if not check.passed]:
        lines.append(f"Failed checks: {listed(failed)}. `biols status` explains them.")
    return "\n".join(lines)


def _progress(campaign: Campaign, record: Record) -> Iterator[str]:
    rows, limit = sum(told.rows for told in record.told), campaign.round_limit
    asked = sum(experiment.state != "withdrawn" for experiment in record.asked)
    yield (
        f"{campaign.directory}: {counted(len(record.names), 'variable')}, {counted(len(record.rounds), 'round')}, "
        f"{counted(rows, 'row')} in use."
    )
    yield f"Asked for: {counted(asked, 'experiment')}{'' if limit is None else f' of at most {limit}'}."
    spent, cap = stopping.spent(record), campaign.config.stop.cost
    reserved = stopping.committed(record) - spent
    yield (
        f"Spent: a cost of {spent:,.10g}{'' if cap is None else f' of {cap:,.10g}'}"
        f"{f', with {reserved:,.10g} more set aside for rows that have not come back' if reserved else ''}."
    )
    if record.expected_errors is not None:
        yield f"Expected errors: {record.expected_errors:.2f} (edges in which two posterior draws differ)."
    if record.owed:
        yield "The latest change is stored, but not yet in the posterior; the next ask, tell or report takes it in."
    if campaign.finished:
        yield f"{'No more will be proposed' if record.pending else 'Finished'}. {campaign.finished}"


def _knowledge(findings: Findings, shown: int | None) -> Iterator[str]:
    edges = sorted(findings.edges, key=lambda edge: -edge[2])
    settled = [edge for edge in edges if edge[2] >= SETTLED]
    for title, chosen in (
        (f"Settled edges, with probability {SETTLED} or more", settled),
        (f"Doubtful edges, between {RULED_OUT} and {SETTLED}", edges[len(settled) :]),
    ):
        yield from _section(title, [f"{source} -> {target}  {p:.2f}" for source, target, p in chosen], shown)
    doubts = [f"{verdict.name}: {verdict.reason}" for verdict in findings.verdicts if not verdict.identified]
    yield from _section("Variables not identified", doubts, shown)
    unscaled = [f"{v.name}: {v.reason}" for v in findings.verdicts if v.identified and not v.scale_known]
    yield from _section("Variables of unknown scale", unscaled, shown) if unscaled else ()
    yield from _section("Failed checks", [f"{c.name}: {c.message}" for c in findings.checks if not c.passed], None)


def _limits(name: str, limits: Limits) -> str:
    grid = f" in steps of {limits.step:g}" if limits.step else ""
    values = ", ".join(f"{level:g}" for level in limits.levels or ()) or f"{limits.low:g} to {limits.high:g}{grid}"
    return f"{name}: {values}{f'; adds {limits.cost:g} to the cost of a row' if limits.cost else ''}"


def _describe(experiment: ExperimentRecord) -> str:
    return f"{experiment.id}: {counted(experiment.rows, 'row')}, {setting(experiment.targets)}"


def _section(title: str, lines: list[str], shown: int | None) -> list[str]:
    if not lines:
        return ["", f"{title}: none."]
    rest = [f"... and {len(lines) - shown} more (--all lists them)"] if shown and len(lines) > shown else []
    return ["", f"{title} ({len(lines)}):", *(f"  {line}" for line in (*lines[:shown], *rest))]
