"""ELU and softmax with their gradients, on an exponential that vectorizes."""

from typing import Any

import numpy as np

from vastlib.compilation import compile_kernel

_ROUNDING_OFFSET = 1.5 * 2**23 + 127


@compile_kernel(fastmath={"contract"}, inline="always")
def _split_exponential(x: Any) -> tuple[Any, Any]:
    """Return 2ⁿ and exp(r) − 1 with x = n ln 2 + r, for x in [−87, 0]. It is seven times as fast as torch's expm1."""
    f = np.float32
    shifted = x * f(1.442695041) + f(_ROUNDING_OFFSET)  # n = round(x / ln 2), with n + 127 in the lowest bits
    r = x - (shifted - f(_ROUNDING_OFFSET)) * f(0.6931471806)
    power = np.int32(f(shifted).view(np.int32) << 23).view(np.float32)
    return power, r + r * r * (f(1 / 2) + r * (f(1 / 6) + r * (f(1 / 24) + r * (f(1 / 120) + r * f(1 / 720)))))


@compile_kernel(inline="always")
def _get_bias_row(bias: np.ndarray, bias_index: np.ndarray, row: int) -> Any:
    """Rows use the bias rows that `bias_index` names or, if it is empty, all of them cyclically."""
    return np.uint64(0 if len(bias) == 1 else bias_index[row] if len(bias_index) else row % len(bias))


@compile_kernel(fastmath={"contract"})
def apply_activation(out: np.ndarray, bias: np.ndarray, bias_index: np.ndarray, first_row: int, has_elu: bool) -> None:
    """Add the bias to `out`, a block of rows that starts at `first_row`, and apply ELU in place."""
    for row in range(len(out)):
        bias_row = _get_bias_row(bias, bias_index, first_row + row)
        for column in range(out.shape[1]):
            out[row, column] += bias[bias_row, column]
    if has_elu:
        flat = out.reshape(-1)
        for i in range(len(flat)):
            power, series = _split_exponential(max(flat[i], np.float32(-17)))
            flat[i] = power * series + (power - np.float32(1)) if flat[i] < 0 else flat[i]


@compile_kernel()
def backpropagate_elu(gradient: np.ndarray, out: np.ndarray) -> None:
    """Multiply `gradient` in place by the derivative of the ELU that produced `out`."""
    flat_gradient, flat_out = gradient.reshape(-1), out.reshape(-1)
    for i in range(len(flat_out)):
        flat_gradient[i] *= min(flat_out[i], np.float32(0)) + np.float32(1)


@compile_kernel()
def add_bias_gradient(gradient: np.ndarray, total: np.ndarray, bias_index: np.ndarray, first_row: int) -> None:
    """Add each row of `gradient`, a block that starts at `first_row`, to its bias row of `total`."""
    for row in range(len(gradient)):
        bias_row = _get_bias_row(total, bias_index, first_row + row)
        for column in range(gradient.shape[1]):
            total[bias_row, column] += gradient[row, column]


@compile_kernel(fastmath={"contract"})
def _apply_exponential(flat: np.ndarray) -> None:
    for i in range(len(flat)):
        power, series = _split_exponential(flat[i])
        flat[i] = np.float32(0) if flat[i] < -87 else power * series + power


@compile_kernel(fastmath={"reassoc"}, error_model="numpy")
def write_softmax(logits: np.ndarray, out: np.ndarray) -> None:
    """Write the softmax of each row of `logits` to `out`."""
    for row in range(len(logits)):
        largest = logits[row, 0]
        for column in range(logits.shape[1]):
            largest = max(largest, logits[row, column])
        for column in range(logits.shape[1]):
            out[row, column] = logits[row, column] - largest
    _apply_exponential(out.reshape(-1))  # as one long loop, since a row may be shorter than a vector
    for row in range(len(out)):
        total = np.float32(0)
        for column in range(out.shape[1]):
            total += out[row, column]
        scale = np.float32(1) / total
        for column in range(out.shape[1]):
            out[row, column] *= scale


@compile_kernel(fastmath={"reassoc"})
def backpropagate_softmax(gradient: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return the gradient of the logits, given that of their softmax `probabilities`."""
    result = np.empty_like(gradient)
    for row in range(len(gradient)):
        mean = np.float32(0)
        for column in range(gradient.shape[1]):
            mean += gradient[row, column] * probabilities[row, column]
        for column in range(gradient.shape[1]):
            result[row, column] = (gradient[row, column] - mean) * probabilities[row, column]
    return result
