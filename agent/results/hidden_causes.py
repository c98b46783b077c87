"""Hidden causes. The model finds them pair by pair, and people think of one cause that moves several variables."""

from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from biols.errors import listed
from biols.findings import LIKELY, Finding, Kind

if TYPE_CHECKING:
    from biols.inference import Posterior

JOINED_SHARE = 0.75
"""A variable joins a group if it is paired with this share of it, so that one missed pair splits no large group."""


class HiddenCause(NamedTuple):
    members: tuple[int, ...]
    probability: float
    """That of the least certain member's likeliest pair."""


def hidden_causes(posterior: "Posterior") -> list[HiddenCause]:
    """Groups that cover the pairs of the likely findings."""
    found, names = _by_subject(posterior), posterior.names
    if not found:
        return []
    chances = np.triu(posterior.hidden_causes(), 1)
    pairs = np.argwhere(chances > LIKELY).tolist()
    return grouped({(i, j): float(chances[i, j]) for i, j in pairs if f"{names[i]}, {names[j]}" in found})


def merged_findings(posterior: "Posterior") -> tuple[Finding, ...]:
    """The findings, with one for each group in place of its pairs."""
    found, merged = _by_subject(posterior), []
    for members, probability in hidden_causes(posterior):
        names = [posterior.names[member] for member in members]
        detail = (
            f"Something unseen, one cause or several, moves these {len(names)} variables together. "
            "findings.csv has the correlation of each pair."
        )
        group = Finding(Kind.HIDDEN_CAUSE, listed(names), probability, detail)
        merged.append(found[", ".join(names)] if len(names) == 2 else group)
    return (*merged, *(finding for finding in posterior.findings if finding.kind != Kind.HIDDEN_CAUSE))


def grouped(pairs: Mapping[tuple[int, int], float]) -> list[HiddenCause]:
    """A greedy cover of the pairs by cliques; the likeliest first, and then the largest."""
    linked: dict[int, dict[int, float]] = defaultdict(dict)
    for (i, j), probability in pairs.items():
        linked[i][j] = linked[j][i] = probability
    groups: list[set[int]] = []
    for pair in sorted(pairs, key=lambda pair: -len(linked[pair[0]].keys() & linked[pair[1]].keys())):
        if not any(group.issuperset(pair) for group in groups):
            groups.append(_grown(set(pair), linked))
    causes = [
        HiddenCause(tuple(sorted(group)), min(max(linked[i].get(j, 0.0) for j in group) for i in group))
        for group in groups
    ]
    return sorted(causes, key=lambda cause: (-round(cause.probability, 2), -len(cause.members), cause.members))


def _grown(group: set[int], linked: Mapping[int, Mapping[int, float]]) -> set[int]:
    while ties := {other: len(group & linked[other].keys()) for other in linked if other not in group}:
        closest = max(ties, key=ties.__getitem__)
        if ties[closest] < JOINED_SHARE * len(group):
            break
        group.add(closest)
    return group


def _by_subject(posterior: "Posterior") -> dict[str, Finding]:
    return {finding.subject: finding for finding in posterior.findings if finding.kind == Kind.HIDDEN_CAUSE}
