"""From the approximation around the best terms to draws and marginals, in the search's own units."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.algebra import eye, reachable
from biols.inference.engines.laplace.flips import Flips, Start, Visit
from biols.inference.engines.laplace.modes import Mode
from biols.inference.engines.laplace.quadratic import Quadratic
from biols.inference.engines.laplace.search import Search
from biols.inference.engines.laplace.terms import KINDS
from biols.inference.engines.laplace.turning import covered, never_set_apart, turn_covered
from biols.inference.mechanisms.flaws import settles
from biols.inference.mechanisms.nonlocal_prior import log_acceptance, log_normaliser
from biols.inference.posterior.averaging import mixed_edges
from biols.inference.posterior.parts import MOST_DRAWS, Edges

CHAINS, WARM_UP, BLOCK, MOST_BLOCKS = 16, 15, 40, 4
DRAWN_NUMBERS, FEWEST_DRAWS = 2**23, 64


class Drawn(NamedTuple):
    terms: dict[str, Tensor]
    """`(p, ...)` by family."""
    edges: Edges
    error: float
    """The largest Monte Carlo error of an edge's probability."""


def draw(modes: Sequence[Mode], tolerance: float, is_unstable: Tensor) -> Drawn:
    """From each mode by its share. All keep the first one's readings, from which the others' differ little."""
    first, shares = modes[0], [mode.share for mode in modes]
    numbers = max(first.search.layout.size, len(first.quadratic.optional) ** 2)
    count = min(max(DRAWN_NUMBERS // numbers, FEWEST_DRAWS), MOST_DRAWS)
    bounds = pairwise(round(count * total) for total in accumulate(shares, initial=0.0))
    parts = [
        _draw_around(mode.search, mode.quadratic, end - start, tolerance, is_unstable)
        for mode, (start, end) in zip(modes, bounds, strict=True)
    ]
    shuffled = first.search.random.uniform(count).argsort()
    terms = {name: torch.cat([part.terms[name] for part in parts])[shuffled] for name in parts[0].terms}
    error = math.hypot(*(share * part.error for share, part in zip(shares, parts, strict=True)))
    return Drawn(terms, mixed_edges([part.edges for part in parts], shares), error)


def _draw_around(search: Search, quadratic: Quadratic, count: int, tolerance: float, is_unstable: Tensor) -> Drawn:
    """An edge's direction shows in what stays the same between experiments, so `is_unstable` variables show none."""
    layout, edges, bias = search.layout, search.setting.edges, search.setting.edges.bias
    is_open = never_set_apart(search.now.is_set) | is_unstable.outer(is_unstable)
    may_turn = is_open & ~edges.forbidden.T & ~edges.required
    is_turned = layout.filled(False)
    layout.split(is_turned)["weights"][:] = (covered(layout.joined(search.present | search.slabs.certain)) & may_turn).T
    quadratic.narrow((~is_turned[quadratic.optional]).nonzero()[:, 0])

    visits, shares, probabilities, error = _visit(search, quadratic, tolerance)
    points = (torch.arange(count, device=shares.device) + search.random.uniform(1)) / count
    chosen = torch.searchsorted(shares.cumsum(0), points).clamp(max=len(shares) - 1)
    positions = quadratic.solve(visits.present.flatten(0, 1)[chosen], search.random)
    terms = _proper(layout.split(search.now.chart.parameters(positions)), search)

    plain = ~(terms["hidden"] + terms["hidden"].mT).any(1) & ~terms["off_target"].any(1) & ~terms["bends"].any(1)
    plain &= ~reachable(terms["weights"] != 0).diagonal(dim1=1, dim2=2)
    before = terms["weights"] != 0
    turn_covered(terms["weights"], terms["variance"], may_turn & plain[:, None] & plain[..., None], bias, search.random)
    after = terms["weights"] != 0
    has_turned, forward = (before != after).any(0), after.double().mean(0)
    shared_out = (probabilities + probabilities.T).clamp(max=1) * forward / (forward + forward.T).clamp(min=1e-12)
    mean, deviation = _weight_moments(search, quadratic, visits, shares)
    return Drawn(terms, Edges(shared_out.where(has_turned, probabilities).clamp(max=1), mean, deviation), error)


def _visit(search: Search, quadratic: Quadratic, tolerance: float) -> tuple[Visit, Tensor, Tensor, float]:
    """The chains' `(steps, C, ...)` states and their flat shares; the edges' probabilities, and their largest error."""
    odds, d = search.odds(quadratic), search.layout.d
    rival = search.rival(quadratic, odds) if search.has_rival else None
    starts = [Start(search.present[quadratic.optional]), *([rival] if rival else [])]
    flips = Flips(quadratic, odds, starts, CHAINS // len(starts))
    pairs, place = odds.pair[odds.is_edge | odds.is_bend].unique(return_inverse=True)
    by_pair = odds.bias.new_zeros(len(odds.pair), len(pairs))
    by_pair[(odds.is_edge | odds.is_bend).nonzero()[:, 0], place] = 1.0
    steps: list[Visit] = []
    for _ in range(WARM_UP):
        flips.step(search.random)
    for _ in range(MOST_BLOCKS):
        steps += [flips.step(search.random) for _ in range(BLOCK)]
        visits = Visit(*map(torch.stack, zip(*steps, strict=True)))
        # An edge's probability given all else averages with less error than whether it is there.
        joined = (visits.log_odds.sigmoid().where(odds.is_edge, visits.present.double()) @ by_pair).clamp_(max=1)
        log_stay = visits.log_stay
        by_chain = (log_stay.softmax(0)[..., None] * joined).sum(0).unflatten(0, (len(starts), -1))
        masses = _masses(visits, len(starts))
        error = float((masses @ by_chain.std(1)).max()) / by_chain.shape[1] ** 0.5 if len(pairs) else 0.0
        if error <= tolerance / 2:
            break
    probabilities = _outside(search)[0].flatten()
    by_start = log_stay.unflatten(1, (len(starts), -1))
    shares = ((by_start - by_start.logsumexp((0, 2), keepdim=True)).exp() * masses[:, None]).flatten()
    probabilities[pairs] = (shares @ joined.flatten(0, 1)).clamp(max=1)
    return visits, shares, probabilities.view(d, d).masked_fill(search.setting.edges.required, 1.0), error


def _masses(visits: Visit, starts: int) -> Tensor:
    """The share of the posterior around each start, judged at the best state that its chains met."""
    level, log_mass = (part.T.reshape(starts, -1) for part in (visits.level, visits.log_mass))
    return log_mass.gather(1, level.argmax(1, keepdim=True))[:, 0].softmax(0)


def _outside(search: Search) -> Tensor:
    """`(3, d, d)`: each edge's probability, mean and variance, as far as they are known without the chains."""
    layout, edges, joined = search.layout, search.setting.edges, search.layout.joined(search.present)
    gain, mean, variance = search.screen("weights")
    deviation, dip = (layout.split(part)["weights"] for part in (search.slabs.deviation, search.slabs.dip))
    gain += log_acceptance((mean / deviation).square(), variance / deviation.square(), dip) - log_normaliser(dip)
    prior = edges.bias + edges.by_count[joined.sum().clamp(max=len(edges.by_count) - 1)] * ~edges.is_stated
    is_open = layout.split(search.slabs.allowed)["weights"] & ~reachable(joined).T
    facts = torch.stack([(gain + prior).sigmoid() * is_open, mean + search.now.at["weights"], variance])
    terms, log_odds, *moments = search.outsiders
    is_edge = layout.kind[terms] == KINDS["weights"]
    known = torch.stack([log_odds.sigmoid(), *moments])[:, is_edge]
    facts[:, layout.source[terms[is_edge]], layout.target[terms[is_edge]]] = known
    return facts


def _weight_moments(search: Search, quadratic: Quadratic, visits: Visit, shares: Tensor) -> tuple[Tensor, Tensor]:
    """`(d, d)` means and deviations, given that each edge exists."""
    layout, (_, mean, variance) = search.layout, _outside(search)
    weight = shares[:, None] * (visits.log_odds.flatten(0, 1).sigmoid() + 1e-200)
    weight = weight / weight.sum(0)
    first = (weight * visits.mean.flatten(0, 1)).sum(0)
    second = (weight * (visits.variance.flatten(0, 1) + (visits.mean.flatten(0, 1) - first).square())).sum(0)
    is_edge = layout.kind[quadratic.optional] == KINDS["weights"]
    cells = layout.source[quadratic.optional[is_edge]], layout.target[quadratic.optional[is_edge]]
    mean[cells], variance[cells] = (first * quadratic.unit)[is_edge], (second * quadratic.unit.square())[is_edge]
    return mean, variance.sqrt()


def _proper(terms: dict[str, Tensor], search: Search) -> dict[str, Tensor]:
    """A Gaussian draw may leave the parameters' range. It is brought back, or a loop that runs away is replaced."""
    variance = search.slabs.variance
    terms["variance"] = variance * (terms["variance"] / variance - 1).clamp(-2, 2).exp()
    terms["leak"].clamp_(0, 1)
    for name in ("actuator", "blur"):
        terms[name].clamp_(min=0)
    if terms["hidden"].any():
        scale = terms["variance"].rsqrt()
        lowest = torch.linalg.eigvalsh((terms["hidden"] + terms["hidden"].mT) * scale[:, None] * scale[..., None])[:, 0]
        terms["hidden"] *= (0.98 / lowest.neg().clamp(min=0.98))[:, None, None]
    is_sound = settles(terms["weights"])
    if not is_sound.any():  # nothing better is known than to weaken the loop
        on_loop = reachable(terms["weights"] != 0).mT & ~eye(len(variance), is_sound)
        while not (is_sound := settles(terms["weights"])).all():
            terms["weights"] *= 1 - 0.2 * (on_loop & ~is_sound[:, None, None])
    sound = is_sound.nonzero()[:, 0]
    source = torch.arange(len(is_sound), device=sound.device)
    return {name: part[source.where(is_sound, sound[source % len(sound)])] for name, part in terms.items()}
