"""Successive layers as one autograd operation. A block of rows passes through all layers while it is in the cache.

The arrays here have a leading seed axis, which has length 1 for a single run and for inputs that all seeds share.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg.cython_blas  # noqa: F401  # numba's BLAS must be loaded before its thread count is limited
import torch
from torch import Tensor

from vastlib.backends.cpu.activations import add_bias_gradient, apply_activation, backpropagate_elu
from vastlib.backends.cpu.buffers import BufferPool
from vastlib.backends.cpu.sparse import (
    NO_INDEX,
    SparseRows,
    add_transposed_sparse_product,
    compress_rows,
    multiply_sparse,
)
from vastlib.compilation import compile_kernel
from vastlib.method.kernels import Layer, Rows

BLOCK_ROW_COUNT = 240
MAX_NARROW_WIDTH = 10  # BLAS is slow on so few columns, and a critic's gradient is mostly zeros
LARGE_WEIGHT_SIZE = 2**18  # a weight beyond the cache is read once for all rows, not once per block
Arrays = tuple[np.ndarray, ...]
OuterGradients = dict[Tensor, list[tuple[np.ndarray, np.ndarray]]]
"""By weight: gradients that are kept as the two factors of an outer product, (seeds, inputs) and (seeds, outputs)."""

_EMPTY = np.empty((0, 0, 0), np.float32)
_NO_SPARSE_INPUTS = np.empty((0, 0, 2), np.int32), np.empty(0, np.int32), np.empty(0, np.float32), NO_INDEX


class LayerArrays(NamedTuple):
    """Views of the layers' parameters."""

    weights: Arrays  # each (seeds, inputs, outputs)
    biases: Arrays  # each (seeds, bias rows, outputs)
    has_elus: tuple[bool, ...]
    block_row_count: int


def convert_layers(layers: Sequence[Layer]) -> LayerArrays:
    """Return numpy views of `layers`. Gradient mode must be off."""
    weights = tuple([weight.numpy().reshape(-1, *weight.shape[-2:]) for weight, _, _ in layers])
    biases = tuple([layer.bias.numpy().reshape(len(w), -1, w.shape[2]) for layer, w in zip(layers, weights)])
    is_large = max([w.shape[1] * w.shape[2] for w in weights[1:]], default=0) > LARGE_WEIGHT_SIZE
    return LayerArrays(
        weights, biases, tuple([layer.has_elu for layer in layers]), BLOCK_ROW_COUNT * (1 + 15 * is_large)
    )


def convert_inputs(inputs: Rows, seed_count: int) -> Arrays:
    """Return the dense inputs, and the spans, columns, values and bias index of sparse inputs. One kind is empty."""
    if isinstance(inputs, SparseRows):
        spans = inputs.spans.reshape(-1, *inputs.spans.shape[-2:])
        return _EMPTY, spans, inputs.columns, inputs.values, inputs.bias_index
    return inputs.contiguous().numpy().reshape(seed_count, -1, inputs.shape[-1]), *_NO_SPARSE_INPUTS


def apply_fused_layers(
    inputs: Rows, layers: Sequence[Layer], pool: BufferPool, outer_gradients: OuterGradients | None = None
) -> Tensor:
    """Compute `Kernels.apply_layers` in float32, with memory from `pool`.

    A large weight that is applied to a single row gets its gradient in `outer_gradients`, if that is given.
    """
    if not torch.is_grad_enabled():
        return _run_layers(inputs, layers, pool)[0]
    return _FusedLayers.apply((layers, pool, outer_gradients), inputs, *[x for layer in layers for x in layer[:2]])


