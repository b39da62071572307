"""Inputs that are mostly zeros, so that a first layer costs only their non-zero entries."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor

from vastlib.backends.cpu.vectors import VECTOR_SIZE, add_scaled_vector, create_zero_vector, load_vector, store_vector
from vastlib.compilation import compile_kernel

NO_INDEX = np.empty(0, np.int64)


@dataclass(eq=False)
class SparseRows:
    """A constant matrix, whose row r has the values `values[start:end]` in `columns[start:end]`.

    All seeds of a batch share it, unless `spans` has a leading seed axis.
    """

    spans: np.ndarray  # (rows, 2), int32: the start and the end of each row's entries
    columns: np.ndarray  # int32
    values: np.ndarray  # float32
    width: int
    bias_index: np.ndarray = field(default_factory=lambda: NO_INDEX)  # each row's row of a first layer's bias
    # Pairs of a layer's weight and its outputs for these rows, known from the rollout. The first use consumes them.
    known_outputs: list[tuple[Tensor, np.ndarray]] = field(default_factory=list)

    @classmethod
    def from_indices(cls, columns: np.ndarray, width: int) -> Self:
        """Row r has a 1 in each of `columns[..., r, :]`, so that a product with it sums the indexed rows."""
        starts = np.arange(0, columns.size, columns.shape[-1], dtype=np.int32).reshape(*columns.shape[:-1], 1)
        spans = starts + np.array([0, columns.shape[-1]], np.int32)
        return cls(spans, columns.astype(np.int32).ravel(), np.ones(columns.size, np.float32), width)

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.spans.shape[:-1], self.width

    def index_select(self, axis: int, rows: np.ndarray | Tensor) -> "SparseRows":
        """Return the given `rows`, which share their entries with this matrix."""
        return SparseRows(self.spans.take(np.asarray(rows), axis), self.columns, self.values, self.width)

    def narrow(self, axis: int, start: int, length: int) -> Tensor:
        """Return `length` columns from column `start` as a dense tensor. `axis` must be the last."""
        return torch.from_numpy(_densify_columns(self.spans, self.columns, self.values, start % self.width, length))

    def to_dense(self) -> Tensor:
        return self.narrow(-1, 0, self.width)


@compile_kernel()
def _densify_columns(spans: np.ndarray, columns: np.ndarray, values: np.ndarray, start: int, length: int) -> np.ndarray:
    dense = np.zeros((len(spans), length), np.float32)
    for row in range(len(spans)):
        for entry in range(spans[row, 0], spans[row, 1]):
            if start <= columns[entry] < start + length:
                dense[row, columns[entry] - start] = values[entry]
    return dense


@compile_kernel()
def compress_rows(dense: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the spans, columns and values of the non-zero entries of `dense`."""
    spans, entry_count = np.empty((len(dense), 2), np.int32), np.uint64(0)
    columns, values = np.empty(dense.size, np.int32), np.empty(dense.size, np.float32)
    for row in range(len(dense)):
        spans[row, 0] = entry_count
        for column in range(dense.shape[1]):  # always write, and advance on non-zeros: no branch to mispredict
            columns[entry_count], values[entry_count] = column, dense[row, column]
            entry_count += np.uint64(dense[row, column] != 0)
        spans[row, 1] = entry_count
    return spans, columns, values


# In both products the indices are unsigned, which spares numba's check for negative indices.
@compile_kernel(fastmath={"contract"})
def multiply_sparse(
    spans: np.ndarray, columns: np.ndarray, values: np.ndarray, weight: np.ndarray, out: np.ndarray
) -> None:
    """Write the product of the sparse rows and `weight` to `out`."""
    width = weight.shape[1]
    vector_width = width - width % VECTOR_SIZE
    for row in range(len(spans)):
        start, end = np.uint64(spans[row, 0]), np.uint64(spans[row, 1])
        for first in range(0, vector_width, VECTOR_SIZE):
            total = create_zero_vector()
            for entry in range(start, end):
                total = add_scaled_vector(total, values[entry], load_vector(weight, columns[entry] * width + first))
            store_vector(out, row * width + first, total)
        if vector_width < width:
            remainder = out[row, vector_width:]
            remainder[:] = 0
            for entry in range(start, end):
                for column in range(len(remainder)):
                    remainder[column] += values[entry] * weight[np.uint64(columns[entry]), vector_width + column]


@compile_kernel(fastmath={"contract"})
def add_transposed_sparse_product(
    spans: np.ndarray, columns: np.ndarray, values: np.ndarray, gradient: np.ndarray, total: np.ndarray
) -> None:
    """Add the product of the transposed sparse rows and `gradient` to `total`."""
    width = gradient.shape[1]
    vector_width = width - width % VECTOR_SIZE
    for row in range(len(spans)):
        start, end = np.uint64(spans[row, 0]), np.uint64(spans[row, 1])
        for first in range(0, vector_width, VECTOR_SIZE):
            vector = load_vector(gradient, row * width + first)
            for entry in range(start, end):
                offset = columns[entry] * width + first
                store_vector(total, offset, add_scaled_vector(load_vector(total, offset), values[entry], vector))
        if vector_width < width:
            remainder = gradient[row, vector_width:]
            for entry in range(start, end):
                for column in range(len(remainder)):
                    total[np.uint64(columns[entry]), vector_width + column] += values[entry] * remainder[column]
