"""The likely findings that belong to a variable or an edge, by the variables' numbers."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from biols.agent.report.layout import Pair
from biols.agent.results.hidden_causes import HiddenCause, hidden_causes
from biols.findings import LIKELY, Kind
from biols.inference import Posterior
from biols.inference.algebra import reachable
from biols.inference.posterior.effects import has_edge

_TURNING = 1 / 3
"""A curve turns if it goes against its main direction by this share of the way."""


class Leak(NamedTuple):
    holds: float
    probability: float


class Bend(NamedTuple):
    curve: np.ndarray
    """As in `Posterior.curves`."""
    probability: float

    @property
    def turns(self) -> bool:
        """It both rises and falls, so its mean slope has no telling sign."""
        steps = np.diff(self.curve[1])
        less, more = sorted([steps.clip(min=0).sum(), -steps.clip(max=0).sum()])
        return bool(less > _TURNING * more)


@dataclass(frozen=True)
class Marks:
    """Each collection has its likeliest first."""

    hidden: list[HiddenCause] = field(default_factory=list)
    looped: set[Pair] = field(default_factory=set)
    """The edges that lie on a feedback loop."""
    leaks: dict[int, Leak] = field(default_factory=dict)
    off_target: dict[Pair, float] = field(default_factory=dict)
    bends: dict[Pair, Bend] = field(default_factory=dict)

    @classmethod
    def of(cls, posterior: Posterior) -> Self:
        """The draws say what a finding is about, since a name may hold anything that joins those in its subject."""
        flaws, names = posterior.draws.flaws, posterior.names
        if flaws is None:
            return cls()
        likely = [finding for finding in posterior.findings if finding.probability > LIKELY]
        rank = {(finding.kind, finding.subject): index for index, finding in enumerate(likely)}

        def stated(kind: Kind, places: list[list[int]]) -> list[tuple[list[int], float]]:
            keyed = [((kind, " -> ".join(names[i] for i in place)), place) for place in places]
            ranked = sorted((rank[key], place) for key, place in keyed if key in rank)
            return [(place, likely[at].probability) for at, place in ranked]

        edges, leak = has_edge(posterior.draws), flaws.leak.cpu().numpy()
        curves = posterior.curves()
        bent = [[names.index(source), names.index(target)] for source, target in curves]
        return cls(
            hidden=hidden_causes(posterior),
            looped={(i, j) for i, j in _mostly(edges & reachable(edges).mT)},
            leaks={
                j: Leak(1 - float(np.median(leak[leak[:, j] != 0, j])), chance)
                for (j,), chance in stated(Kind.LEAKY_CLAMP, _mostly(flaws.leak))
            },
            off_target={(i, j): chance for (i, j), chance in stated(Kind.OFF_TARGET, _mostly(flaws.off_target))},
            bends={(i, j): Bend(curves[names[i], names[j]], chance) for (i, j), chance in stated(Kind.BENT_EDGE, bent)},
        )


def _mostly(draws: Tensor) -> list[list[int]]:
    """The places that are not zero in most of the `(p, ...)` draws."""
    return (draws.count_nonzero(0) > LIKELY * len(draws)).nonzero().tolist()
