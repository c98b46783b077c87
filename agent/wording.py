"""Phrases that several messages share."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def setting(targets: tuple[str, ...]) -> str:
    return f"setting {listed(targets)}" if targets else "leaving everything alone"


def listed(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
