"""Where a campaign stands, as plain text. This needs no torch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from biols.agent.campaign import Campaign
from biols.agent.loop import stopping
from biols.agent.results import wording
from biols.agent.results.tables import RULED_OUT, SETTLED
from biols.agent.results.wording import counted, setting
from biols.agent.store.record import ExperimentRecord, Overview, Record
from biols.design import Limits
from biols.errors import listed
from biols.findings import Verdict

SHOWN = 20
_REASONS_SHOWN = 3
_NO_RESULTS = "No results are in use, so the posterior is the prior."
_FOUND = "Findings, with their probabilities"

_Edge = tuple[str, str, float]


def status(campaign: Campaign, *, shown: int | None = SHOWN) -> str:
    """Lists are cut after `shown` lines."""
    record, overview = campaign.snapshot()
    lines = [
        *_progress(campaign, record),
        *_section("Pending", [_describe(experiment) for experiment in record.pending], shown),
        *_section("Told", [_describe(experiment) for experiment in reversed(record.told)], shown and shown // 4),
    ]
    if withdrawn := [_describe(experiment) for experiment in record.experiments if experiment.state == "withdrawn"]:
        lines += _section("Withdrawn", withdrawn, shown)
    lines += _knowledge(record, overview, shown) if overview and record.told else ()
    lines += () if record.told else ("", _NO_RESULTS)
    if shown is None:
        space = campaign.space
        lines += _section("Limits", list(map(_limits, space.names, space.limits)), None)
    return "\n".join(lines)


def summary(campaign: Campaign) -> str:
    """What is known, and the reasons to doubt it."""
    record, overview = campaign.snapshot()
    if overview is None or not record.told:
        return _NO_RESULTS
    verdicts, (settled, doubtful) = overview.verdicts, _settled_and_doubtful(overview)
    facts = [counted(sum(told.rows for told in record.told), "row"), f"{counted(len(settled), 'edge')} settled"]
    facts += [f"{len(doubtful):,} doubtful"] if _has_known_pair(verdicts) else []
    facts += [f"{counted(unknown, 'pair')} unknown"] if (unknown := wording.unknown_pairs(verdicts)) else []
    lines = [f"Round {len(record.rounds)}: {', '.join(facts)}, {record.expected_errors:.2f} expected errors."]
    lines += [*_caveat(record, overview), *_by_reason(verdicts)]
    found = _found(overview)
    lines += _section(_FOUND, found, SHOWN // 4)[1:] if found else []
    checks, names = wording.telling_checks(overview.checks, verdicts), record.names
    if problems := [wording.first_sentence(check.message, names) for check in checks if not check.passed]:
        lines.append(f"{counted(len(problems), 'check')} failed (`biols status` says more):")
        lines += [f"  {problem}" for problem in problems]
    return "\n".join(lines if checks else [*lines, wording.why_no_checks(verdicts)])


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


def _knowledge(record: Record, overview: Overview, shown: int | None) -> Iterator[str]:
    def edge_lines(edges: list[_Edge]) -> list[str]:
        return [f"{source} -> {target}  {probability:.2f}" for source, target, probability in edges]

    verdicts, (settled, doubtful) = overview.verdicts, _settled_and_doubtful(overview)
    if caveat := _caveat(record, overview):
        yield from ("", *caveat)
    yield from _section(f"Settled edges, with probability {SETTLED} or more", edge_lines(settled), shown)
    if _has_known_pair(verdicts):
        among = " among the identified variables" if wording.unknown_pairs(verdicts) else ""
        yield from _section(f"Doubtful edges{among}, between {RULED_OUT} and {SETTLED}", edge_lines(doubtful), shown)
    elif wording.unknown_pairs(verdicts):
        yield from ("", "Doubtful edges: unknown, until two variables are identified.")
    doubts = [f"{verdict.name}: {verdict.reason}" for verdict in verdicts if not verdict.identified]
    yield from _section("Variables not identified", doubts, shown)
    unscaled = [f"{v.name}: {v.reason}" for v in verdicts if v.identified and not v.scale_known]
    yield from _section("Variables of unknown scale", unscaled, shown) if unscaled else ()
    yield from _section(_FOUND, found, shown) if (found := _found(overview)) else ()
    checks = wording.telling_checks(overview.checks, verdicts)
    if failed := [check.message for check in checks if not check.passed]:
        yield from _section("Failed checks", failed, None)
    elif checks:
        yield from ("", f"Failed checks: none of the {len(checks)} that could be run.")
    else:
        yield from ("", wording.why_no_checks(verdicts))


def _found(overview: Overview) -> list[str]:
    return [
        f"{finding.kind.capitalize()}: {finding.subject} ({finding.probability:.2f}). {finding.detail}"
        for finding in wording.likely(overview.findings)
    ]


def _settled_and_doubtful(overview: Overview) -> tuple[list[_Edge], list[_Edge]]:
    """The likeliest first. An edge at an unidentified variable is unknown, unless prior knowledge settles it."""
    identified = {verdict.name for verdict in overview.verdicts if verdict.identified}
    edges = sorted(overview.edges, key=lambda edge: -edge[2])
    settled = [edge for edge in edges if edge[2] >= SETTLED]
    return settled, [edge for edge in edges[len(settled) :] if identified.issuperset(edge[:2])]


def _has_known_pair(verdicts: Sequence[Verdict]) -> bool:
    return sum(verdict.identified for verdict in verdicts) > 1


def _caveat(record: Record, overview: Overview) -> list[str]:
    """What the lists of edges leave out, if that matters."""
    caveat = wording.not_identified(overview.verdicts) or wording.unlisted_doubt(
        [probability for *_, probability in overview.edges], record.expected_errors or 0.0
    )
    return [caveat] if caveat else []


def _by_reason(verdicts: Sequence[Verdict]) -> list[str]:
    """The variables that are not identified, the commonest reason first."""
    names = defaultdict(list)
    for verdict in verdicts:
        if not verdict.identified:
            names[verdict.reason].append(verdict.name)
    reasons = sorted(names, key=lambda reason: -len(names[reason]))
    lines = [f"  {listed(names[reason], 8)}: {reason}" for reason in reasons[:_REASONS_SHOWN]]
    rest = sum(len(names[reason]) for reason in reasons[_REASONS_SHOWN:])
    return [*lines, f"  ... and {rest:,} more (`biols status` lists them)"] if rest else lines


def _limits(name: str, limits: Limits) -> str:
    grid = f" in steps of {limits.step:g}" if limits.step else ""
    values = ", ".join(f"{level:g}" for level in limits.levels or ()) or f"{limits.low:g} to {limits.high:g}{grid}"
    return f"{name}: {values}{f'; adds {limits.cost:g} to the cost of a row' if limits.cost else ''}"


def _describe(experiment: ExperimentRecord) -> str:
    return f"{experiment.id}: {counted(experiment.rows, 'row')}, {setting(experiment.targets)}"


def _section(title: str, lines: list[str], shown: int | None) -> list[str]:
    if not lines:
        return ["", f"{title}: none."]
    rest = (
        [f"... and {len(lines) - shown} more (`biols status --all` lists them)"] if shown and len(lines) > shown else []
    )
    return ["", f"{title} ({len(lines)}):", *(f"  {line}" for line in (*lines[:shown], *rest))]
