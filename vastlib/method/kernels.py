"""The costly operations of the method, in plain torch. A backend overrides them with equivalent faster kernels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn.functional import elu, pad

Rows = Any
"""Network inputs: a tensor, or a backend's compressed equivalent with `shape`, `narrow` and `to_dense`."""


class Layer(NamedTuple):
    """`inputs @ weight + bias`, followed by ELU if `has_elu`."""

    weight: Tensor  # (..., inputs, outputs)
    bias: Tensor  # (..., outputs), or with further axes that broadcast against the product
    has_elu: bool


class Kernels:
    """The reference implementation of each operation."""

    def apply_layers(self, inputs: Rows, layers: Sequence[Layer]) -> Tensor:
        """Apply `layers` in order to `inputs` of shape (..., rows, features). `rows` may be several axes."""
        for weight, bias, has_elu in layers:
            outputs = self.multiply_weight(inputs, weight)
            if weight.ndim > 2 and bias.ndim < weight.ndim:  # one bias per batch entry, shared by its rows
                bias = bias.view(*bias.shape[:-1], *[1] * (outputs.ndim - bias.ndim), -1)
            inputs = elu(outputs + bias) if has_elu else outputs + bias
        return inputs

    def multiply_weight(self, inputs: Rows, weight: Tensor) -> Tensor:
        """Multiply `inputs` (..., rows, features) by `weight` (..., features, outputs)."""
        if weight.ndim == 2:
            return inputs @ weight
        return (inputs.flatten(weight.ndim - 2, -2) @ weight).view(*inputs.shape[:-1], -1)

    def multiply_absolute(self, inputs: Tensor, weights: Tensor) -> Tensor:
        """Return `inputs @ |weights|` for shapes (..., rows, features) and (..., features, outputs)."""
        return inputs @ weights.abs()

    def apply_softmax(self, logits: Tensor) -> Tensor:
        """Return the softmax along the last axis."""
        return logits.softmax(-1)

    def solve_recurrence(self, offsets: Tensor, factors: Tensor) -> Tensor:
        """Return y with y_t = offsets_t + factors_t · y_{t+1}, and 0 after the last step.

        Args:
            offsets: Of shape (..., steps, columns).
            factors: Of shape (..., steps, 1).
        """
        shift = 1
        while shift < offsets.shape[-2]:  # each pass doubles the number of steps that a term covers
            offsets = offsets + factors * pad(offsets[..., shift:, :], (0, 0, 0, shift))
            factors = factors * pad(factors[..., shift:, :], (0, 0, 0, shift))
            shift *= 2
        return offsets

    def cluster_positions(self, positions: Tensor, alive: Tensor, cluster_count: int, rng: Any) -> Tensor:
        """Return k-means labels (steps, agents) for the living agents' `positions` (steps, agents, 2)."""
        raise NotImplementedError("k-means needs a backend: call install_kernels(module, ClusteringKernels()).")


class KernelModule(nn.Module):
    """A module that runs its costly operations through `kernels`."""

    def __init__(self) -> None:
        super().__init__()
        self.kernels = Kernels()


def install_kernels(module: nn.Module, kernels: Kernels) -> None:
    """Make `module` and all its submodules use `kernels`."""
    for submodule in module.modules():
        if isinstance(
            vars(submodule).get("kernels"), Kernels
        ):  # a custom module may use the name for its own attribute
            vars(submodule)["kernels"] = kernels
