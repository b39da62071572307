"""A growing hash table of distinct sparse rows."""

import numpy as np

from vastlib.backends.cpu.sparse import SparseRows
from vastlib.backends.cpu.vectors import VECTOR_SIZE, find_lowest_bit, find_nonzeros, load_vector
from vastlib.compilation import compile_kernel

ZERO_ROW = 0  # the index of a row of zeros, for the agents that do not act
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15


class UniqueRowIndex:
    """Gives equal rows one index, so that the networks evaluate them once. Its memory follows the rows added."""

    def __init__(self, width: int) -> None:
        self.width, self.row_count = width, 1
        self.spans, self.hashes = np.zeros((1, 2), np.int32), np.zeros(1, np.uint64)
        self.columns, self.values = np.empty(0, np.int32), np.empty(0, np.float32)
        self.slots = np.zeros(1, np.int32)  # open addressing; a slot holds a row index, or 0 if it is free
        self.entry_count = 0

    def clear(self) -> None:
        self.row_count, self.entry_count = 1, 0
        self.slots[:] = 0

    def add_rows(self, dense: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return the index of each row of `dense` (..., width), adding new rows. It is `ZERO_ROW` outside of `mask`."""
        if self.row_count + mask.size > len(self.spans):
            capacity = 2 * (self.row_count + mask.size)
            self.spans, self.hashes = np.resize(self.spans, (capacity, 2)), np.resize(self.hashes, capacity)
            self.slots = _build_slots(self.hashes[: self.row_count], 1 << (2 * capacity).bit_length())
        if (required_size := self.entry_count + dense.size) > len(self.values):
            if required_size >= 2**31:
                raise MemoryError("A batch has over 2³¹ non-zero inputs. Decrease episodes or history.")
            self.columns = np.resize(self.columns, 2 * required_size)
            self.values = np.resize(self.values, 2 * required_size)
        row_index, dense = np.empty(mask.shape, np.int64), np.ascontiguousarray(dense, np.float32)
        arrays = self.spans, self.hashes, self.columns, self.values, self.slots
        self.row_count, self.entry_count = _add_rows(
            dense.reshape(-1, self.width), mask.ravel(), row_index.ravel(), *arrays, self.row_count
        )
        return row_index

    def get_rows(self, first_row: int = 0) -> SparseRows:
        """Return the rows from `first_row` on, as a view that `clear` invalidates."""
        return SparseRows(self.spans[first_row : self.row_count], self.columns, self.values, self.width)


@compile_kernel(inline="always")
def _get_first_slot(row_hash: int, slots: np.ndarray) -> np.int64:
    return np.int64(row_hash * np.uint64(_HASH_MULTIPLIER) >> np.uint64(33)) & (len(slots) - 1)


@compile_kernel()
def _build_slots(hashes: np.ndarray, slot_count: int) -> np.ndarray:
    slots = np.zeros(slot_count, np.int32)
    for row in range(ZERO_ROW + 1, len(hashes)):
        slot = _get_first_slot(hashes[row], slots)
        while slots[slot]:
            slot = (slot + 1) & (slot_count - 1)
        slots[slot] = row
    return slots


@compile_kernel(inline="always")
def _find_nonzero_columns(dense: np.ndarray, row: int, first_column: int) -> np.uint64:
    """Return one bit for each of up to `VECTOR_SIZE` columns from `first_column`, set where `row` is non-zero."""
    offset, column_count = row * dense.shape[1] + first_column, min(dense.shape[1] - first_column, VECTOR_SIZE)
    if offset + VECTOR_SIZE <= dense.size:  # the vector may reach into the next row, but not past the array
        return find_nonzeros(load_vector(dense, offset)) & (~np.uint64(0) >> np.uint64(VECTOR_SIZE - column_count))
    nonzeros = np.uint64(0)
    for index in range(column_count):
        nonzeros |= np.uint64(dense[row, first_column + index] != 0) << np.uint64(index)
    return nonzeros


@compile_kernel()
def _add_rows(
    dense: np.ndarray,
    mask: np.ndarray,
    row_index: np.ndarray,
    spans: np.ndarray,
    hashes: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    slots: np.ndarray,
    row_count: int,
) -> tuple[int, int]:
    """Fill `row_index`, and return the new numbers of rows and of entries."""
    bits, dense_bits = values.view(np.uint32), dense.view(np.uint32)
    for row in range(len(dense)):
        row_index[row] = ZERO_ROW
        if not mask[row]:
            continue
        start = end = np.uint64(spans[row_count - 1, 1])  # unsigned: no check for negative indices
        row_hash = np.uint64(0)
        for first_column in range(0, dense.shape[1], VECTOR_SIZE):
            nonzeros = _find_nonzero_columns(dense, row, first_column)
            while nonzeros:
                column = np.uint64(first_column) + find_lowest_bit(nonzeros)
                nonzeros &= nonzeros - np.uint64(1)
                value_bits = dense_bits[row, column]
                columns[end], bits[end] = column, value_bits
                end += np.uint64(1)
                mixed = (np.uint64(value_bits) << np.uint64(24) | column) * np.uint64(_HASH_MULTIPLIER)
                row_hash += mixed ^ (mixed >> np.uint64(32))
        slot = _get_first_slot(row_hash, slots)
        while slots[slot]:
            other = slots[slot]
            other_start = np.uint64(spans[other, 0])
            if hashes[other] == row_hash and np.uint64(spans[other, 1]) - other_start == end - start:
                differs = False
                for offset in range(end - start):
                    new, old = start + np.uint64(offset), other_start + np.uint64(offset)
                    differs |= (columns[new] != columns[old]) | (bits[new] != bits[old])
                if not differs:
                    break
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot]:
            slots[slot], spans[row_count, 0], spans[row_count, 1], hashes[row_count] = row_count, start, end, row_hash
            row_count += 1
        row_index[row] = slots[slot]
    return row_count, spans[row_count - 1, 1]
