"""What a row's cells say about the factors behind them."""

from torch import Tensor

NUMBERS_AT_ONCE = 2**21


def row_slices(rows: int, loadings: Tensor) -> list[slice]:
    """Few enough rows at a time that their cells and their precisions take little memory."""
    k, size = loadings.shape
    at_once = max(NUMBERS_AT_ONCE // max(size, k * k), 16)
    return [slice(start, start + at_once) for start in range(0, rows, at_once)]


def factor_precisions(cell_precisions: Tensor, loadings: Tensor) -> Tensor:
    """`(n, k, k)`: `loadings @ diag(p) @ loadings.T` for each row `p` of `(n, D)` precisions."""
    k = len(loadings)
    total, width = loadings.new_zeros(len(cell_precisions), k * k), max(NUMBERS_AT_ONCE // k**2, 1)
    for weights, part in zip(cell_precisions.split(width, dim=1), loadings.split(width, dim=1), strict=True):
        total.addmm_(weights, (part[:, None] * part).flatten(0, 1).T)
    return total.unflatten(1, (k, k))
