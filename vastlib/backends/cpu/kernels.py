"""The method's operations in numba, for float32 tensors on the CPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vastlib.backends.cpu.activations import backpropagate_softmax, write_softmax
from vastlib.backends.cpu.buffers import BufferPool
from vastlib.backends.cpu.kmeans import ClusteringKernels
from vastlib.backends.cpu.layers import OuterGradients, apply_fused_layers
from vastlib.compilation import compile_kernel
from vastlib.method.kernels import Layer, Rows


class CpuKernels(ClusteringKernels):
    """Kernels that accept `SparseRows`. A seed's results do not depend on the other seeds of its batch.

    Args:
        outer_gradients: Receives the gradients that are outer products, in which case autograd returns none for them.
    """

    def __init__(self, outer_gradients: OuterGradients | None = None) -> None:
        self.outer_gradients, self.pool = outer_gradients, BufferPool()

    def apply_layers(self, inputs: Rows, layers: Sequence[Layer]) -> Tensor:
        return apply_fused_layers(inputs, layers, self.pool, self.outer_gradients)

    def apply_softmax(self, logits: Tensor) -> Tensor:
        return _Softmax.apply(logits) if logits.requires_grad else _compute_softmax(logits)

    def multiply_absolute(self, inputs: Tensor, weights: Tensor) -> Tensor:
        return _AbsoluteProduct.apply(inputs, weights, self.pool)

    def solve_recurrence(self, offsets: Tensor, factors: Tensor) -> Tensor:
        solution = _solve_recurrence(_convert_to_array(offsets, 3), _convert_to_array(factors, 3))
        return torch.from_numpy(solution.reshape(offsets.shape))


def _convert_to_array(tensor: Tensor, axis_count: int) -> np.ndarray:
    """Return a contiguous array with the leading axes merged, so that `axis_count` axes remain."""
    return tensor.contiguous().numpy().reshape(-1, *tensor.shape[1 - axis_count :])


def _compute_softmax(logits: Tensor) -> Tensor:
    rows = _convert_to_array(logits, 2)
    write_softmax(rows, probabilities := np.empty_like(rows))
    return torch.from_numpy(probabilities.reshape(logits.shape))


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor) -> Tensor:
        ctx.save_for_backward(probabilities := _compute_softmax(logits))
        return probabilities

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        result = backpropagate_softmax(_convert_to_array(gradient, 2), _convert_to_array(ctx.saved_tensors[0], 2))
        return torch.from_numpy(result.reshape(gradient.shape))


class _AbsoluteProduct(torch.autograd.Function):
    """One pass over the weights in each direction, since they are the largest array of a QMIX epoch."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weights: Tensor, pool: BufferPool) -> Tensor:
        ctx.arrays = _convert_to_array(inputs, 3), _convert_to_array(weights, 3)
        ctx.shapes, ctx.pool = (inputs.shape, weights.shape), pool
        return torch.from_numpy(_multiply_absolute(*ctx.arrays).reshape(*inputs.shape[:-1], -1))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        gradients = [ctx.pool.allocate_array(*array.shape) for array in ctx.arrays]
        _backpropagate_absolute_product(*ctx.arrays, _convert_to_array(gradient, 3), *gradients)
        return *(torch.from_numpy(array.reshape(shape)) for array, shape in zip(gradients, ctx.shapes)), None


@compile_kernel(fastmath={"contract"})
def _multiply_absolute(inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    out = np.zeros((*inputs.shape[:2], weights.shape[2]), np.float32)
    for matrix in range(len(inputs)):
        for feature in range(inputs.shape[2]):
            for row in range(inputs.shape[1]):
                value = inputs[matrix, row, feature]
                for column in range(out.shape[2]):
                    out[matrix, row, column] += value * abs(weights[matrix, feature, column])
    return out


@compile_kernel(fastmath={"contract", "reassoc"})
def _backpropagate_absolute_product(
    inputs: np.ndarray,
    weights: np.ndarray,
    gradient: np.ndarray,
    input_gradient: np.ndarray,
    weight_gradient: np.ndarray,
) -> None:
    zero = np.float32(0)
    for matrix in range(len(inputs)):
        for feature in range(inputs.shape[2]):
            for row in range(inputs.shape[1]):
                value, total = inputs[matrix, row, feature], zero
                for column in range(weights.shape[2]):
                    weight = weights[matrix, feature, column]
                    signed = gradient[matrix, row, column] * (np.float32(weight > 0) - np.float32(weight < 0))
                    total += signed * weight
                    previous = weight_gradient[matrix, feature, column] if row else zero
                    weight_gradient[matrix, feature, column] = previous + signed * value
                input_gradient[matrix, row, feature] = total


@compile_kernel()
def _solve_recurrence(offsets: np.ndarray, factors: np.ndarray) -> np.ndarray:
    solution = offsets.copy()
    for seed in range(len(offsets)):
        for step in range(offsets.shape[1] - 2, -1, -1):
            for column in range(offsets.shape[2]):
                solution[seed, step, column] += factors[seed, step, 0] * solution[seed, step + 1, column]
    return solution
