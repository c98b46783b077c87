"""Which variables the data pins down, and a first estimate of each one's direction among the features."""

from dataclasses import dataclass

import torch
from torch import Tensor

from biols.inference.moments import Summary

SPARE_ROWS = 4
"""Set rows needed beyond one per feature, to measure how well the fit holds."""
LEAST_EXPLAINED = 0.5
"""The share of the set values' variance that the features must explain."""


@dataclass(frozen=True)
class Identification:
    visible: Tensor
    """`(d,)` booleans."""
    scale_known: Tensor
    reasons: list[str]
    directions: Tensor
    """`(k, d)`; zero for a variable that is not visible."""
    error: Tensor
    """`(d,)` the deviation of the read-back value in the rows that set it."""


def observed_directly(varies: Tensor) -> Identification:
    reasons = ["observed directly" if seen else "not visible in the readout: its column is constant" for seen in varies]
    return Identification(varies, varies, reasons, torch.diag(varies.double()), torch.zeros_like(varies).double())


def unidentified(summary: Summary) -> Identification:
    """Where there are no features: no rows yet, or a readout that never varies."""
    rows = summary.known.rows + summary.unknown.rows
    reasons = ["not visible in the readout, which never varies" if count else "never set" for count in rows]
    return Identification(rows < 0, rows < 0, reasons, rows.new_zeros(0, len(rows)), torch.zeros_like(rows))


def identify(summary: Summary) -> Identification:
    """For whitened features. Set values label a variable; failing that, it is the direction that setting it stills."""
    d, k = summary.free.products.shape[:2]
    no_offsets = torch.zeros_like(summary.value_centre)
    known = summary.known.scatter(no_offsets)
    has_spread = known[:, k, k] > 1e-20 * summary.known.rows * summary.value_centre.square()
    enough_labels = has_spread & (summary.known.rows >= k + SPARE_ROWS)
    labelled, label_error, follows_values = _by_regression(known, summary.known.rows)
    by_labels = enough_labels & follows_values

    still_rows = summary.known.freedom + summary.unknown_freedom
    enough_still = (still_rows >= rows_to_still(k)) & (summary.free.rows >= k + SPARE_ROWS)
    set_covariance = (known[:, :k, :k] + summary.unknown.within) / still_rows.clamp(min=1)[:, None, None]
    free_covariance = summary.free.scatter(no_offsets) / summary.free.freedom.clamp(min=1)[:, None, None]
    stilled, still_error, stands_out = _by_stillness(set_covariance, free_covariance)
    # Of the two signs, take the one under which leaving the variable alone gives the higher values.
    rise = ((summary.free.mean(no_offsets)) * stilled).sum(1, True)
    stilled = torch.where(rise < 0, -stilled, stilled)

    directions = torch.where(by_labels[:, None], labelled, stilled).T
    error = torch.where(by_labels, label_error, still_error)
    visible = _distinct(directions, error, by_labels | (enough_still & stands_out))

    def reason(variable: int) -> str:
        rows = float(summary.known.rows[variable] + summary.unknown.rows[variable])
        needed = k + SPARE_ROWS if has_spread[variable] else rows_to_still(k) + 1
        if visible[variable]:
            if by_labels[variable]:
                return "its set values are read back from the readout"
            return "recovered up to sign and scale: it was not set to a range of known values"
        if rows == 0:
            return "never set"
        if enough_labels[variable] or enough_still[variable]:
            unless = "" if has_spread[variable] else ", or only ever set together with another variable"
            return f"not visible in the readout{unless}"
        if rows >= needed and not has_spread[variable]:
            return "set to one value, and left alone in too few rows"
        return f"set in too few rows: {rows:.0f} of the {needed} needed"

    return Identification(visible, visible & by_labels, [reason(j) for j in range(d)], directions * visible, error)


def rows_to_still(features: int) -> int:
    return 2 * features + SPARE_ROWS


def regularised(scatter: Tensor) -> Tensor:
    """Scatter of whitened features, made safe to factor where its rows do not span them."""
    padded = scatter.clone()
    diagonal = padded.diagonal(dim1=-2, dim2=-1)
    diagonal += 1e-13 * diagonal.amax(-1, keepdim=True) + 1e-30
    return padded


def _by_regression(known: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Directions `(d, k)`, residual deviations, and whether the fit is both close and beyond chance."""
    from scipy.special import betainc

    k = known.shape[-1] - 1
    cross, total = known[:, :k, k], known[:, k, k].clamp(min=1e-300)
    directions = torch.linalg.solve(regularised(known[:, :k, :k]), cross)
    unexplained = (1 - (directions * cross).sum(1) / total).clamp(1e-12, 1)
    freedom = (rows - k - 1).clamp(min=1)
    by_chance = known.new_tensor(betainc(freedom.cpu().numpy() / 2, k / 2, unexplained.cpu().numpy()))
    is_close = 1 - unexplained * (rows - 1) / freedom > LEAST_EXPLAINED
    return directions, (unexplained * total / freedom).sqrt(), is_close & (by_chance < 1e-3)


def _by_stillness(set_covariance: Tensor, free_covariance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The unit direction whose variance falls most when the variable is set, and whether it alone does."""
    both, basis = torch.linalg.eigh(free_covariance + set_covariance)
    whitener = basis * both.clamp(min=1e-12).rsqrt()[:, None, :]
    share, vectors = torch.linalg.eigh(whitener.mT @ set_covariance @ whitener)
    ratio = torch.nn.functional.pad(share / (1 - share).clamp(min=1e-12), (0, 1), value=1.0)
    directions = torch.nn.functional.normalize((whitener @ vectors)[..., 0], dim=1)
    error = ((directions[:, None] @ set_covariance)[:, 0] * directions).sum(1).clamp(min=1e-16).sqrt()
    return directions, error, (ratio[:, 0] < 0.15) & (ratio[:, 0] < 0.25 * ratio[:, 1]) & (ratio[:, 1] > 1e-6)


def _distinct(directions: Tensor, error: Tensor, visible: Tensor) -> Tensor:
    """Drop variables that are read only through their effects on others.

    Such a variable's estimate is a mix of the others', up to far less than its own error.
    """
    visible = visible.clone()
    while visible.any():
        index = visible.nonzero()[:, 0]
        length = directions[:, index].norm(dim=0)
        unit = directions[:, index] / length
        own_share = 1 / torch.linalg.inv(regularised(unit.T @ unit)).diagonal().abs()
        distinctness = own_share * (length / error[index]).square()
        if distinctness.min() > 0.5 and len(index) <= len(directions):
            break
        visible[index[distinctness.argmin()]] = False
    return visible
