"""The policy's probabilities for a growing table of rows, without calls to torch."""

import numpy as np
import torch
from torch import Tensor

from vastlib.backends.cpu.activations import write_softmax
from vastlib.backends.cpu.buffers import BufferPool
from vastlib.backends.cpu.layers import convert_inputs, convert_layers, run_forward_pass
from vastlib.backends.cpu.sparse import SparseRows
from vastlib.backends.cpu.unique_rows import UniqueRowIndex
from vastlib.method.networks import Policy


class PolicyEvaluator:
    """Evaluates the rows that each step of a rollout adds, and keeps all layers' outputs for the update to reuse."""

    def __init__(self, policy: Policy) -> None:
        self.layers, self.pool = policy.get_layers(), BufferPool()
        with torch.no_grad():
            self.arrays = convert_layers(self.layers)
        self.outputs = self._allocate_outputs(0)
        self.columns: np.ndarray | None = None
        self.spans: np.ndarray | None = None

    def write_probabilities(self, index: UniqueRowIndex, first_row: int, probabilities: np.ndarray) -> None:
        """Evaluate one seed's rows from `first_row` on, into the same rows of `probabilities` (capacity, actions)."""
        if index.row_count > self.outputs[0].shape[1]:
            old_outputs, self.outputs = self.outputs, self._allocate_outputs(len(probabilities))
            for new, old in zip(self.outputs, old_outputs):
                new[:, :first_row] = old[:, :first_row]
        if self.columns is not index.columns or self.spans is not index.spans:  # the index has grown
            self.columns, self.spans = index.columns, index.spans
            self.arguments = *convert_inputs(SparseRows(index.spans, index.columns, index.values, 0), 1), *self.arrays
        run_forward_pass(*self.arguments, self.outputs, first_row, index.row_count)
        write_softmax(self.outputs[-1][0, first_row : index.row_count], probabilities[first_row : index.row_count])

    def compute_logits(self, rows: SparseRows) -> Tensor:
        """Evaluate all `rows` for all seeds, attach the outputs, and return the logits (..., rows, actions)."""
        self.outputs = self._allocate_outputs(len(rows.spans))
        run_forward_pass(*convert_inputs(rows, 1), *self.arrays, self.outputs, 0, len(rows.spans))
        self.attach_outputs(rows)
        return torch.from_numpy(self.outputs[-1].reshape(*self.layers[0].weight.shape[:-2], len(rows.spans), -1))

    def attach_outputs(self, rows: SparseRows) -> None:
        """Let the next application of the policy to `rows` reuse the outputs computed here."""
        row_count = len(rows.spans)
        rows.known_outputs = [(layer.weight, out[:, :row_count]) for layer, out in zip(self.layers, self.outputs)]

    def _allocate_outputs(self, row_count: int) -> tuple[np.ndarray, ...]:
        return tuple(
            self.pool.allocate_array(len(weight), row_count, weight.shape[2]) for weight in self.arrays.weights
        )
