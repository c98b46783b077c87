"""The model's parameters as one vector, in families.

The score of every parameter has one form, `sum_rows (a b - E[a b])`, for a *cause* `a` and an *effect* `b` that are
both linear in a row. So one formula gives the Fisher information of any two.
"""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.mechanisms.curves import SHAPES

CAUSES = (
    "mixed",
    "z",
    "natural",
    "reading",
    "value",
    "one",
    "known",
    "known_noise",
    "unknown_noise",
    "escape",
    "curve",
)
EFFECTS = ("natural", "reading", "residual")


class Family(NamedTuple):
    cause: str
    effect: str
    is_matrix: bool
    """Every cause acts on every effect; otherwise each variable's on its own."""
    factor: float = 1.0


FAMILIES = {
    "weights": Family("z", "natural", True),
    "hidden": Family("natural", "natural", True),
    "off_target": Family("value", "natural", True),
    "bends": Family("curve", "natural", True),
    "leak": Family("escape", "residual", False),
    "blur": Family("reading", "reading", False, 0.5),
    "gain": Family("value", "residual", False),
    "unmixing": Family("mixed", "reading", True, -1.0),
    "variance": Family("natural", "natural", False, 0.5),
    "actuator": Family("known_noise", "residual", False, 0.5),
    "spread": Family("unknown_noise", "residual", False, 0.5),
    "intercept": Family("one", "natural", False),
    "origin": Family("known", "residual", False),
}
KINDS = {name: index for index, name in enumerate(FAMILIES)}
OPTIONAL = tuple(FAMILIES)[: KINDS["unmixing"]]
"""The families whose terms may be absent."""


class Layout:
    """Where each parameter stands in the vector, and what it joins. Matrices are `[source, target]`."""

    def __init__(self, d: int, device: torch.device) -> None:
        self.d = d
        self.slices: dict[str, slice] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        columns, start, variables = [], 0, torch.arange(d, device=device)
        for kind, (name, family) in enumerate(FAMILIES.items()):
            shapes = SHAPES if family.cause == "curve" else 1
            cause = torch.arange(d * shapes, device=device).repeat_interleave(d) if family.is_matrix else variables
            target = variables.repeat(len(cause) // d)
            first_cause, first_effect = d * CAUSES.index(family.cause), d * EFFECTS.index(family.effect)
            parts = (torch.full_like(cause, kind), cause // shapes, target, first_cause + cause, first_effect + target)
            columns.append(torch.stack(parts))
            self.slices[name], start = slice(start, start + len(cause)), start + len(cause)
            self.shapes[name] = (d * shapes, d) if family.is_matrix else (d,)
        self.kind, self.source, self.target, self.cause, self.effect = torch.cat(columns, dim=1)
        self.size = start

    @cached_property
    def factor(self) -> Tensor:
        factors = [family.factor for family in FAMILIES.values()]
        return torch.tensor(factors, dtype=torch.float64, device=self.kind.device)[self.kind]

    def split(self, vector: Tensor) -> dict[str, Tensor]:
        """Views of `(..., size)` by family."""
        return {name: vector[..., part].unflatten(-1, self.shapes[name]) for name, part in self.slices.items()}

    def joined(self, present: Tensor) -> Tensor:
        """`(..., d, d)`: the edges, straight or bent, among the `present` terms."""
        terms = self.split(present)
        return terms["weights"] | terms["bends"].unflatten(-2, (-1, SHAPES)).any(-2)

    def filled(self, value: float | bool) -> Tensor:
        dtype = torch.bool if isinstance(value, bool) else torch.float64
        return torch.full((self.size,), value, dtype=dtype, device=self.kind.device)
