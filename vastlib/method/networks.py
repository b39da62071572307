"""The multilayer perceptrons. Attribute names and their order are keys of stored weights and moments."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from vastlib.method.batch import Sizes
from vastlib.method.kernels import KernelModule, Layer, Rows


def _create_parameter(fan_in: int, *shape: int) -> nn.Parameter:
    """Initialize as `torch.nn.Linear` does."""
    bound = 1 / math.sqrt(fan_in)
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


class Linear(KernelModule):
    """`inputs @ weight + bias`, followed by ELU if `has_elu`. The weight has the shape (inputs, outputs)."""

    def __init__(self, input_size: int, output_size: int, has_elu: bool = False, fan_in: int | None = None) -> None:
        super().__init__()
        self.has_elu = has_elu
        self.weight = _create_parameter(fan_in or input_size, input_size, output_size)
        self.bias = _create_parameter(fan_in or input_size, output_size)

    def get_layer(self) -> Layer:
        return Layer(self.weight, self.bias, self.has_elu)

    def forward(self, inputs: Rows) -> Tensor:
        return apply_layers(inputs, self)


def apply_layers(inputs: Rows, *linears: Linear) -> Tensor:
    """Apply `linears` in order to `inputs` (..., features)."""
    return linears[0].kernels.apply_layers(inputs, [linear.get_layer() for linear in linears])


class JointLinear(KernelModule):
    """An ELU layer on the concatenation [s, x], split as `state(s) + x @ weight` so that many x share one s."""

    def __init__(self, state_size: int, input_size: int, output_size: int) -> None:
        super().__init__()
        self.state = Linear(state_size, output_size, fan_in=state_size + input_size)
        self.weight = _create_parameter(state_size + input_size, input_size, output_size)

    def forward(self, inputs: Rows, state_term: Tensor, *later_linears: Linear) -> Tensor:
        """Apply this layer, given `state_term = self.state(s)` in a shape that broadcasts, and then `later_linears`."""
        layers = [Layer(self.weight, state_term, True), *(linear.get_layer() for linear in later_linears)]
        return self.kernels.apply_layers(inputs, layers)


class MLP(KernelModule):
    """Two hidden layers of ELU units and a linear output, as in the local critic Q(τ_i, ·)."""

    def __init__(self, input_size: int, hidden_size: int, output_size: int) -> None:
        super().__init__()
        self.hidden1 = Linear(input_size, hidden_size, has_elu=True)
        self.hidden2 = Linear(hidden_size, hidden_size, has_elu=True)
        self.output = Linear(hidden_size, output_size)

    def get_layers(self) -> list[Layer]:
        return [linear.get_layer() for linear in (self.hidden1, self.hidden2, self.output)]

    def forward(self, inputs: Rows) -> Tensor:
        return self.kernels.apply_layers(inputs, self.get_layers())


class Policy(MLP):
    """π(· | τ_i), which all agents share."""

    def __init__(self, sizes: Sizes, hidden_size: int) -> None:
        super().__init__(sizes.history, hidden_size, sizes.actions)
        self.has_action_masks = sizes.masked

    def forward(self, histories: Any) -> Tensor:
        """Map a tensor or an array of shape (..., features) to action probabilities of shape (..., actions)."""
        weight = self.output.weight
        return self.compute_probabilities(torch.as_tensor(histories, dtype=weight.dtype, device=weight.device))

    def compute_probabilities(self, rows: Rows, logits: Tensor | None = None) -> Tensor:
        """Return the action probabilities for `rows`, from their `logits` if those are known."""
        logits = super().forward(rows) if logits is None else logits
        return self.kernels.apply_softmax(self.mask_forbidden(logits, rows))

    def mask_forbidden(self, scores: Tensor, rows: Rows) -> Tensor:
        """Set `scores` (..., actions) to −∞ for the actions that the histories in `rows` forbid."""
        if not self.has_action_masks:
            return scores
        action_count = scores.shape[-1]
        return scores.masked_fill(rows.narrow(-1, -action_count, action_count) != 0, -math.inf)
