"""The outer layers of a neural readout, fitted in closed form: from what is seen to a short code, and back."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from biols.dataset import evenly

SAMPLE_ROWS = 1024
NUMBERS_AT_ONCE = 2**22
PATCHES_A_SIDE = 12
MOST_FILTERS = 48


class Compression(torch.nn.Module):
    """`code = flatten(x) @ basis`: principal components of the standardised columns."""

    origin: Tensor
    unit: Tensor
    """Each column's deviation; zero for a constant one."""
    basis: Tensor

    def __init__(self, shape: list[int], codes: int) -> None:
        super().__init__()
        self.shape = shape
        self.register_buffer("origin", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("unit", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("basis", torch.zeros(self._flat_size(), codes, dtype=torch.float32))

    def fit(self, x: Tensor, rows: Tensor) -> None:
        """Directions in which `x` does not vary are dropped, so the code may come out shorter."""
        sample = x[evenly(rows, min(SAMPLE_ROWS, max(128, 8 * NUMBERS_AT_ONCE // x[0].numel())))].double()
        self.origin = sample.median(0).values
        self._fit_layer(sample - self.origin)
        flat = self._flatten(self._standardise(sample))
        basis = principal_directions(flat)[1][:, : self.basis.shape[1]]
        size = (flat @ basis).square().mean(1).median().sqrt().clamp(min=1e-3)
        self.basis, self.unit = basis.contiguous(), self.unit * size

    def compress(self, x: Tensor) -> Tensor:
        size = max(1, NUMBERS_AT_ONCE // 8 // self.origin.numel())
        codes = self.basis.new_empty(len(x), self.basis.shape[1])
        # Small results that outlive each part's large arrays would fragment the heap, so they go straight into place.
        for part, code in zip(x.split(size), codes.split(size), strict=True):
            code.copy_(self._flatten(self._standardise(part)) @ self.basis)
        return codes

    def expand(self, codes: Tensor) -> Tensor:
        return self.origin + self.unit * self._unflatten(codes @ self.basis.T)

    def _standardise(self, x: Tensor) -> Tensor:
        exact = torch.promote_types(x.dtype, torch.float32)  # a large offset may need a table's float64
        return (x.to(exact) - self.origin.to(exact)).mul_((1 / self.unit).where(self.unit > 0, 0.0).to(exact)).float()

    def _flat_size(self) -> int:
        return math.prod(self.shape)

    def _fit_layer(self, centred: Tensor) -> None:
        self.unit = centred.std(0)

    def _flatten(self, standard: Tensor) -> Tensor:
        return standard.flatten(1)

    def _unflatten(self, flat: Tensor) -> Tensor:
        return flat.unflatten(1, self.shape)


class ConvolutionalCompression(Compression):
    """A strided convolution comes first, and its transpose last. Its filters are the patches' principal components."""

    filters: Tensor

    def __init__(self, shape: list[int], codes: int) -> None:
        self.patch = tuple(math.ceil(side / PATCHES_A_SIDE) for side in shape[:2])
        self.grid = [math.ceil(side / patch) for side, patch in zip(shape[:2], self.patch, strict=True)]
        self.channels = min(MOST_FILTERS, shape[2] * math.prod(self.patch))
        super().__init__(shape, codes)
        self.register_buffer("filters", torch.zeros(self.channels, shape[2], *self.patch, dtype=torch.float32))

    def _flat_size(self) -> int:
        return self.channels * math.prod(self.grid)

    def _fit_layer(self, centred: Tensor) -> None:
        self.unit = centred.var(0).mean((0, 1)).sqrt().expand(self.shape).contiguous()
        pictures = self._padded(self._standardise(evenly(centred, 128) + self.origin))
        patches = functional.unfold(pictures, self.patch, stride=self.patch).mT.flatten(0, 1)
        directions = principal_directions(patches)[1][:, : self.channels]
        self.filters.flatten(1)[: directions.shape[1]] = directions.T

    def _flatten(self, standard: Tensor) -> Tensor:
        return functional.conv2d(self._padded(standard), self.filters, stride=self.patch).flatten(1)

    def _unflatten(self, flat: Tensor) -> Tensor:
        maps = flat.unflatten(1, (self.channels, *self.grid))
        pictures = functional.conv_transpose2d(maps, self.filters, stride=self.patch)
        return pictures[:, :, : self.shape[0], : self.shape[1]].permute(0, 2, 3, 1)

    def _padded(self, standard: Tensor) -> Tensor:
        below, right = (-side % patch for side, patch in zip(self.shape[:2], self.patch, strict=True))
        return functional.pad(standard.permute(0, 3, 1, 2), (0, right, 0, below))


def principal_directions(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Mean squares that are not rounding error, largest first, and their directions, signed by the rows' skew."""
    is_wide = rows.shape[1] > len(rows)
    tall = (rows.T if is_wide else rows).double()
    squares, vectors = torch.linalg.eigh(tall.T @ tall)
    real = squares > 1e-11 * squares[-1]
    squares, vectors = squares[real].flip(0), vectors[:, real].flip(1)
    directions = (tall @ vectors / squares.sqrt() if is_wide else vectors).to(rows)
    skew = (rows @ directions).pow(3).sum(0)
    return squares / len(rows), torch.where(skew < 0, -directions, directions)
