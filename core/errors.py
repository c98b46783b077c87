"""The error that bad input raises, and phrases for messages about input."""

import difflib
from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """Something the user gave is wrong; the message names the cause. The command line exits with status 2."""


def listed(items: Sequence[str], most: int = 12) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to end an "unknown name" message with: the nearest known name, or else the first few."""
    options = list(known)
    nearest = difflib.get_close_matches(name, options, n=1)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    return f"Expected one of: {', '.join(options[:20])}{', ...' if len(options) > 20 else ''}."
