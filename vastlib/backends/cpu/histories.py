"""Histories in which equal rows are stored, and so evaluated, once."""

import numpy as np
import torch
from torch import Tensor

from vastlib.backends.cpu.buffers import BufferPool
from vastlib.backends.cpu.layers import apply_fused_layers
from vastlib.backends.cpu.sparse import SparseRows
from vastlib.compilation import compile_kernel
from vastlib.method.histories import Histories, take_steps
from vastlib.method.kernels import Layer


class DistinctHistories(Histories):
    """Sparse distinct `rows` (rows, features), and each agent-step's `row_index` (..., steps, agents) among them."""

    def __init__(self, rows: SparseRows, row_index: Tensor) -> None:
        super().__init__(rows, tuple(row_index.shape))
        self.row_index = row_index

    def to_dense(self) -> Tensor:
        return self.rows.to_dense()[self.row_index]

    def expand_outputs(self, outputs: Tensor) -> Tensor:
        return outputs.gather(-1, self.row_index.flatten(-2)).view(self.shape)

    def select_choices(self, outputs: Tensor, choices: Tensor) -> Tensor:
        index = choices.add(self.row_index, alpha=outputs.shape[-1])
        return outputs.flatten(-2).gather(-1, index.flatten(-2)).view(self.shape)

    def sample_choices(self, probabilities: Tensor, uniforms: Tensor) -> Tensor:
        arrays = (tensor.numpy(force=True) for tensor in (probabilities, self.row_index, uniforms))
        by_seed = zip(*(array.reshape(-1, *array.shape[-2:]) for array in arrays))
        return torch.from_numpy(np.array([sample_rows(*seed_arrays) for seed_arrays in by_seed]).reshape(self.shape))

    def sum_agents(self, outputs: Tensor) -> Tensor:
        counts = SparseRows.from_indices(self.row_index.numpy(), outputs.shape[-2])
        no_bias = torch.zeros_like(outputs[..., 0, :])
        return apply_fused_layers(counts, [Layer(outputs, no_bias, has_elu=False)], BufferPool())

    def average_outputs(self, outputs: Tensor, weights: Tensor) -> Tensor:
        row_weights = weights.new_zeros(outputs.shape[:-1])
        row_weights.scatter_add_(-1, self.row_index.flatten(-2), weights.flatten(-2))
        return (row_weights.unsqueeze(-1) * outputs).sum(-2, keepdim=True)

    def pair_with_steps(self, step_bias: Tensor) -> tuple[Histories, Tensor]:
        if step_bias.shape[-2] == 1:
            return self, step_bias
        pair_rows, pair_steps, pair_index = _find_distinct_pairs(self.row_index.numpy(), self.rows.shape[0])
        rows = self.rows.index_select(0, pair_rows)
        rows.bias_index = pair_steps
        return DistinctHistories(rows, torch.from_numpy(pair_index)), step_bias

    def take_steps(self, steps: Tensor) -> Histories:
        row_index, is_used = take_steps(self.row_index, steps).numpy(), np.zeros(self.rows.shape[0], bool)
        is_used[row_index] = True
        rows = self.rows.index_select(0, np.flatnonzero(is_used))
        return DistinctHistories(rows, torch.from_numpy((np.cumsum(is_used) - 1)[row_index]))


@compile_kernel()
def _find_distinct_pairs(row_index: np.ndarray, row_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row and the step of each distinct (row, step) pair, and each agent-step's index among the pairs."""
    pair_rows, pair_steps = np.empty(row_index.size, np.int64), np.empty(row_index.size, np.int64)
    pair_index, latest_pair, pair_count = np.empty_like(row_index), np.full(row_count, -1), 0
    for step in range(len(row_index)):
        for agent in range(row_index.shape[1]):
            row = row_index[step, agent]
            if latest_pair[row] < 0 or pair_steps[latest_pair[row]] != step:
                pair_rows[pair_count], pair_steps[pair_count], latest_pair[row] = row, step, pair_count
                pair_count += 1
            pair_index[step, agent] = latest_pair[row]
    return pair_rows[:pair_count], pair_steps[:pair_count], pair_index


@compile_kernel()
def sample_rows(probabilities: np.ndarray, row_index: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Draw from `probabilities[row]` for each row in `row_index` (steps, agents), by inverting it at `uniforms`."""
    choices = np.empty(row_index.shape, np.int64)
    cumulative, summed_row = np.empty(probabilities.shape[1], np.float32), -1
    for first_step in range(0, len(row_index), 16):  # a few steps at a time, whose rows stay in the cache
        for agent in range(row_index.shape[1]):  # an agent's row often repeats, and is then summed once
            for step in range(first_step, min(first_step + 16, len(row_index))):
                if row_index[step, agent] != summed_row:
                    summed_row, total = row_index[step, agent], np.float32(0)
                    for choice in range(len(cumulative)):
                        total += probabilities[np.uint64(summed_row), choice]
                        cumulative[choice] = total
                threshold, passed_count = uniforms[step, agent] * cumulative[-1], np.int32(0)
                for choice in range(len(cumulative) - 1):
                    passed_count += np.int32(cumulative[choice] <= threshold)
                choices[step, agent] = passed_count
    return choices
