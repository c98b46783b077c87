"""Where a campaign stands, as plain text. This needs no torch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from biols.agent.campaign import Campaign
from biols.agent.loop import stopping
from biols.agent.results import findings, wording
from biols.agent.results.tables import RULED_OUT, SETTLED
from biols.agent.results.wording import counted, setting
from biols.agent.store.record import ExperimentRecord, Overview, Record
from biols.design import DesignSpace, Limits
from biols.errors import listed
from biols.findings import LIKELY, Check, Kind, Verdict

SHOWN = 20
_REASONS_SHOWN = 3
_NO_RESULTS = "No results are in use, so the posterior is the prior."
_LINES_A_KIND, _SUMMARY_LINES_A_KIND = 5, 2
_FOUND = "Findings that the model allows for, with their probabilities"

_Edge = tuple[str, str, float]


def status(campaign: Campaign, *, shown: int | None = SHOWN) -> str:
    """Lists are cut after `shown` lines."""
    record, overview = campaign.snapshot()
    space = campaign.space
    lines = [
        *_progress(campaign, record),
        *_section("Pending", [_describe(experiment, space) for experiment in record.pending], shown),
        *_section("Told", [_describe(experiment, space) for experiment in reversed(record.told)], shown and shown // 4),
    ]
    if withdrawn := [
        _describe(experiment, space) for experiment in record.experiments if experiment.state == "withdrawn"
    ]:
        lines += _section("Withdrawn", withdrawn, shown)
    lines += _knowledge(record, overview, shown) if overview and record.told else ()
    lines += () if record.told else ("", _NO_RESULTS)
    if shown is None:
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
    lines += [f"Perturbations with a response, strongest first: {listed(overview.active, 10)}."] * bool(overview.active)
    lines += [*_caveat(record, overview), *_by_reason(verdicts)]
    lines += _found_in_brief(overview)
    checks, names = wording.telling_checks(overview.checks, verdicts), record.names
    if problems := [wording.first_sentence(check.message, names) for check in checks if check.is_alarm]:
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
    verdicts, (settled, doubtful) = overview.verdicts, _settled_and_doubtful(overview)
    if overview.active:
        yield from _section("Perturbations with a response, strongest first", list(overview.active), shown)
    if caveat := _caveat(record, overview):
        yield from ("", *caveat)
    yield from _section(f"Settled edges, with probability {SETTLED} or more", _edge_lines(settled, overview), shown)
    if _has_known_pair(verdicts):
        among = " among the identified variables" if wording.unknown_pairs(verdicts) else ""
        title = f"Doubtful edges{among}, between {RULED_OUT} and {SETTLED}"
        yield from _section(title, _edge_lines(doubtful, overview), shown)
    elif wording.unknown_pairs(verdicts):
        yield from ("", "Doubtful edges: unknown, until two variables are identified.")
    doubts = [f"{verdict.name}: {verdict.reason}" for verdict in verdicts if not verdict.identified]
    yield from _section("Variables not identified", doubts, shown)
    unscaled = [f"{v.name}: {v.reason}" for v in verdicts if v.identified and not v.scale_known]
    yield from _section("Variables of unknown scale", unscaled, shown) if unscaled else ()
    yield from _found(overview, shown and _LINES_A_KIND)
    checks = wording.telling_checks(overview.checks, verdicts)
    if failed := [check.message for check in checks if check.is_alarm]:
        yield from _section("Failed checks", failed, None)
    elif checks:
        yield from ("", _none_failed(checks))
    else:
        yield from ("", wording.why_no_checks(verdicts))


def _edge_lines(edges: Sequence[_Edge], overview: Overview) -> list[str]:
    chances = {(source, target): probability for source, target, probability in overview.edges}
    bent = {finding.subject for finding in findings.by_kind(overview.findings).get(Kind.BENT_EDGE, ())}
    lines = []
    for source, target, probability in edges:
        edge, both_ways = f"{source} -> {target}", probability + chances.get((target, source), 0.0) - 1
        notes = ["in a loop with its reverse"] * (both_ways > LIKELY) + ["bent"] * (edge in bent)
        lines.append(f"{edge}  {probability:.2f}  {', '.join(notes)}".rstrip())
    return lines


def _found(overview: Overview, most: int | None) -> list[str]:
    groups = findings.by_kind(overview.findings).values()
    lines, count = [line for group in groups for line in findings.lines(group, most)], sum(map(len, groups))
    lines += ["`biols status --all` describes them all."] if len(lines) < count else []
    return ["", f"{_FOUND} ({count:,}):", *(f"  {line}" for line in lines)] if lines else []


def _found_in_brief(overview: Overview) -> list[str]:
    lines: list[str] = []
    is_cut = False
    for group in findings.by_kind(overview.findings).values():
        is_long = len(group) > _SUMMARY_LINES_A_KIND
        lines += [findings.in_brief(group)] if is_long else map(findings.in_full, group)
        is_cut |= is_long
    title = f"{_FOUND}{' (`biols status` says more)' if is_cut else ''}:"
    return [title, *(f"  {line}" for line in lines)] if lines else []


def _none_failed(checks: Sequence[Check]) -> str:
    explained = sum(check.is_finding for check in checks)
    rest = f" The findings account for what {explained} of them saw." if explained else ""
    return f"Failed checks: none of the {len(checks)} that could be run.{rest}"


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
    values = {"knock": "knocked", "none": "cannot be touched", "shift": f"a dose of {values}"}.get(
        limits.action, values
    )
    values += ", on a log scale" * (limits.scale == "log")
    return f"{name}: {values}{f'; adds {limits.cost:g} to the cost of a row' if limits.cost else ''}"


def _describe(experiment: ExperimentRecord, space: DesignSpace) -> str:
    return f"{experiment.id}: {counted(experiment.rows, 'row')}, {setting(experiment.targets, space)}"


def _section(title: str, lines: list[str], shown: int | None) -> list[str]:
    if not lines:
        return ["", f"{title}: none."]
    rest = (
        [f"... and {len(lines) - shown} more (`biols status --all` lists them)"] if shown and len(lines) > shown else []
    )
    return ["", f"{title} ({len(lines)}):", *(f"  {line}" for line in (*lines[:shown], *rest))]
