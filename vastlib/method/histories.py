"""The agents' histories τ_i, which are the inputs of π, Q and X."""

import torch
from torch import Tensor

from vastlib.method.kernels import Rows

NO_ACTION = -1


def append_to_histories(histories: Tensor, actions: Tensor, observations: Tensor, action_count: int) -> None:
    """Shift the previous actions, one-hot, and the new observations into `histories`, in place and oldest first.

    Args:
        histories: Of shape (..., features).
        actions: Of shape (...). `NO_ACTION` marks a new agent, whose history is cleared.
        observations: Of shape (..., observation_size).
    """
    size = observations.shape[-1]
    histories[..., : -size - action_count] = histories[..., size + action_count :].clone()
    histories[..., -size - action_count : -size] = actions[..., None] == torch.arange(
        action_count, device=actions.device
    )
    histories.masked_fill_((actions == NO_ACTION)[..., None], 0)
    histories[..., -size:] = observations


def take_steps(tensor: Tensor, steps: Tensor) -> Tensor:
    """Index the step axis of `tensor` (..., steps, *) with `steps` (..., count)."""
    if steps.ndim == 1:
        return tensor.index_select(0, steps)
    return tensor.take_along_dim(steps.view(*steps.shape, *[1] * (tensor.ndim - steps.ndim)), steps.ndim - 1)


class Histories:
    """The history of each agent at each step.

    A network is applied to `rows`, and the methods map its outputs to agent-steps. Here there is one row per
    agent-step. A backend may store equal histories once, so that the networks evaluate them once.

    Args:
        rows: Of shape (..., steps, agents, features), or with one step if the histories never change.
        shape: (..., steps, agents).
    """

    def __init__(self, rows: Rows, shape: tuple[int, ...]) -> None:
        self.rows, self.shape = rows, shape

    def to_dense(self) -> Tensor:
        """Return the histories as a tensor of shape (..., steps, agents, features)."""
        return self.rows.to_dense().expand(*self.shape, -1)

    def expand_outputs(self, outputs: Tensor) -> Tensor:
        """Map one output per row to shape (..., steps, agents)."""
        return outputs.expand(self.shape)

    def select_choices(self, outputs: Tensor, choices: Tensor) -> Tensor:
        """Return the entry of each agent-step's output vector that `choices` (..., steps, agents) indexes."""
        return outputs.expand(*self.shape, -1).gather(-1, choices.unsqueeze(-1)).squeeze(-1)

    def sample_choices(self, probabilities: Tensor, uniforms: Tensor) -> Tensor:
        """Draw from each agent-step's distribution by inverting it at `uniforms` (..., steps, agents)."""
        cumulative = probabilities.detach().float().cumsum(-1)
        return (cumulative[..., :-1] <= uniforms.unsqueeze(-1) * cumulative[..., -1:]).sum(-1)

    def sum_agents(self, outputs: Tensor) -> Tensor:
        """Sum the output vectors of each step's agents, to shape (..., steps, outputs)."""
        return outputs.sum(-2).expand(*self.shape[:-1], -1)

    def average_outputs(self, outputs: Tensor, weights: Tensor) -> Tensor:
        """Average the output vectors with `weights` (..., steps, agents) that sum to 1. The result broadcasts."""
        return (weights.sum_to_size(outputs.shape[:-1]).unsqueeze(-1) * outputs).sum((-3, -2), keepdim=True)

    def pair_with_steps(self, step_bias: Tensor) -> tuple["Histories", Tensor]:
        """Return histories and a bias such that each row gets its own step's `step_bias` (..., steps or 1, outputs)."""
        return self, step_bias.unsqueeze(-2)

    def take_steps(self, steps: Tensor) -> "Histories":
        """Return the histories at `steps` (..., count)."""
        rows = self.rows if self.rows.shape[-3] == 1 else take_steps(self.rows, steps)
        return Histories(rows, (*steps.shape, self.shape[-1]))
