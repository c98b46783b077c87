"""Which variables the data pins down, and a first estimate of each one's direction among the features."""

from dataclasses import dataclass

import torch
from torch import Tensor

from biols.inference.data.statistics import Statistics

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


def unidentified(statistics: Statistics) -> Identification:
    """Where there are no features: no rows yet, or a readout that never varies."""
    rows = statistics.known.rows + statistics.unknown.rows
    reasons = ["not visible in the readout, which never varies" if count else "never set" for count in rows]
    return Identification(rows < 0, rows < 0, reasons, rows.new_zeros(0, len(rows)), torch.zeros_like(rows))


def identify(statistics: Statistics, is_unlearned: Tensor | None = None) -> Identification:
    """For whitened features. Set values label a variable; failing that, it is the direction that setting it stills.

    A trained readout says which variables it has failed to learn, whatever its training rows seem to show.
    """
    k = statistics.free.products.shape[1]
    no_offsets = torch.zeros_like(statistics.value_centre)
    known = statistics.known.scatter(no_offsets)
    has_spread = known[:, k, k] > 1e-20 * statistics.known.rows * statistics.value_centre.square()
    enough_labels = has_spread & (statistics.known.rows >= k + SPARE_ROWS)
    # An experiment's offset is no error of the direction, so experiments are compared only where that is needed.
    within, within_rows = statistics.known.within, statistics.known.within_freedom + 1
    is_within = (within[:, k, k] > known[:, k, k] / 2) & (within_rows >= 2 * k + SPARE_ROWS)
    directions, error, follows_values = _by_regression(
        within.where(is_within[:, None, None], known), within_rows.where(is_within, statistics.known.rows)
    )
    is_trained, may_count = (
        is_unlearned is not None,
        torch.ones_like(has_spread) if is_unlearned is None else ~is_unlearned,
    )
    by_labels = enough_labels & follows_values & may_count
    # A readout that was trained on differing values and cannot read them back has stilled something else.
    may_count = may_count & ~(has_spread & is_trained)

    within_rows = statistics.known.within_freedom + statistics.unknown.within_freedom
    is_within = within_rows >= rows_to_still(k)
    still_rows = within_rows.where(is_within, statistics.known.freedom + statistics.unknown.within_freedom)
    still = within.where(is_within[:, None, None], known)
    enough_still = (still_rows >= rows_to_still(k)) & (statistics.free.rows >= k + SPARE_ROWS)
    rest = (~by_labels & enough_still & may_count).nonzero()[:, 0]
    set_covariance = (still[rest, :k, :k] + statistics.unknown.within[rest]) / still_rows[rest, None, None]
    free_covariance = statistics.free.scatter(no_offsets)[rest] / statistics.free.freedom[rest, None, None]
    stilled, error[rest], stands_out = _by_stillness(set_covariance, free_covariance)
    # Of the two signs, take the one under which leaving the variable alone gives the higher values.
    rise = (statistics.free.mean(no_offsets)[rest] * stilled).sum(1, True)
    directions[rest] = torch.where(rise < 0, -stilled, stilled)
    visible = _distinct(directions.T, error, by_labels.index_put((rest,), stands_out))

    def reason(rows: float, is_visible: bool, is_labelled: bool, varies: bool, is_tested: bool) -> str:
        needed = k + SPARE_ROWS if varies else rows_to_still(k) + 1
        if is_visible:
            if is_labelled:
                return "its set values are read back from the readout"
            return "recovered up to sign and scale: it was not set to a range of known values"
        if rows == 0:
            return "never set"
        if is_tested and is_trained:
            how = (
                "misses its set values in rows that did not train it" if varies else "does not go still when it is set"
            )
            return f"not learned by the readout, which {how}"
        if is_tested:
            unless = "" if varies else ", or only ever set together with another variable"
            return f"not visible in the readout{unless}"
        if rows >= needed and not varies:
            return "set to one value, and left alone in too few rows"
        return f"set in too few rows: {rows:.0f} of the {needed} needed"

    facts = (
        statistics.known.rows + statistics.unknown.rows,
        visible,
        by_labels,
        has_spread,
        enough_labels | enough_still,
    )
    reasons = list(map(reason, *(fact.tolist() for fact in facts)))
    return Identification(visible, visible & by_labels, reasons, directions.T.where(visible, 0.0), error * visible)


def rows_to_still(features: int) -> int:
    return 2 * features + SPARE_ROWS


def regularise_(scatter: Tensor) -> Tensor:
    """Make a scatter of whitened features safe to factor where its rows do not span them, in place."""
    diagonal = scatter.diagonal(dim1=-2, dim2=-1)
    diagonal.add_(diagonal.amax(-1, keepdim=True).add_(1e-17), alpha=1e-13)
    return scatter


def _by_regression(known: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Directions `(d, k)`, residual deviations, and whether the fit is both close and beyond chance."""
    k = known.shape[-1] - 1
    cross, total = known[:, :k, k], known[:, k, k].clamp(min=1e-300)
    directions = torch.linalg.solve(regularise_(known[:, :k, :k].clone()), cross)
    unexplained = (1 - (directions * cross).sum(1) / total).clamp(1e-12, 1)
    freedom = (rows - k - 1).clamp(min=1)
    is_close = 1 - unexplained * (rows - 1) / freedom > LEAST_EXPLAINED
    return (
        directions,
        (unexplained * total / freedom).sqrt(),
        is_close & (chance_of_fit(unexplained, freedom, k) < 1e-3),
    )


def chance_of_fit(unexplained: Tensor, freedom: Tensor, regressors: int) -> Tensor:
    """The F-test's p-value, for a regression that leaves this share of the variance `unexplained`."""
    from scipy.special import betainc  # torch lacks it, and it is slow to import

    return unexplained.new_tensor(betainc(freedom.cpu().numpy() / 2, regressors / 2, unexplained.cpu().numpy()))


def _by_stillness(set_covariance: Tensor, free_covariance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The unit direction whose variance falls most when the variable is set, and whether it alone does.

    That is the least solution of a generalised eigenproblem.
    """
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
        own_share = 1 / torch.linalg.inv(regularise_(unit.T @ unit)).diagonal().abs()
        distinctness = own_share * (length / error[index]).square()
        if distinctness.min() > 0.5 and len(index) <= len(directions):
            break
        visible[index[distinctness.argmin()]] = False
    return visible
