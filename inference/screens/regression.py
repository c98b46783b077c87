"""The readout's columns regressed on what was done. Rows are taken a few at a time, and sparse ones stay sparse.

Counts are quasi-Poisson, with each row's depth as its exposure. Other numbers are the same with a depth of one.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from biols.dataset import Dataset, evenly
from biols.sparse import SparseRows

NUMBERS_AT_ONCE, SAMPLE_NUMBERS, COMPONENT_NUMBERS = 2**22, 2**27, 2**23
FEWEST_COUNTED = 5
"""With fewer columns, their total is no measure of depth."""
PRIOR_ROWS = 4
"""What the pooled noise counts for in a variable's own."""
MOST_COMPONENTS = 8


class Estimates(NamedTuple):
    """The intercept comes first, and then the design's `p` terms. Covariates are at their means."""

    coefficients: np.ndarray
    """`(1 + p, D)`, at the mean depth."""
    covariance: np.ndarray
    """`(1 + p, 1 + p)`, in units of a column's noise variance."""


class Measurements:
    def __init__(self, data: Dataset, *, are_counts: bool | None = None) -> None:
        self.x: Any = data.x
        self._filling = None
        if data.has_gaps:
            measured = np.ma.masked_invalid(data.x)
            self._filling = measured.mean(0).filled(0), measured.min(0).filled(0), measured.max(0).filled(0)
        self.are_counts = _are_counts(data) if are_counts is None else are_counts
        self.depth = np.ones(len(data))
        if self.are_counts:
            self.depth = np.concatenate([np.ravel(part.sum(1)) for _, part in self._parts()])
        self.mean_depth = float(self.depth.mean())
        self.depth /= self.mean_depth
        self.mean = sum(np.ravel(part.sum(0)) for _, part in self._parts()) / len(data)
        covariates = data.covariate_design().astype(np.float64)
        self.covariates = covariates - self.depth @ covariates / len(data)
        self.weights, self.noise = np.ones(len(data)), np.ones(self.x.shape[1])
        """Each row's precision, and each column's deviation in a row of weight one and mean depth."""

    def regress(self, design: Any, columns: np.ndarray | None = None) -> Estimates:
        coefficients, covariance, _ = self._solve(design, columns)
        terms = 1 + design.shape[1]
        return Estimates(coefficients[:terms], covariance[:terms, :terms])

    def learn_noise(self, design: Any, targets: Any) -> None:
        """Rows that a perturbation scatters count for less. `targets` is `(n, d)` and sparse."""
        rows = self.sample(SAMPLE_NUMBERS)
        parts = [(np.square(each).sum(0), left.sum()) for _, each, left in self.residuals(design, rows)]
        squares, freedom = map(sum, zip(*parts, strict=True))
        self.noise = np.sqrt(squares / max(freedom, 1e-9)).astype(np.float64)
        parts = [(np.square(each * self.unit).sum(1), left) for _, each, left in self.residuals(design, rows)]
        energy, left = map(np.concatenate, zip(*parts, strict=True))
        energy /= max(np.count_nonzero(self.unit), 1)
        scatter = (energy @ targets[rows] + PRIOR_ROWS) / (left @ targets[rows] + PRIOR_ROWS)
        is_control = np.ravel(targets[rows].sum(1)) == 0
        usual = (energy[is_control].sum() + PRIOR_ROWS) / (left[is_control].sum() + PRIOR_ROWS)
        # The noise is that of the controls, since every change is measured against them.
        self.scatter = scatter / usual
        self.noise = self.noise * usual**0.5
        widest = (targets * np.maximum(self.scatter, 1)).max(1).toarray().ravel()
        self.weights = 1 / np.maximum(widest, 1)

    @property
    def unit(self) -> np.ndarray:
        """One over the noise; zero for a column that has none."""
        is_noisy = self.noise > 1e-6 * np.abs(self.mean)
        return np.divide(1, self.noise, out=np.zeros_like(self.noise), where=is_noisy)

    def components(self, design: Any) -> np.ndarray:
        """`(q, D)`: the loadings of what moves several standardised columns together from row to row."""
        rows = self.sample(COMPONENT_NUMBERS)
        scale = np.sqrt(self.weights / np.maximum(self.depth, 1e-9))
        white = np.vstack([each * scale[part, None] for part, each, _ in self.residuals(design, rows)]) * self.unit
        (n, width), basis = white.shape, np.random.default_rng(0).standard_normal((white.shape[1], 2 * MOST_COMPONENTS))
        for _ in range(3):
            basis = np.linalg.qr(white.T @ (white @ basis)).Q
        _, lengths, turn = np.linalg.svd(white @ basis, full_matrices=False)
        excess = (lengths**2 / n - (1 + (width / n) ** 0.5) ** 2)[: min(MOST_COMPONENTS, width // 4)]
        return (np.sqrt(excess.clip(0))[:, None] * (turn @ basis.T)[: len(excess)])[excess > 0]

    def sample(self, numbers: int) -> np.ndarray:
        return evenly(np.arange(len(self.x)), max(numbers // self.x.shape[1], 256))

    def residuals(self, design: Any, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For some of the `rows` at a time: their numbers, their residuals, and the noise variance left in each."""
        coefficients, covariance, whole = self._solve(design, None)
        coefficients = coefficients.astype(np.float32) if self.are_counts else coefficients
        for part in np.array_split(rows, max(1, len(rows) * self.x.shape[1] // NUMBERS_AT_ONCE)):
            own, depth = whole[part], self.depth[part]
            fitted = (own * depth[:, None]).astype(coefficients.dtype) @ coefficients
            leverage = np.ravel(own.multiply(own @ covariance).sum(1)) * depth * self.weights[part]
            yield part, self.dense(part, coefficients.dtype) - fitted, depth * (1 - leverage).clip(0)

    def dense(self, rows: Any, dtype: Any = np.float64) -> np.ndarray:
        """A missing cell takes its column's mean, and one beyond a detection limit the nearest number measured."""
        x = np.asarray(self.x[rows], dtype)
        if self._filling is None:
            return x
        mean, low, high = self._filling
        return np.where(np.isnan(x), mean, x.clip(low, high))

    def _solve(self, design: Any, columns: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, Any]:
        whole = sparse.hstack([np.ones((len(self.x), 1)), design, self.covariates], format="csr")
        whole = sparse.csr_array(whole)
        weighted = sparse.csr_array(whole * self.weights[:, None])
        information = (weighted.T @ (whole * self.depth[:, None])).toarray()
        # A term that the rows do not separate from the others is left to its prior.
        covariance = np.linalg.inv(information + np.diag(np.r_[0, np.full(len(information) - 1, 1e-4)]))
        totals = np.zeros((len(information), self.x.shape[1] if columns is None else len(columns)))
        for rows, part in self._parts():
            product = weighted[rows].T @ (part if columns is None else part[:, columns])
            totals += product.toarray() if sparse.issparse(product) else product
        return covariance @ totals, covariance, whole

    def _parts(self) -> Iterator[tuple[slice, Any]]:
        size = max(1, NUMBERS_AT_ONCE // self.x.shape[1]) * (8 if isinstance(self.x, SparseRows) else 1)
        for rows in (slice(first, first + size) for first in range(0, len(self.x), size)):
            yield rows, self.x[rows].tocsr().astype(np.float64) if isinstance(self.x, SparseRows) else self.dense(rows)


def _are_counts(data: Dataset) -> bool:
    """Whole numbers from zero, of which some are zero. An instrument's integer readings seldom are."""
    x: Any = data.x
    if x.shape[1] < FEWEST_COUNTED or data.has_gaps or x.min() != 0 or not x.max() > 1:
        return False
    cells = evenly(x.data if isinstance(x, SparseRows) else x.ravel(), 2**20)
    return bool((cells == np.round(cells)).all())
