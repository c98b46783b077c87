"""The arms of a comparison, as `--acquisition` spells them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from biols.agent.config.changes import within
from biols.agent.config.loading import Changes, parse_changes
from biols.errors import InputError

SHARED = ("seed", "environment", "device", "tracking")


@dataclass(frozen=True)
class Arm:
    label: str
    changes: Changes
    """Dotted campaign keys, laid over the campaign file."""

    def __post_init__(self) -> None:
        for key in self.changes:
            if within(key, SHARED):
                raise InputError(f"The arm {self.label!r} sets {key}, which all arms share. Use --set for it.")

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `[label=]KIND[,key=value]...`. `rounds` and dotted keys are the campaign's; the others are options."""
        first, *assignments = _items(text)
        label, named, kind = (part.strip() for part in first.rpartition("="))
        if not kind or (named and not label) or not all(re.match(r"[^=\s]+\s*=\s*\S", item) for item in assignments):
            raise InputError(f"An arm is [label=]KIND[,key=value]..., as in weak=random,strength=0.3, not {text!r}.")
        changes = {
            key if key == "rounds" or "." in key else f"acquisition.options.{key}": value
            for key, value in parse_changes(assignments).items()
        }
        return cls(label or text.strip(), {"acquisition.kind": kind} | changes)


def _items(text: str) -> Iterator[str]:
    """Split at the commas that are outside quotes and brackets."""
    depth = start = 0
    for token in re.finditer(r""""[^"]*"|'[^']*'|[][{},]""", text):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if token[0] == "," and depth == 0:
            yield text[start : token.start()].strip()
            start = token.end()
    yield text[start:].strip()
