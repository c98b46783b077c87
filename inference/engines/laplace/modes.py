"""Accounts of the data that lie too far apart for one Laplace approximation, and the share of each."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from biols.inference.engines.laplace.flips import Flips, Start
from biols.inference.engines.laplace.quadratic import Quadratic
from biols.inference.engines.laplace.search import SETTLED, Search
from biols.inference.engines.laplace.turning import suspect_edges

MOST_SUSPECTS = 2
LEAST_SHARE = 0.03
MANY_UNTESTED = 0.1
"""With a smaller share of the edges untested, a start from no edges only comes back to the same mode, slowly."""


class Mode(NamedTuple):
    search: Search
    quadratic: Quadratic
    share: float


def find_modes(search: Search, quadratic: Quadratic) -> list[Mode]:
    """From a search that has ascended to this approximation. The likeliest comes first."""
    found, levels = [(search, quadratic)], [_log_mass(search, quadratic)]
    for other in _other_starts(search):
        quadratic = other.ascend(learn=False)
        if not any(other.present.equal(earlier.present) for earlier, _ in found):
            found.append((other, quadratic))
            levels.append(_log_mass(other, quadratic))
    best, *rest = weighed(found, levels)
    if max(levels) > levels[0] + SETTLED:  # the plates were learned under a worse account
        best = best._replace(quadratic=best.search.ascend(learn=True))
    return [best, *rest]


def weighed(found: list[tuple[Search, Quadratic]], log_masses: list[float]) -> list[Mode]:
    """Those that are not negligible, the likeliest first."""
    masses = torch.tensor(log_masses, dtype=torch.float64).nan_to_num(-torch.inf).softmax(0)
    shares = torch.nn.functional.normalize(masses * (masses >= LEAST_SHARE), p=1, dim=0).tolist()
    modes = (Mode(*mode, share) for mode, share in zip(found, shares, strict=True) if share > 0)
    return sorted(modes, key=lambda mode: -mode.share)


def _other_starts(search: Search) -> Iterator[Search]:
    for source, target in suspect_edges(search.layout, search.present, search.setting.edges)[:MOST_SUSPECTS]:
        if other := search.turned(source, target):
            yield other
    # Only setting its source without its target tells an edge from a hidden cause.
    is_set, edges = search.now.is_set, search.layout.joined(search.present)
    is_tested = is_set.T @ (1 - is_set) > 0
    if (edges & ~is_tested).any():
        yield search.restarted(edges & is_tested, edges & ~is_tested)
    if (edges & ~is_tested).sum() > MANY_UNTESTED * edges.sum():
        yield search.restarted(edges & False, edges & False)


def _log_mass(search: Search, quadratic: Quadratic) -> float:
    start = Start(search.present[quadratic.optional], search.evidence(quadratic))
    return float(Flips(quadratic, search.odds(quadratic), [start], 1).look().log_mass)
