"""Clipping and Adam's step in two passes over the gradients."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from vastlib.backends.cpu.layers import OuterGradients
from vastlib.backends.optimizer import BETAS, EPSILON, Adam
from vastlib.compilation import compile_kernel


class CpuAdam(Adam):
    """The steps of `Adam` with a fraction of its call overhead. It also applies gradients kept as outer products."""

    def __init__(self, *arguments: Any, outer_gradients: OuterGradients) -> None:
        super().__init__(*arguments)
        self.outer_gradients, self.seed_count = outer_gradients, math.prod(self.seed_shape)
        self.ones = np.ones((self.seed_count, 1), np.float32)
        self.step_count = self.step_counts[0].numpy()
        self.arrays = [
            [tensor.detach().numpy().reshape(self.seed_count, -1) for tensor in tensors]
            for tensors in zip(self.parameters, self.means, self.squares)
        ]

    def apply_gradients(self, gradients: Sequence[Tensor | None], rate_scale: Tensor | None) -> None:
        factors = [self._get_factors(*pair) for pair in zip(self.parameters, gradients)]
        scales = np.ones(self.seed_count, np.float32)
        if self.max_norm < math.inf:
            squared_norms = np.zeros(self.seed_count)
            for left, right in factors:
                _add_squared_norms(left, right, squared_norms)
            scales = self.compute_clip_scales(np.sqrt(squared_norms)).astype(np.float32)
        self.step_count += 1
        rate = self.learning_rate * (1 if rate_scale is None else rate_scale.flatten()[0].item())
        corrections = [1 - beta ** float(self.step_count) for beta in BETAS]
        step_size, root_scale = rate / corrections[0], corrections[1] ** -0.5
        for (left, right), arrays in zip(factors, self.arrays):
            _step_adam(scales, left, right, *arrays, step_size, root_scale)

    def _get_factors(self, parameter: Tensor, gradient: Tensor | None) -> tuple[np.ndarray, np.ndarray]:
        """Return each seed's gradient as the outer product of two vectors. For a dense gradient the first is [1]."""
        outer_products = self.outer_gradients.pop(parameter, []) if self.outer_gradients else []
        if gradient is None and len(outer_products) == 1:
            return outer_products[0]
        shape = self.seed_count, parameter.numel() // self.seed_count
        dense = np.zeros(shape, np.float32) if gradient is None else gradient.contiguous().numpy().reshape(shape)
        for left, right in outer_products:
            dense = dense + (left[:, :, None] * right[:, None]).reshape(shape)
        return self.ones, dense


@compile_kernel(fastmath={"reassoc", "contract"})
def _sum_squares(vector: np.ndarray) -> float:
    total = 0.0
    for start in range(0, len(vector), 4096):  # short float32 sums stay accurate
        block, block_total = vector[start : start + 4096], np.float32(0)
        for i in range(len(block)):
            block_total += block[i] * block[i]
        total += float(block_total)
    return total


@compile_kernel()
def _add_squared_norms(left: np.ndarray, right: np.ndarray, totals: np.ndarray) -> None:
    for seed in range(len(totals)):
        totals[seed] += _sum_squares(left[seed]) * _sum_squares(right[seed])


@compile_kernel(fastmath={"contract"}, error_model="numpy")
def _step_adam(
    scales: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    step_size: float,
    root_scale: float,
) -> None:
    """Update each seed's flattened `weights` and moments with its scaled gradient `outer(left, right)`."""
    f, width = np.float32, right.shape[1]
    for seed in range(len(weights)):
        for row in range(left.shape[1]):
            scale, offset = scales[seed] * left[seed, row], np.uint64(row * width)
            for column in range(width):
                i, gradient = offset + np.uint64(column), scale * right[seed, column]
                means[seed, i] = mean = f(BETAS[0]) * means[seed, i] + f(1 - BETAS[0]) * gradient
                squares[seed, i] = square = f(BETAS[1]) * squares[seed, i] + f(1 - BETAS[1]) * gradient * gradient
                weights[seed, i] -= f(step_size) * mean / (np.sqrt(square) * f(root_scale) + f(EPSILON))
