"""Findings in words, kind by kind, so that many of one kind hide no other."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from biols.findings import LIKELY, Finding, Kind

_OF_ALL_ROWS = (Kind.PLATE_OFFSETS, Kind.PLATE_GAIN, Kind.DRIFT, Kind.HEAVY_TAILS)
_PLURALS: dict[str, str] = {
    Kind.ROW_LEFT_OUT: "rows left out",
    Kind.COLUMN_LEFT_OUT: "columns left out",
    Kind.ZERO_FOR_LEFT_ALONE: "variables with zero for left alone",
}
_NAMED, _NAMED_LENGTH = 8, 70


def by_kind(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    """The likely ones. Kinds that bear on the graph come first, and within a kind the likeliest."""
    groups, rank = defaultdict(list), {str(kind): index for index, kind in enumerate(Kind)}
    for finding in sorted(findings, key=lambda found: (rank.get(found.kind, len(rank)), -round(found.probability, 2))):
        if finding.probability > LIKELY:
            groups[finding.kind].append(finding)
    return dict(groups)


def tally(group: Sequence[Finding]) -> str:
    """Of findings of one kind: "3 leaky clamps", or "drift"."""
    kind = group[0].kind
    if kind in _OF_ALL_ROWS:
        return kind
    return f"1 {kind}" if len(group) == 1 else f"{len(group):,} {_plural(kind)}"


def subject(finding: Finding) -> str:
    """Empty where it says nothing."""
    return "" if finding.kind in _OF_ALL_ROWS else finding.subject


def in_full(finding: Finding) -> str:
    about = ": ".join(filter(None, [finding.kind.capitalize(), subject(finding)]))
    return f"{about} ({finding.probability:.2f}). {finding.detail}"


def lines(group: Sequence[Finding], most: int | None) -> Iterator[str]:
    """At most `most` lines for findings of one kind; the last names those that do not fit."""
    if most is None or len(group) <= most:
        yield from map(in_full, group)
        return
    yield from map(in_full, group[: most - 1])
    rest = group[most - 1 :]
    yield f"... and {len(rest):,} more {_plural(rest[0].kind)} {_named(rest)}"


def in_brief(group: Sequence[Finding]) -> str:
    return f"{tally(group)} {_named(group)}"


def _named(group: Sequence[Finding]) -> str:
    """The range of their probabilities, and the first few subjects."""
    ends = dict.fromkeys(f"{finding.probability:.2f}" for finding in (group[-1], group[0]))
    named: list[str] = []
    for finding in group[:_NAMED]:
        if sum(map(len, named)) < _NAMED_LENGTH:
            named.append(finding.subject)
    return f"({' to '.join(ends)}): {'; '.join(named + ['...'] * (len(named) < len(group)))}"


def _plural(kind: str) -> str:
    return _PLURALS.get(kind, f"{kind}s")
