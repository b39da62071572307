"""The method's operations for dense tensors with a seed axis."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from vastlib.backends.cpu.kmeans import ClusteringKernels
from vastlib.method.kernels import Rows

MIN_CHUNK_ROW_COUNT = 500


class OneHotRows(NamedTuple):
    """Histories in which agent i has only the one-hot vector of i, as the last of its features."""

    shape: tuple[int, ...]  # (..., 1, agents, features)
    device: torch.device

    def to_dense(self) -> Tensor:
        agent_count, width = self.shape[-2:]
        return torch.eye(width, device=self.device)[-agent_count:].expand(self.shape)


class DenseKernels(ClusteringKernels):
    """Kernels that accept `OneHotRows`, and keep a GPU occupied with few seeds."""

    def multiply_weight(self, inputs: Rows, weight: Tensor) -> Tensor:
        if isinstance(inputs, OneHotRows):
            return weight[..., None, -inputs.shape[-2] :, :]
        if weight.ndim == 2 or not (torch.is_grad_enabled() and weight.requires_grad):
            return super().multiply_weight(inputs, weight)
        # A weight's gradient is a small matrix summed over many rows, which would occupy one multiprocessor per seed.
        # With the rows in chunks, autograd computes one such matrix per chunk and sums them.
        row_count, (seed_count, input_size, _) = math.prod(inputs.shape[1:-1]), weight.shape
        max_chunk_count = max(1, row_count // max(MIN_CHUNK_ROW_COUNT, 8 * input_size))
        chunk_count = next(count for count in range(max_chunk_count, 0, -1) if row_count % count == 0)
        chunks = inputs.reshape(seed_count, chunk_count, -1, input_size)
        return (chunks @ weight.unsqueeze(1)).view(*inputs.shape[:-1], -1)


class _ExactScatterAdd(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not Tensor.scatter_add:
            return function(*args, **kwargs or {})
        total, axis, index, values = args
        # Adding and subtracting the offset rounds to multiples of about 2⁻³⁶ of the largest value. Up to 2¹⁵ of those
        # add up exactly in float64, and so in any order.
        offset = 2.0**16 * values.detach().abs().amax(axis, keepdim=True).double()
        return total.double().scatter_add(axis, index, values.double() + offset - offset).to(total.dtype)


@contextmanager
def use_exact_sums() -> Iterator[None]:
    """Make `scatter_add` into zeros deterministic, which is the method's only operation whose GPU threads collide.

    Torch's own deterministic mode is turned off meanwhile: it sorts the indices, and may copy from the host.
    """
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(0)
    try:
        with _ExactScatterAdd():
            yield
    finally:
        torch.set_deterministic_debug_mode(mode)
