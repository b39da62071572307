"""VAST's two levels: the agents' values are summed by sub-team, and an operator mixes the sums."""

from typing import NamedTuple

import torch
from torch import Tensor

from vastlib.method.kernels import Rows
from vastlib.method.losses import average_steps, compute_score_function_loss
from vastlib.method.operators import Operator, Values
from vastlib.method.strategies import Assignment, Strategy


class AgentValues(NamedTuple):
    """The local critic's outputs, each of shape (..., steps, agents)."""

    taken: Tensor  # Q(τ_i, a_i)
    greedy: Tensor | None  # max_a Q(τ_i, a), if the operator `needs_greedy`
    mask: Tensor  # 1.0 for the agent-steps that count in the critic's and the assignment's losses


def sum_subteam_values(values: Tensor, subteams: Tensor, subteam_count: int) -> Tensor:
    """Sum the values of each sub-team's members (Eq. 4). An empty sub-team has the value 0.

    Args:
        values: Agent values, of shape (..., agents).
        subteams: Sub-team index of each agent, in [0, subteam_count), of the same shape.
    """
    return values.new_zeros(*values.shape[:-1], subteam_count).scatter_add(-1, subteams, values)


def build_operator_inputs(
    agents: AgentValues, subteams: Tensor | None, subteam_count: int, state: Rows, step_mask: Tensor | None = None
) -> Values:
    """Return Ψ's inputs: the masked agent values, summed by sub-team unless `subteams` is `None`."""

    def group_values(values: Tensor) -> Tensor:
        return values if subteams is None else sum_subteam_values(values, subteams, subteam_count)

    taken = group_values(agents.taken * agents.mask)
    greedy = taken if agents.greedy is None else group_values(agents.greedy * agents.mask)
    return Values(taken, greedy, group_values(agents.mask), state, step_mask)


@torch.no_grad()
def compute_synergy(
    agents: AgentValues, subteams: Tensor, operator: Operator, values: Values, target: Tensor
) -> Tensor:
    """Return e · δ_i · Σ δ_j over the team-mates j of each agent i, of shape (..., steps, agents).

    δ_i is the agent's value and e is the critic's error R − Q_tot, both centered over the steps. The result is the
    rate at which the critic's squared error would fall if Q_tot began to credit the products δ_i δ_j.
    """
    errors = target - operator(values)
    errors = errors - average_steps(errors, values.step_mask).unsqueeze(-1)
    means = (agents.taken * agents.mask).sum(-2, keepdim=True) / agents.mask.sum(-2, keepdim=True).clamp(min=1)
    deviations = (agents.taken - means) * agents.mask
    subteam_sums = sum_subteam_values(deviations, subteams, values.taken.shape[-1])
    return errors.unsqueeze(-1) * deviations * (subteam_sums.gather(-1, subteams) - deviations)


class AssignmentObjective:
    """The loss of the strategy X (Eq. 6) for one assignment.

    Construct it before the critic's step, since Synergy's credit is measured on the critic as it was. The arguments
    after `assignment` are those of `compute_synergy`.
    """

    def __init__(
        self,
        strategy: Strategy,
        assignment: Assignment,
        agents: AgentValues,
        operator: Operator,
        values: Values,
        target: Tensor,
    ) -> None:
        self.log_probabilities, self.mask, self.synergy = assignment.log_probabilities, agents.mask, None
        if strategy.seeks_synergy:
            self.synergy = compute_synergy(agents, assignment.subteams, operator, values, target)

    def compute_loss(self, advantages: Tensor) -> Tensor:
        """Return the loss, of shape (...), given the policy's `advantages` (..., steps, agents)."""
        assert self.log_probabilities is not None
        credit = advantages.detach() if self.synergy is None else self.synergy
        return compute_score_function_loss(self.log_probabilities, credit, self.mask)
