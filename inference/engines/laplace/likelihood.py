"""The Gaussian likelihood of the readings under every flaw at once, with its score and Fisher information.

A group's variables keep the share `k` of their natural value: 1 if left alone, and the leak if set. With `W` its
weights, `J = I - W k`, `S` the covariance of the natural noise and `N` that of the readings' error,

    residual = reading J - drive ~ N(0, k S k + actuator + J' N J)

where `drive` is all that intercepts, set values and bends add. The density of the readings is that times `|det J|`.
"""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from biols.inference.algebra import eye
from biols.inference.engines.laplace.chart import Chart
from biols.inference.engines.laplace.terms import CAUSES, EFFECTS, FAMILIES, KINDS, Layout
from biols.inference.engines.laplace.tiles import Tiles
from biols.inference.mechanisms.curves import SHAPES

NUMBERS_AT_ONCE = 2**16


@dataclass(frozen=True)
class Sample:
    """Rows in tiles, weighted and decorrelated so that they count as independent."""

    tiles: Tiles
    counts: Tensor
    """`(g,)`."""
    known: Tensor
    unknown: Tensor
    """`(g, d)`, 1 where the variable was set to such a value."""
    readings: Tensor
    ones: Tensor
    values: Tensor
    curves: Tensor
    """`(t, s, d * SHAPES)`, less their group's mean slope. By Stein's lemma, the noise is uncorrelated with that."""
    slopes: Tensor
    """`(g, d * SHAPES)`."""
    noise: Tensor
    """`(d, d)`: the covariance of the readings' error, as far as the readout can measure it."""
    is_mixed: bool
    """Whether the readings come from a readout, and so need unmixing."""
    slack: Tensor
    """`(g, d, d)` scatter added to the readings: what fitting took out of their residuals, and a floor."""


