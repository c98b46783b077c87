"""Linear algebra that several parts share. None of it makes the host wait for a GPU, unless it says so."""

from functools import cache

import torch
from torch import Tensor


def affine(rows: Tensor, matrix: Tensor) -> Tensor:
    """The last row of `matrix` is the constant."""
    return torch.addmm(matrix[-1], rows, matrix[:-1])


def reachable(edges: Tensor) -> Tensor:
    """`(..., d, d)` booleans: whether a path of one or more `edges` leads from the row to the column."""
    paths = edges.float()
    for _ in range((edges.shape[-1] - 1).bit_length()):  # each squaring doubles the length of the paths
        paths = (paths @ paths).add_(paths).clamp_(max=1.0)
    return paths.bool()


def eye(size: int, like: Tensor) -> Tensor:
    """An identity matrix made where `like` is: one copied from the host would make a GPU wait."""
    return torch.eye(size, dtype=like.dtype, device=like.device)


@cache
def count_up(size: int, device: torch.device) -> Tensor:
    """0 to `size - 1`. It is shared, so it must only be read."""
    with torch.inference_mode(False):
        return torch.arange(size, device=device)


def indices_by_row(mask: Tensor) -> tuple[Tensor, ...]:
    """For each row of a boolean matrix, the indices of its true entries. The host waits for this."""
    return mask.nonzero()[:, 1].split(mask.sum(1).tolist())


def cholesky(matrix: Tensor) -> Tensor:
    """A factor that starts with NaN where there is none. Raising an error instead would make the host wait."""
    factor, failure = torch.linalg.cholesky_ex(matrix)
    factor[..., 0, 0].masked_fill_(failure.bool(), torch.nan)
    return factor


def totals(terms: Tensor, group: Tensor, groups: int) -> Tensor:
    """Sum `terms` by group."""
    zeros = terms.new_zeros(groups, *terms.shape[1:])
    # `index_add_` is several times faster, but on CUDA its order of addition, and so its last bits, vary.
    return zeros.index_put_((group,), terms, accumulate=True) if terms.is_cuda else zeros.index_add_(0, group, terms)


def causal_order(edges: Tensor) -> Tensor:
    """`(..., d)` variables, each after its causes as far as loops allow: a cause has the fewer ancestors."""
    return (reachable(edges) | eye(edges.shape[-1], edges)).sum(-2).argsort(stable=True)


def log_beta(first: Tensor | float, second: Tensor) -> Tensor:
    first = first + torch.zeros_like(second)
    return first.lgamma() + second.lgamma() - (first + second).lgamma()
