"""Returns, masked means and the score-function loss, which all learners share."""

from torch import Tensor
from torch.nn.functional import pad

from vastlib.method.histories import Histories
from vastlib.method.kernels import Kernels

MIN_PROBABILITY = 2.0**-23


def average_steps(values: Tensor, step_mask: Tensor | None) -> Tensor:
    """Average `values` (..., steps) over the steps that are not padding, to shape (...)."""
    if step_mask is None:
        return values.mean(-1)
    return (values * step_mask).sum(-1) / step_mask.sum(-1).clamp(min=1)


def average_agent_steps(values: Tensor, mask: Tensor) -> Tensor:
    """Average `values` (..., steps, agents), weighted by `mask` of the same shape, to shape (...)."""
    return (values * mask).sum((-2, -1)) / mask.sum((-2, -1)).clamp(min=1)


def compute_log_probabilities(histories: Histories, probabilities: Tensor, choices: Tensor) -> Tensor:
    """Return the log probabilities of `choices` (..., steps, agents), given one distribution per row of `histories`.

    They are clamped as in `Categorical(probs=...)`, so a choice rarer than `MIN_PROBABILITY` has no gradient.
    """
    return histories.select_choices(probabilities, choices).clamp(MIN_PROBABILITY, 1 - MIN_PROBABILITY).log()


def compute_score_function_loss(log_probabilities: Tensor, advantages: Tensor, mask: Tensor) -> Tensor:
    """Return the masked mean of −A_i · log p_i: the loss of π, and of X (Eq. 6).

    All arguments have the shape (..., steps, agents), and the result has the shape (...).
    """
    return -average_agent_steps(advantages * log_probabilities, mask)


def compute_returns(
    kernels: Kernels,
    rewards: Tensor,
    is_last: Tensor,
    gamma: float,
    values: Tensor | None = None,
    trace_decay: float = 1.0,
) -> Tensor:
    """Return the λ-returns G_t = r_t + γ((1 − λ) v_{t+1} + λ G_{t+1}), with G_t = r_t at an episode's last step.

    Args:
        rewards: Of shape (..., steps), in float64.
        is_last: Whether each step ends its episode, of the same shape.
        values: The estimates v, of shape (..., steps, columns). Without them G is the Monte Carlo return R.
        trace_decay: λ.

    Returns:
        A float32 tensor of shape (..., steps, columns), with one column if there are no `values`.
    """
    rewards = rewards.unsqueeze(-1)
    discounts = (~is_last).unsqueeze(-1).double() * gamma
    if values is None:
        return kernels.solve_recurrence(rewards, discounts).float()
    next_values = pad(values[..., 1:, :], (0, 0, 0, 1))
    offsets = rewards + (1 - trace_decay) * discounts * next_values
    return kernels.solve_recurrence(offsets, trace_decay * discounts).float()