def _run_layers(inputs: Rows, layers: Sequence[Layer], pool: BufferPool) -> tuple[Tensor, Arrays, LayerArrays, Arrays]:
    arrays = convert_layers(layers)
    seed_count, is_sparse = len(arrays.weights[0]), isinstance(inputs, SparseRows)
    input_arrays = convert_inputs(inputs, seed_count)
    shape = (*layers[0].weight.shape[:-2], inputs.shape[-2]) if is_sparse else inputs.shape[:-1]
    known = inputs.known_outputs[: len(layers)] if is_sparse else []
    if len(known) == len(layers) and all(weight is layer.weight for (weight, _), layer in zip(known, layers)):
        outputs, inputs.known_outputs = tuple([output for _, output in known]), []
    else:
        row_count = math.prod(shape) // seed_count
        outputs = tuple([pool.allocate_array(seed_count, row_count, weight.shape[2]) for weight in arrays.weights])
        run_forward_pass(*input_arrays, *arrays, outputs, 0, row_count)
    return torch.from_numpy(outputs[-1].reshape(*shape, -1)), input_arrays, arrays, outputs


class _FusedLayers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, arguments: Any, inputs: Rows, *parameters: Tensor) -> Tensor:
        layers, ctx.pool, ctx.outer_gradients = arguments
        result, *ctx.arrays = _run_layers(inputs, layers, ctx.pool)
        ctx.input_shape = inputs.shape
        ctx.save_for_backward(result, *parameters)  # so that autograd notices an in-place change
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (input_arrays, arrays, outputs), (_, *parameters), allocate = (
            ctx.arrays,
            ctx.saved_tensors,
            ctx.pool.allocate_array,
        )
        # On a constant state, QMIX's largest gradient would cost more passes through memory than Adam's step does.
        is_outer = ctx.outer_gradients is not None and outputs[0].shape[1] == 1 and len(outputs) > 1
        is_outer = is_outer and arrays.weights[-1][0].size > LARGE_WEIGHT_SIZE // 4
        weights = (*arrays.weights[:-1], _EMPTY) if is_outer else arrays.weights
        weight_gradients = tuple([allocate(*weight.shape) for weight in weights])
        bias_gradients = tuple([allocate(*bias.shape) for bias in arrays.biases])
        input_gradient = allocate(*input_arrays[0].shape) if ctx.needs_input_grad[1] else _EMPTY
        output_gradient = gradient.contiguous().numpy().reshape(outputs[-1].shape)
        _run_backward_pass(
            *input_arrays, *arrays, outputs, output_gradient, input_gradient, weight_gradients, bias_gradients
        )
        if is_outer:  # for a single row, the gradient of the bias is that of the product
            factors = outputs[-2][:, 0].copy(), bias_gradients[-1][:, 0].copy()  # autograd may add to the latter
            ctx.outer_gradients.setdefault(parameters[-2], []).append(factors)
        gradients = [input_gradient, *[array for pair in zip(weight_gradients, bias_gradients) for array in pair]]
        shapes = [ctx.input_shape, *[parameter.shape for parameter in parameters]]
        return None, *[torch.from_numpy(x.reshape(shape)) if x.size else None for x, shape in zip(gradients, shapes)]


@compile_kernel()
def run_forward_pass(
    dense: np.ndarray,
    spans: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    bias_index: np.ndarray,
    weights: Arrays,
    biases: Arrays,
    has_elus: tuple[bool, ...],
    block_row_count: int,
    outputs: Arrays,
    first_row: int,
    end_row: int,
) -> None:
    """Write each layer's `outputs` for the rows from `first_row` to `end_row`."""
    for seed in range(len(weights[0])):
        for start in range(first_row, end_row, block_row_count):
            end = min(start + block_row_count, end_row)
            for depth in range(len(weights)):
                weight, out = weights[depth][seed], outputs[depth][seed][start:end]
                if depth == 0 and len(spans):
                    multiply_sparse(spans[seed % len(spans)][start:end], columns, values, weight, out)
                else:
                    _multiply_dense((outputs[depth - 1] if depth else dense)[seed][start:end], weight, out)
                apply_activation(out, biases[depth][seed], bias_index, start, has_elus[depth])


