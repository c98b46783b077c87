"""Phrases that several messages share, and what `status` and the report both say of a posterior's limits."""

import math
import re
from collections.abc import Iterable, Sequence

from biols.design import DesignSpace
from biols.errors import listed
from biols.findings import Check, Verdict

_VERBS = {"set": "setting", "shift": "dosing", "knock": "knocking down"}
_TOLD_BY_VERDICTS = "all identified"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def setting(targets: tuple[str, ...], space: DesignSpace) -> str:
    actions = {name: limits.action for name, limits in zip(space.names, space.limits, strict=True)}
    groups = {verb: [name for name in targets if actions[name] == action] for action, verb in _VERBS.items()}
    return "; ".join(f"{verb} {listed(names)}" for verb, names in groups.items() if names) or "leaving everything alone"


def unknown_pairs(verdicts: Sequence[Verdict]) -> int:
    """The pairs with an end that is not identified. Their edges sit at the prior, however low or high that is."""
    return math.comb(len(verdicts), 2) - math.comb(sum(verdict.identified for verdict in verdicts), 2)


def not_identified(verdicts: Sequence[Verdict]) -> str | None:
    """How many variables are not identified, and what that does to the graph."""
    count, missing = len(verdicts), sum(not verdict.identified for verdict in verdicts)
    if not missing:
        return None
    if missing == count:
        return "No variable is identified, so the data says nothing yet about any edge."
    verb, pronoun, cause = ("is", "it", "a hidden cause it") if missing == 1 else ("are", "them", "hidden causes they")
    return (
        f"{missing:,} of {count:,} variables {verb} not identified, so the data says nothing yet about the "
        f"{counted(unknown_pairs(verdicts), 'pair')} involving {pronoun}. "
        f"As {cause} can also fake other edges and make checks fail."
    )


def unlisted_doubt(listed_probabilities: Iterable[float], expected_errors: float) -> str | None:
    """A warning where a short list of doubtful edges would mislead: among many variables, the prior itself is low."""
    unlisted = expected_errors - sum(2 * p * (1 - p) for p in listed_probabilities)  # an edge adds at most this
    if unlisted <= max(1, expected_errors / 2):
        return None
    return "Most of the expected errors lie in edges that are each too unlikely to list. These are not ruled out yet."


def telling_checks(checks: Sequence[Check], verdicts: Sequence[Verdict]) -> list[Check]:
    """Those that add to the verdicts, alarms first. With nothing identified, a pass means nothing."""
    can_pass = any(verdict.identified for verdict in verdicts)
    telling = [check for check in checks if check.name != _TOLD_BY_VERDICTS and (can_pass or not check.passed)]
    return sorted(telling, key=lambda check: (check.passed, check.is_finding))


def why_no_checks(verdicts: Sequence[Verdict]) -> str:
    lack = "there is too little data" if any(v.identified for v in verdicts) else "no variable is identified"
    return f"The model's assumptions could not be checked, because {lack}."


def first_sentence(message: str, names: Iterable[str]) -> str:
    """Of a failed check's message, this says what is wrong. A full stop inside one of `names` ends nothing."""
    masked = message
    for name in sorted(names, key=len, reverse=True):
        if "." in name:
            masked = masked.replace(name, "_" * len(name))
    end = re.search(r"\.(?=\s+[^\sa-z])", masked)
    return message[: end.end()] if end else message
