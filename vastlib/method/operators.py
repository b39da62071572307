"""The operators Ψ. Each mixes M values: those of K sub-teams under VAST, or of N agents in a flat method."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import elu

from vastlib.method.kernels import KernelModule, Rows
from vastlib.method.losses import average_agent_steps, average_steps
from vastlib.method.networks import JointLinear, Linear, apply_layers


class Values(NamedTuple):
    """The inputs of Ψ."""

    taken: Tensor  # x, (..., steps, M): the values of the actions taken
    greedy: Tensor  # x̄, (..., steps, M): the values of the greedy actions, if the operator `needs_greedy`
    members: Tensor  # (..., steps, M): the number of agents that each value sums
    state: Rows  # (..., steps, features)
    step_mask: Tensor | None = None  # (..., steps): 0.0 for padding


class Operator(KernelModule):
    """Mixes `m` values into the team's value Q_tot, and defines the critic's loss.

    :param m: The number of values.
    :param state: The number of state features.
    :param hidden: The width for hidden layers.
    """

    needs_greedy = False
    accepts_compressed_state = False  # then `values.state` may be sparse, and has one step if it is constant

    def __init__(self, m: int, state: int, hidden: int) -> None:
        super().__init__()

    def forward(self, values: Values) -> Tensor:
        """Return Q_tot, the estimate of the return, of shape (steps,)."""
        raise NotImplementedError

    def loss(self, values: Values, target: Tensor) -> Tensor:
        """Return the mean over the steps of (Q_tot − R)², for the `target` R of shape (steps,)."""
        return average_steps((self(values) - target).square(), values.step_mask)


class IL(Operator):
    """Independent learners: each value estimates the return by itself."""

    accepts_compressed_state = True
    counts_empty_inputs = True  # an empty sub-team is a term of the loss, but a flat method's dead agent is not

    def forward(self, values: Values) -> Tensor:
        return values.taken.sum(-1) / (values.members > 0).sum(-1).clamp(min=1)

    def loss(self, values: Values, target: Tensor) -> Tensor:
        squared_errors = (values.taken - target.unsqueeze(-1)).square()
        if self.counts_empty_inputs:
            return average_steps(squared_errors.mean(-1), values.step_mask)
        return average_agent_steps(squared_errors, values.members)


class VDN(Operator):
    """Q_tot = Σ x."""

    accepts_compressed_state = True

    def forward(self, values: Values) -> Tensor:
        return values.taken.sum(-1)


class QMIX(Operator):
    """Q_tot = ELU(x·|W1| + b1)·|w2| + b2, where hypernetworks compute the weights from the state."""

    accepts_compressed_state = True

    def __init__(self, m: int, state: int, hidden: int) -> None:
        super().__init__(m, state, hidden)
        self.w1_hidden, self.w1 = Linear(state, hidden, has_elu=True), Linear(hidden, m * hidden)
        self.w2_hidden, self.w2 = Linear(state, hidden, has_elu=True), Linear(hidden, hidden)
        self.b2_hidden, self.b2 = Linear(state, hidden, has_elu=True), Linear(hidden, 1)
        self.b1 = Linear(state, hidden)

    def forward(self, values: Values) -> Tensor:
        x, state = values.taken, values.state
        w1 = apply_layers(state, self.w1_hidden, self.w1).unflatten(-1, (x.shape[-1], -1))  # (..., states, M, hidden)
        w2 = apply_layers(state, self.w2_hidden, self.w2).abs()
        b2 = apply_layers(state, self.b2_hidden, self.b2).squeeze(-1)
        x_by_state = x.unflatten(-2, (w1.shape[-3], -1))  # one step per state, or all steps for a constant state
        mixed = self.kernels.multiply_absolute(x_by_state, w1).flatten(-3, -2)
        return (elu(mixed + self.b1(state)) * w2).sum(-1) + b2


class QTRAN(Operator):
    """QTRAN-base: an unconstrained Q_tot(s, x), and two penalties that make Σ x follow it up to V_tot."""

    needs_greedy = accepts_compressed_state = True

    def __init__(self, m: int, state: int, hidden: int) -> None:
        super().__init__(m, state, hidden)
        self.hidden1, self.hidden2 = JointLinear(state, m, hidden), Linear(hidden, hidden, has_elu=True)
        self.output = Linear(hidden, 2)

    def compute_heads(self, state: Rows, *inputs: Tensor) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        """Return Q_tot(x) for each x (..., steps, M) in `inputs`, and V_tot(x) for each, all of shape (..., steps)."""
        state_term = self.hidden1.state(state).unsqueeze(-3)
        q_tot, v_tot = self.hidden1(torch.stack(inputs, -3), state_term, self.hidden2, self.output).unbind(-1)
        return q_tot.unbind(-2), v_tot.unbind(-2)

    def forward(self, values: Values) -> Tensor:
        (q_tot,), _ = self.compute_heads(values.state, values.taken)
        return q_tot

    def loss(self, values: Values, target: Tensor) -> Tensor:
        """(Q_tot(x) − R)² + (Σ x̄ − sg(Q_tot(x̄)) + V_tot(x̄))² + min(0, Σ x − sg(Q_tot(x)) + V_tot(x̄))²."""
        x, greedy_x = values.taken, values.greedy
        (q_tot, greedy_q_tot), (_, v_tot) = self.compute_heads(values.state, x.detach(), greedy_x.detach())
        greedy_gap = greedy_x.sum(-1) - greedy_q_tot.detach() + v_tot
        taken_gap = x.sum(-1) - q_tot.detach() + v_tot
        losses = (q_tot - target).square() + greedy_gap.square() + taken_gap.clamp(max=0).square()
        return average_steps(losses, values.step_mask)


OPERATOR_CLASSES: dict[str, type[Operator]] = {"il": IL, "vdn": VDN, "qmix": QMIX, "qtran": QTRAN}
