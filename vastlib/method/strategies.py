"""The strategies X, which assign each agent to one of K sub-teams at every step."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vastlib.method.batch import RandomGenerator, Sizes, StrategyInput
from vastlib.method.histories import Histories
from vastlib.method.kernels import KernelModule
from vastlib.method.losses import compute_log_probabilities
from vastlib.method.networks import JointLinear, Linear


class Assignment(NamedTuple):
    """The result of a strategy."""

    subteams: Any
    """Each agent's sub-team index k_i: an integer tensor or array of shape (steps, agents)."""
    log_probabilities: Tensor | None = None
    """log X(k_i | s, τ_i), of the same shape, if the strategy learns."""


class Strategy(KernelModule):
    """Assigns each agent at each step to one of `k` sub-teams.

    :param k: The number of sub-teams.
    :param sizes: Has the numbers of features of a `history` and of the `state`.
    :param hidden: The width for hidden layers.
    """

    seeks_synergy = False  # whether it learns from `compute_synergy` instead of the policy's advantages

    def __init__(self, k: int, sizes: Sizes, hidden: int) -> None:
        super().__init__()
        self.k = k

    def forward(self, situation: StrategyInput, rng: RandomGenerator) -> Assignment:
        """Return the sub-teams of all steps. Draw any random numbers from `rng`, a `numpy.random.Generator`."""
        raise NotImplementedError


class Random(Strategy):
    """Uniform over the sub-teams, independently at each step."""

    def forward(self, situation: StrategyInput, rng: RandomGenerator) -> Assignment:
        mask = situation.alive_mask
        return Assignment(torch.as_tensor(rng.integers(self.k, size=mask.shape), device=mask.device))


class Fixed(Strategy):
    """k_i = i mod K."""

    def forward(self, situation: StrategyInput, rng: RandomGenerator) -> Assignment:
        mask = situation.alive_mask
        return Assignment((torch.arange(mask.shape[-1], device=mask.device) % self.k).expand(mask.shape).contiguous())


class Spatial(Strategy):
    """k-means on the living agents' positions."""

    def __init__(self, k: int, sizes: Sizes, hidden: int) -> None:
        super().__init__(k, sizes, hidden)
        self.cluster_count = math.ceil(k / 2)

    def forward(self, situation: StrategyInput, rng: RandomGenerator) -> Assignment:
        if (positions := situation.agent_positions) is None:
            raise ValueError("assignment='spatial' needs positions, of shape (..., agents, 2); got None.")
        return Assignment(self.kernels.cluster_positions(positions, situation.alive_mask > 0, self.cluster_count, rng))


class MetaGrad(Strategy):
    """Samples from X(k | s, τ_i), the softmax of an MLP."""

    def __init__(self, k: int, sizes: Sizes, hidden: int) -> None:
        super().__init__(k, sizes, hidden)
        self.hidden1 = JointLinear(sizes.state, sizes.history, hidden)
        self.hidden2, self.output = Linear(hidden, hidden, has_elu=True), Linear(hidden, k)

    def forward(self, situation: StrategyInput, rng: RandomGenerator) -> Assignment:
        if self.k == 1:  # no choice, and so no gradient
            return Assignment(torch.zeros_like(situation.alive_mask, dtype=torch.int64))
        histories, probabilities = self.compute_distribution(situation)
        subteams = self.sample_subteams(histories, probabilities, rng)
        return Assignment(subteams, compute_log_probabilities(histories, probabilities, subteams))

    def compute_distribution(self, situation: StrategyInput) -> tuple[Histories, Tensor]:
        """Return the histories paired with their states, and X's K probabilities for each of their rows."""
        histories, state_term = situation.histories.pair_with_steps(self.hidden1.state(situation.states))
        logits = self.hidden1(histories.rows, state_term, self.hidden2, self.output)
        return histories, self.kernels.apply_softmax(self.transform_logits(logits, histories, situation.alive_mask))

    def transform_logits(self, logits: Tensor, histories: Histories, alive_mask: Tensor) -> Tensor:
        return logits

    def sample_subteams(self, histories: Histories, probabilities: Tensor, rng: RandomGenerator) -> Tensor:
        uniforms = torch.as_tensor(rng.random(histories.shape, "float32"), device=probabilities.device)
        return histories.sample_choices(probabilities, uniforms)


class Synergy(MetaGrad):
    """Not in the paper: MetaGrad's network, trained to group the agents whose values explain the critic's error.

    The logits are standardized over the batch. Otherwise X drifts to one sub-team, or saturates before the critic has
    learned much.
    """

    seeks_synergy = True
    logit_deviation = 3.0

    def transform_logits(self, logits: Tensor, histories: Histories, alive_mask: Tensor) -> Tensor:
        weights = alive_mask / alive_mask.sum((-2, -1), keepdim=True).clamp(min=1)
        centered = logits - histories.average_outputs(logits, weights)
        variance = histories.average_outputs(centered.square(), weights).mean(-1, keepdim=True)
        return centered * (self.logit_deviation * (variance + 1e-12).rsqrt())


STRATEGY_CLASSES: dict[str, type[Strategy]] = {
    "metagrad": MetaGrad,
    "synergy": Synergy,
    "random": Random,
    "fixed": Fixed,
    "spatial": Spatial,
}
