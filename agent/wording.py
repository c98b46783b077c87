"""Phrases that several messages share."""

from biols.errors import listed


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def setting(targets: tuple[str, ...]) -> str:
    return f"setting {listed(targets)}" if targets else "leaving everything alone"
