"""A readout that is mostly zeros, such as a screen's counts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from biols.errors import InputError

KEYS = ("x_data", "x_indices", "x_indptr", "x_width")
"""The arrays that stand for `x` in an `.npz` file."""


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Compressed rows that answer as an `(n, D)` array does. Unlike scipy's, a slice of them is a view.

    Picking rows or columns keeps them sparse. `numpy.asarray` and `astype` make them dense.
    """

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    width: int
    ndim = 2

    @classmethod
    def of(cls, matrix: Any) -> "SparseRows":
        """From any scipy sparse array or matrix."""
        rows = matrix.tocsr()
        return cls(rows.data, rows.indices, rows.indptr, int(rows.shape[1]))

    @classmethod
    def unpacked(cls, arrays: Mapping[str, np.ndarray]) -> "SparseRows":
        data, indices, indptr, width = (arrays[key] for key in KEYS)
        is_whole = indptr.ndim == 1 and len(indptr) and indptr[0] == 0 and data.shape == indices.shape == (indptr[-1],)
        if not is_whole or (np.diff(indptr) < 0).any():
            raise InputError("The sparse x is damaged: its arrays do not fit together.")
        return cls(data, indices, indptr, int(width))

    def packed(self) -> dict[str, np.ndarray]:
        return dict(zip(KEYS, (self.data, self.indices, self.indptr, np.array(self.width)), strict=True))

    def tocsr(self) -> Any:
        from scipy.sparse import csr_array  # slow to import

        return csr_array((self.data, self.indices, self.indptr), shape=self.shape)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def size(self) -> int:
        return len(self) * self.width

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    def min(self) -> Any:
        return self.data.min(initial=0)

    def max(self) -> Any:
        return self.data.max(initial=0)

    def copy(self) -> "SparseRows":
        return SparseRows(self.data.copy(), self.indices.copy(), self.indptr.copy(), self.width)

    def reshape(self, *shape: int) -> "SparseRows":
        """Rows are flat already."""
        return self

    def take(self, columns: Sequence[int], axis: int) -> "SparseRows":
        return self[:, columns]

    def astype(self, dtype: Any) -> np.ndarray:
        return np.asarray(self, dtype)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __iter__(self) -> Iterator[np.ndarray]:
        for first in range(0, len(self), 256):
            yield from np.asarray(self[first : first + 256])

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            rows, columns = index
            return SparseRows.of(self[rows].tocsr()[:, columns])
        if isinstance(index, int | np.integer):
            return np.asarray(self[[index]])[0]
        if isinstance(index, slice) and index.step in (None, 1):
            first, end, _ = index.indices(len(self))
            indptr = self.indptr[first : max(first, end) + 1]
            held = slice(indptr[0], indptr[-1])
            return SparseRows(self.data[held], self.indices[held], indptr - indptr[0], self.width)
        return SparseRows.of(self.tocsr()[index])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.tocsr().toarray().astype(dtype or self.dtype, copy=False)


def joined(parts: Sequence[Any], join_dense: Callable[[list[np.ndarray]], np.ndarray]) -> Any:
    """The rows of several readouts, sparse if any is."""
    if not any(isinstance(part, SparseRows) for part in parts):
        return join_dense(list(parts))
    from scipy.sparse import csr_array

    rows = [part if isinstance(part, SparseRows) else SparseRows.of(csr_array(part)) for part in parts]
    lengths = np.concatenate([[0], *(np.diff(part.indptr) for part in rows)])
    data, indices = (np.concatenate([getattr(part, name) for part in rows]) for name in ("data", "indices"))
    return SparseRows(data, indices, lengths.cumsum().astype(np.int32), rows[0].width)
