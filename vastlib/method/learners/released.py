"""Where the authors' code (github.com/thomyphan/scalable-marl, commit d2340d6) departs from their paper.

Each rule here is one switch of `Config`. Two more switches are plain numbers: Battle's healing and its γ.
"""

import math

import torch
from torch import Tensor, nn

from vastlib.config import Config
from vastlib.method.batch import Batch, RandomGenerator, Sizes
from vastlib.method.learners.a2c import Learner, StepOptimizer, UpdateResult
from vastlib.method.losses import average_steps, compute_log_probabilities, compute_returns, compute_score_function_loss
from vastlib.method.networks import Linear, apply_layers
from vastlib.method.operators import QTRAN, Operator, Values
from vastlib.method.strategies import Spatial, Strategy


def find_first_step_sources(lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`first_step`: find what a shared buffer writes over each episode's first observations and first state.

    The observations become those after the first action. The state becomes the one reached after as many steps as
    the previous episode lasted, or zeros if this episode was shorter. The first episode takes the batch's last as its
    predecessor: in the authors' code that is an episode of the same policy too.

    Args:
        lengths: The number of steps of each episode, of shape (..., episodes).

    Returns:
        The time of the observations, the time of the state, and whether that state exists, all of the same shape.
    """
    previous_lengths = lengths.roll(1, -1)
    return (lengths - 1).clamp(0, 1), previous_lengths, previous_lengths <= lengths


def apply_released_clusters(strategy: Strategy, config: Config) -> Strategy:
    """`spatial_clusters`: give Spatial K clusters instead of ⌈K/2⌉."""
    if isinstance(strategy, Spatial) and "spatial_clusters" in config.released_switches:
        strategy.cluster_count = strategy.k
    return strategy


class ReleasedQTRAN(QTRAN):
    """QTRAN with the switches `qtran_target` and `qtran_penalties`."""

    def __init__(self, config: Config, state: int) -> None:
        super().__init__(config.k, state, config.central_hidden)
        self.target_scale = config.k if "qtran_target" in config.released_switches else 1
        self.has_released_penalties = "qtran_penalties" in config.released_switches

    def forward(self, values: Values) -> Tensor:
        return super().forward(values) / self.target_scale  # back to a return, for the λ-return to bootstrap on

    def loss(self, values: Values, target: Tensor) -> Tensor:
        """`qtran_target`: the target is M · R instead of R.

        `qtran_penalties`: the first penalty squares V_tot alone, and V_tot passes gradients to x and x̄.
        """
        target = self.target_scale * target
        if not self.has_released_penalties:
            return super().loss(values, target)
        x, greedy_x = values.taken, values.greedy
        (q_tot, _, greedy_q_tot), (_, v_tot, greedy_v_tot) = self.compute_heads(values.state, x.detach(), x, greedy_x)
        greedy_penalty = greedy_x.sum(-1) - greedy_q_tot.detach() + greedy_v_tot.square()
        taken_gap = x.sum(-1) - q_tot.detach() + v_tot
        losses = (q_tot - target).square() + greedy_penalty + taken_gap.clamp(max=0).square()
        return average_steps(losses, values.step_mask)


class ReleasedLearner(Learner):
    """The actor-critic with any of the switches but `il_critic`."""

    def __init__(self, config: Config, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.counts_dead_agents = "dead_agents" in config.released_switches

    def build_operator(self, sizes: Sizes) -> Operator:
        if self.config.operator == "qtran":
            return ReleasedQTRAN(self.config, sizes.state)
        return super().build_operator(sizes)

    def build_strategy(self, sizes: Sizes) -> Strategy:
        return apply_released_clusters(super().build_strategy(sizes), self.config)

    def get_max_gradient_norm(self, group: str) -> float:
        """`clipping`: the authors' code passes an exhausted parameter iterator, so only the critic is clipped."""
        is_unclipped = group != "critic" and "clipping" in self.config.released_switches
        return math.inf if is_unclipped else super().get_max_gradient_norm(group)

    def get_loss_mask(self, batch: Batch) -> Tensor:
        """`dead_agents`: they count, with a uniformly random action and an observation of zeros."""
        if not self.counts_dead_agents:
            return batch.alive_mask
        mask = torch.ones_like(batch.alive_mask)
        return mask if batch.step_mask is None else mask * batch.step_mask.unsqueeze(-1)

    def compute_baselines(self, batch: Batch, pi: Tensor, q: Tensor) -> Tensor:
        """`dead_agents`: their π is uniform."""
        baselines = super().compute_baselines(batch, pi, q)
        if not self.counts_dead_agents:
            return baselines
        return baselines.where(batch.alive_mask > 0, batch.histories.expand_outputs(q.mean(-1)))


class ValueHeadLearner(Learner):
    """`il_critic`: flat IL has no Q but a value head on π's second hidden layer, and takes one unclipped step."""

    def build_critic(self, sizes: Sizes) -> None:
        self.value = Linear(self.config.agent_hidden, 1)
        self.operator, self.strategy = self.build_operator(sizes), None

    def get_network_groups(self) -> dict[str, list[nn.Module]]:
        return {"policy": [self.policy, self.value]}

    def get_max_gradient_norm(self, group: str) -> float:
        return math.inf

    def compute_features(self, batch: Batch) -> Tensor:
        return apply_layers(batch.histories.rows, self.policy.hidden1, self.policy.hidden2)

    def compute_action_values(self, batch: Batch) -> Tensor:
        return batch.histories.expand_outputs(self.value(self.compute_features(batch)).squeeze(-1))

    @torch.no_grad()
    def compute_advantages(self, batch: Batch, returns: Tensor, pi: Tensor) -> Tensor:
        return returns.unsqueeze(-1) - self.compute_action_values(batch)

    def update(self, batch: Batch, rng: RandomGenerator, step_optimizer: StepOptimizer) -> UpdateResult:
        histories, alive = batch.histories, batch.alive_mask
        returns, features = (
            compute_returns(self.kernels, batch.rewards, batch.is_last, self.gamma),
            self.compute_features(batch),
        )
        v = histories.expand_outputs(self.value(features).squeeze(-1)) * alive
        values = Values(v, v, alive, batch.states, batch.step_mask)
        critic_loss = self.operator.loss(values, self.compute_target(batch, returns.squeeze(-1), values))
        pi = self.policy.compute_probabilities(histories.rows, logits=self.policy.output(features))
        log_pi = compute_log_probabilities(histories, pi, batch.actions)
        step_optimizer("policy", compute_score_function_loss(log_pi, returns - v.detach(), alive) + critic_loss)
        return UpdateResult()