class Likelihood:
    """At one parameter vector."""

    def __init__(self, sample: Sample, layout: Layout, vector: Tensor) -> None:
        self.sample, self.layout, self.vector, tiles = sample, layout, vector, sample.tiles
        self.at = at = layout.split(vector)
        identity = eye(layout.d, vector)
        self.is_set = sample.known + sample.unknown
        self.keep = 1 - self.is_set * (1 - at["leak"])
        self.weights = at["weights"].expand(len(self.keep), -1, -1)
        self.inputs = (sample.ones * at["intercept"]).add_(sample.values @ at["off_target"])
        if at["bends"].any():
            by_shape = sample.slopes.unflatten(1, (-1, SHAPES)), at["bends"].unflatten(0, (-1, SHAPES))
            self.weights = self.weights + torch.einsum("gis,isj->gij", *by_shape)
            self.inputs += sample.curves @ at["bends"]
        self.drive = tiles.scaled(self.inputs, self.keep).addcmul_(sample.values, 1 - at["leak"] + at["gain"])
        self.drive += tiles.scaled(sample.ones, sample.known * at["origin"])
        self.jacobian = identity - self.weights * self.keep[:, None]

        self.unmixing = identity + at["unmixing"]
        self.natural = at["hidden"] + at["hidden"].T + at["variance"].diag()
        self.blur = self.unmixing.T @ sample.noise @ self.unmixing + at["blur"].diag()
        self.covariance = self.jacobian.mT @ self.blur @ self.jacobian
        self.covariance.addcmul_(self.natural * self.keep[:, None], self.keep[..., None])
        self.covariance.diagonal(dim1=1, dim2=2).add_(sample.known * at["actuator"] + sample.unknown * at["spread"])
        self.root, self.failure = torch.linalg.cholesky_ex(self.covariance)
        self.to_residuals = self.unmixing @ self.jacobian
        self.residuals = tiles.times(sample.readings, self.to_residuals).sub_(self.drive)

    def on(self, sample: Sample) -> "Likelihood":
        """For the same rows with another slack."""
        other = copy.copy(self)
        other.sample = sample
        for name in ("scatter", "score"):
            vars(other).pop(name, None)
        return other

    @cached_property
    def chart(self) -> Chart:
        return Chart(self.layout, self.vector, is_mixed=self.sample.is_mixed)

    @cached_property
    def scatter(self) -> Tensor:
        """`(g, d, d)`, of the residuals."""
        slack = self.to_residuals.mT @ self.sample.slack @ self.to_residuals
        return self.sample.tiles.products(self.residuals, self.residuals) + slack

    @cached_property
    def total(self) -> Tensor:
        """`(g, d, d)` total effects."""
        return torch.linalg.inv_ex(self.jacobian).inverse

    @cached_property
    def precision(self) -> Tensor:
        inverse_root = torch.linalg.solve_triangular(self.root, eye(self.layout.d, self.root), upper=False)
        return inverse_root.mT @ inverse_root

    @cached_property
    def pulls(self) -> Tensor:
        """Each row's residual times its precision."""
        return self.sample.tiles.times(self.residuals, self.precision)

    def log_density(self) -> float:
        """Minus infinity where the parameters give no distribution, or a loop runs away."""
        if self.failure.any():
            return -torch.inf
        sign, volume = torch.linalg.slogdet(self.to_residuals)
        per_row = volume - self.root.diagonal(dim1=1, dim2=2).log().sum(1)
        total = self.sample.counts @ per_row - (self.scatter * self.precision).sum() / 2
        return float(total.where((sign > 0).all() & total.isfinite(), -torch.inf))

    @cached_property
    def effects(self) -> dict[str, Tensor]:
        """`(g, d, d)`: each effect is the pulls times this."""
        identity = eye(self.layout.d, self.keep).expand_as(self.jacobian)
        return {"natural": self.keep.diag_embed(), "reading": self.jacobian.mT, "residual": identity}

    @cached_property
    def causes(self) -> dict[str, tuple[Tensor | None, Tensor | None]]:
        """Each cause is the residuals times a `(g, d, m)` matrix, plus `(t, s, m)` rows that no noise moves."""
        sample, tiles, precision, total = self.sample, self.sample.tiles, self.precision, self.total
        natural, reading = precision * self.keep[:, None], precision @ self.jacobian.mT
        z, expected = total - reading @ self.blur, tiles.times(self.drive, total)
        caused = tiles.times(expected, self.weights) + self.inputs
        follows = self.is_set + self.keep / self.chart.held * sample.is_mixed
        slopes = sample.slopes.unflatten(1, (-1, SHAPES))
        along_curves = (expected[..., None] * tiles.each(slopes)[:, None]).flatten(2).add_(sample.curves)
        return {
            "mixed": (z + reading * self.at["blur"], expected),
            "z": (z, expected),
            "natural": (natural, None),
            "reading": (reading, None),
            "value": (None, sample.values),
            "one": (None, sample.ones.expand_as(expected)),
            "known": (None, tiles.scaled(sample.ones, sample.known)),
            "known_noise": (precision * sample.known[:, None], None),
            "unknown_noise": (precision * sample.unknown[:, None], None),
            "escape": (
                z @ self.weights * follows[:, None] + natural @ self.natural * self.is_set[:, None],
                tiles.scaled(caused, follows).sub_(sample.values),
            ),
            "curve": ((z[..., None] * slopes[:, None]).flatten(2), along_curves),
        }

    @cached_property
    def score(self) -> Tensor:
        """The gradient of the log density on the chart. That of `unmixing` is for a change after the present one."""
        tiles, counts = self.sample.tiles, self.sample.counts[:, None, None]
        excess = self.scatter @ self.precision - counts * eye(self.layout.d, counts)
        by_effect = {name: (excess @ to, tiles.times(self.pulls, to)) for name, to in self.effects.items()}
        scores = []
        for family in FAMILIES.values():
            pairs = zip(self.causes[family.cause], by_effect[family.effect], strict=True)
            terms = [_paired(cause, effect, family.is_matrix) for cause, effect in pairs if cause is not None]
            scores.append(sum(terms[1:], terms[0]))
        return torch.cat(scores) * self.layout.factor

    def own_information(self, name: str) -> Tensor:
        """The Fisher information of each parameter of a matrix family, were all the others known."""
        family, counts = FAMILIES[name], self.sample.counts[:, None]
        (noisy, steady), to = self.causes[family.cause], self.effects[family.effect]
        energy = torch.zeros_like(counts) if steady is None else self.sample.tiles.total(steady.square().sum(1))
        energy = energy if noisy is None else energy + counts * (self.root.mT @ noisy).square().sum(1)
        information = energy.T @ (self.precision @ to * to).sum(1)
        return information if noisy is None else information + (counts[..., None] * (noisy.mT @ to).square()).sum(0)

    def information(self, terms: Tensor) -> Tensor:
        """The Fisher information of these parameters: `sum_rows E[a a'] E[b b'] + E[a b'] E[a' b]`."""
        layout, d, counts = self.layout, self.layout.d, self.sample.counts[:, None, None]
        used, a = layout.cause[terms].unique(return_inverse=True)
        b, factor = layout.effect[terms], layout.factor[terms]
        noisy, steady = self._columns(used)
        to, white = torch.cat([self.effects[name] for name in EFFECTS], dim=2), self.root.mT @ noisy
        causes = self.sample.tiles.products(steady, steady).baddbmm_(white.mT * counts, white)
        moments = _Moments(causes, to.mT @ self.precision @ to, counts.sqrt() * (noisy.mT @ to))

        is_dense = layout.kind[terms] == KINDS["unmixing"]
        if is_dense.sum() <= d * d // 2:
            return moments.among(a, b).mul_(factor).mul_(factor[:, None])
        # The unmixing's terms stand together, and its causes come first among those used.
        first, reading = int(is_dense.nonzero()[0]), d * EFFECTS.index("reading")
        dense, listed = slice(first, first + int(is_dense.sum())), (~is_dense).nonzero()[:, 0]
        block = moments.against_all(a, b, slice(int(a[dense].max()) + 1), slice(reading, reading + d))
        block, rest = block.index_select(1, a[dense] * d + b[dense] - reading), moments.among(a[listed], b[listed])
        rest = torch.cat([rest[:, :first], block[listed], rest[:, first:]], dim=1)
        return torch.cat([rest[:first], block.T, rest[first:]]).mul_(factor).mul_(factor[:, None])

    def _columns(self, used: Tensor) -> tuple[Tensor, Tensor]:
        """Both parts of these ascending causes."""
        d = self.layout.d
        noisy, steady = (like.new_zeros(*like.shape[:2], len(used)) for like in (self.jacobian, self.residuals))
        bounds = [*torch.searchsorted(used, d * torch.arange(len(CAUSES), device=used.device)).tolist(), len(used)]
        for index, name in enumerate(CAUSES):
            place = slice(bounds[index], bounds[index + 1])
            for into, part in zip((noisy, steady), self.causes[name], strict=True):
                if part is not None:
                    into[..., place] = part[..., used[place] - d * index]
        return noisy, steady