@compile_kernel()
def _run_backward_pass(
    dense: np.ndarray,
    spans: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    bias_index: np.ndarray,
    weights: Arrays,
    biases: Arrays,
    has_elus: tuple[bool, ...],
    block_row_count: int,
    outputs: Arrays,
    output_gradient: np.ndarray,
    input_gradient: np.ndarray,
    weight_gradients: Arrays,
    bias_gradients: Arrays,
) -> None:
    """Write the gradients of the dense inputs, the weights and the biases, except into arrays that are empty."""
    last_depth, (seed_count, row_count, _) = len(weights) - 1, output_gradient.shape
    for bias_gradient in bias_gradients:
        bias_gradient.fill(0)
    if len(spans):
        weight_gradients[0].fill(0)
    for seed in range(seed_count):
        for start in range(0, row_count, block_row_count):
            end = min(start + block_row_count, row_count)
            gradient = output_gradient[seed][start:end]
            gradient = gradient.copy() if has_elus[last_depth] else gradient
            for depth in range(last_depth, -1, -1):
                if has_elus[depth]:
                    backpropagate_elu(gradient, outputs[depth][seed][start:end])
                add_bias_gradient(gradient, bias_gradients[depth][seed], bias_index, start)
                if depth == 0 and len(spans):
                    block = spans[seed % len(spans)][start:end]
                    add_transposed_sparse_product(block, columns, values, gradient, weight_gradients[0][seed])
                    break
                inputs = (outputs[depth - 1] if depth else dense)[seed][start:end]
                if depth and gradient.shape[1] <= MAX_NARROW_WIDTH and len(weight_gradients[depth]):
                    total = weight_gradients[depth][seed]
                    gradient = _backpropagate_narrow_layer(inputs, weights[depth][seed], gradient, total, start == 0)
                    continue
                if len(weight_gradients[depth]):
                    _add_transposed_product(inputs, gradient, weight_gradients[depth][seed], start == 0)
                if depth or len(input_gradient):
                    out = np.empty_like(inputs) if depth else input_gradient[seed][start:end]
                    _multiply_by_transpose(gradient, weights[depth][seed], out)
                    gradient = out


@compile_kernel()
def _backpropagate_narrow_layer(
    inputs: np.ndarray, weight: np.ndarray, gradient: np.ndarray, total: np.ndarray, is_first: bool
) -> np.ndarray:
    """Add the weight's gradient to `total`, and return that of the `inputs`, by sparse products with `gradient`."""
    spans, columns, values = compress_rows(gradient)
    transposed_total, input_gradient = np.zeros(weight.shape[::-1], np.float32), np.empty_like(inputs)
    add_transposed_sparse_product(spans, columns, values, inputs, transposed_total)
    for row in range(len(total)):
        for column in range(total.shape[1]):
            total[row, column] = transposed_total[column, row] + (np.float32(0) if is_first else total[row, column])
    multiply_sparse(spans, columns, values, weight.T.copy(), input_gradient)
    return input_gradient


# A single row takes BLAS's matrix-vector product, since its matrix product would first copy the weight.
@compile_kernel()
def _multiply_dense(inputs: np.ndarray, weight: np.ndarray, out: np.ndarray) -> None:
    if len(inputs) == 1:
        np.dot(inputs[0], weight, out[0])
    else:
        np.dot(inputs, weight, out)


@compile_kernel()
def _multiply_by_transpose(gradient: np.ndarray, weight: np.ndarray, out: np.ndarray) -> None:
    if len(gradient) == 1:
        np.dot(weight, gradient[0], out[0])
    else:
        np.dot(gradient, weight.T, out)


@compile_kernel()
def _add_transposed_product(inputs: np.ndarray, gradient: np.ndarray, total: np.ndarray, is_first: bool) -> None:
    product = total if is_first else np.empty_like(total)
    np.dot(inputs.T, gradient, product)
    if not is_first:
        flat_total, flat_product = total.reshape(-1), product.reshape(-1)
        for i in range(len(flat_total)):
            flat_total[i] += flat_product[i]