class _Moments(NamedTuple):
    """`(g, ...)` sums over each group's rows, whose products make the Fisher information."""

    causes: Tensor
    effects: Tensor
    mixed: Tensor

    def among(self, a: Tensor, b: Tensor) -> Tensor:
        """For a list of terms, with these causes and effects."""
        causes, effects, mixed = (part.flatten(1).T.contiguous() for part in self)
        groups, cause_count, effect_count = self.mixed.shape

        def pick(table: Tensor, row: Tensor, width: int, column: Tensor) -> Tensor:
            return table.index_select(0, (row * width + column).flatten())

        lower, size = causes.new_zeros(len(a), len(a)), max(1, NUMBERS_AT_ONCE // (len(a) * groups))
        for first in range(0, len(a), size):
            own, upto = slice(first, first + size), slice(first + size)
            cause, effect = a[own, None], b[own, None]
            sides = pick(causes, cause, cause_count, a[upto]).mul_(pick(effects, effect, effect_count, b[upto]))
            sides.addcmul_(pick(mixed, cause, effect_count, b[upto]), pick(mixed, a[upto], effect_count, effect))
            lower[own, upto] = sides.sum(1).view(len(cause), -1)
        return lower.tril() + lower.tril(-1).T

    def against_all(self, a: Tensor, b: Tensor, causes: slice, effects: slice) -> Tensor:
        """For listed terms against every pair of these causes and effects, which matrix products do far faster."""
        left = torch.cat([self.causes[:, a, causes], self.mixed.mT[:, b, causes]])
        right = torch.cat([self.effects[:, b, effects], self.mixed[:, a, effects]])
        return (left.permute(1, 2, 0) @ right.transpose(0, 1)).flatten(1)


def _paired(cause: Tensor, effect: Tensor, is_matrix: bool) -> Tensor:
    return (cause.flatten(0, 1).T @ effect.flatten(0, 1)).flatten() if is_matrix else (cause * effect).sum((0, 1))
