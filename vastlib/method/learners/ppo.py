"""PPO (Schulman et al., 2017) with any of the critics, and the baselines IPPO and MAPPO. None is in the paper."""

import torch
from torch import Tensor

from vastlib.config import Config
from vastlib.method.batch import Batch, RandomGenerator, Sizes
from vastlib.method.factorization import AgentValues, sum_subteam_values
from vastlib.method.histories import take_steps
from vastlib.method.kernels import Kernels
from vastlib.method.learners.a2c import Learner, StepOptimizer, UpdateResult
from vastlib.method.losses import (
    MIN_PROBABILITY,
    average_agent_steps,
    average_steps,
    compute_log_probabilities,
    compute_returns,
)
from vastlib.method.networks import MLP, Linear
from vastlib.method.operators import IL, Values

MIN_MINIBATCH_STEPS = 50


def standardize_values(values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Standardize `values` (..., steps, columns) over `mask`. Also return their mean and deviation (..., 1, 1).

    No epsilon is added to the deviation, since it would erase a faint signal.
    """
    values = values.double()
    mean = average_agent_steps(values, mask)[..., None, None]
    deviation = average_agent_steps((values - mean).square(), mask).sqrt()[..., None, None]
    return ((values - mean) / _replace_zeros(deviation)).float(), mean, deviation


def _replace_zeros(divisor: Tensor) -> Tensor:
    return divisor.masked_fill(divisor == 0, 1)


def compute_gae(
    kernels: Kernels, batch: Batch, estimates: Tensor, gamma: float, trace_decay: float, bootstraps: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """Compute generalized advantage estimates (Schulman et al., 2016).

    Estimates and targets are in standard deviations of the batch's returns from their mean. So the scale of the
    rewards has no effect, even at GaussianSqueeze[800]'s 1e-108.

    Args:
        estimates: The critic's, of shape (..., steps, 1) or (..., steps, agents).
        bootstraps: Whether the critic's targets are λ-returns rather than returns.

    Returns:
        The standardized advantages (..., steps, agents), the critic's targets (..., steps, 1 or agents), and the
        estimates' mean squared error (...).
    """
    rewards = batch.rewards / _replace_zeros(batch.rewards.abs().amax(-1, keepdim=True))
    step_mask = torch.ones_like(batch.rewards) if batch.step_mask is None else batch.step_mask
    returns = compute_returns(kernels, rewards, batch.is_last, gamma)
    returns, mean, deviation = standardize_values(returns, step_mask.unsqueeze(-1))
    values = mean + deviation * estimates
    targets = compute_returns(kernels, rewards, batch.is_last, gamma, values, trace_decay)
    advantages, _, _ = standardize_values((targets - values).expand_as(batch.alive_mask), batch.alive_mask)
    error = average_steps((estimates - returns).square().mean(-1), batch.step_mask)
    return advantages, ((targets - mean) / _replace_zeros(deviation)).float() if bootstraps else returns, error


def compute_clipped_loss(ratios: Tensor, advantages: Tensor, mask: Tensor, ratio_clip: float) -> Tensor:
    """Return the masked mean of −min(ρA, clip(ρ, 1 − ε, 1 + ε) A), for tensors of shape (..., steps, agents)."""
    gains = torch.minimum(ratios * advantages, ratios.clamp(1 - ratio_clip, 1 + ratio_clip) * advantages)
    return -average_agent_steps(gains, mask)


def compute_clock_features(batch: Batch) -> Tensor:
    """Return the time and the fraction of living agents, of shape (..., steps, 2)."""
    return torch.stack([(batch.times / 25).log1p(), batch.alive_mask.mean(-1)], -1)


class PPO(Learner):
    """The team's value is Ψ of the agents' values V(τ_i) = Σ_a π(a | τ_i) Q(τ_i, a), and GAE is built on it.

    Neither observations nor states show the remaining time, so a small network of the clock is added to every critic.
    """

    epoch: Tensor

    def __init__(self, config: Config, sizes: Sizes) -> None:
        if config.episodes == 1 and config.domain_spec.one_step:
            raise ValueError("episodes must be at least 2 for PPO in a one-step domain, to compare steps; got 1.")
        super().__init__(config, sizes)
        self.clock = MLP(2, config.agent_hidden, 1)
        # Ψ is fitted to the values of actions, but evaluated at their means. For QMIX, which is convex, that is biased,
        # and a critic that learns from its own estimates then diverges. The same may hold for a custom operator.
        self.bootstraps = config.operator in ("il", "vdn", "qtran")
        self.decay_epochs = config.decay_epochs or config.epochs or 1
        self.register_buffer("epoch", torch.zeros((), dtype=torch.int64))

    def update(self, batch: Batch, rng: RandomGenerator, step_optimizer: StepOptimizer) -> UpdateResult:
        """Take one step for the assignment, and several passes of minibatch steps for the critic and the policy."""
        config, assignment = self.config, self.draw_assignment(batch, rng)
        subteams = assignment.subteams
        with torch.no_grad():
            pi = self.policy.compute_probabilities(batch.histories.rows)
            old_log_pi = compute_log_probabilities(batch.histories, pi, batch.actions)
            clock_values = self.clock(compute_clock_features(batch))
            estimates = self.estimate_values(batch, subteams, pi) + clock_values
            advantages, targets, error = compute_gae(
                self.kernels, batch, estimates, self.gamma, config.gae_lambda, self.bootstraps
            )
        if assignment.log_probabilities is not None:
            with torch.no_grad():
                agents = self.compute_agent_values(batch, self.q(batch.histories.rows))
            values, target = self.build_values(batch, agents, subteams), (targets - clock_values).squeeze(-1)
            objective = self.build_assignment_objective(assignment, agents, values, target)
            assert objective is not None
            step_optimizer("assignment", objective.compute_loss(advantages))

        rate_scale = config.policy_boost * (1 - self.epoch.double() / self.decay_epochs).clamp(min=0)
        entropy_weight = config.entropy * (1 - self.epoch / min(self.decay_epochs, config.bonus_epochs)).clamp(min=0)
        step_count = batch.rewards.shape[-1]
        minibatch_count = max(1, min(config.minibatches, step_count // MIN_MINIBATCH_STEPS))
        for _ in range(config.passes):
            order = torch.as_tensor(rng.permutation(step_count), device=advantages.device)
            for steps in order.tensor_split(minibatch_count, -1):
                minibatch = batch.take_steps(steps)
                residuals = take_steps(targets, steps) - self.clock(compute_clock_features(minibatch))
                minibatch_subteams = None if subteams is None else take_steps(subteams, steps)
                step_optimizer("critic", self.compute_critic_loss(minibatch, minibatch_subteams, residuals))
                loss, entropy = self.compute_policy_terms(
                    minibatch, take_steps(old_log_pi, steps), take_steps(advantages, steps)
                )
                step_optimizer("policy", loss - entropy_weight * entropy, rate_scale)
        self.epoch.add_(1)
        return UpdateResult(None if subteams is None else sum_subteam_values(batch.alive_mask, subteams, self.k), error)

    def compute_policy_terms(self, batch: Batch, old_log_pi: Tensor, advantages: Tensor) -> tuple[Tensor, Tensor]:
        """Return the clipped loss and the mean entropy, both of shape (...)."""
        histories, pi = batch.histories, self.policy.compute_probabilities(batch.histories.rows)
        ratios = (compute_log_probabilities(histories, pi, batch.actions) - old_log_pi).exp()
        entropies = histories.expand_outputs(-(pi * pi.clamp(min=MIN_PROBABILITY).log()).sum(-1))
        loss = compute_clipped_loss(ratios, advantages, batch.alive_mask, self.config.ratio_clip)
        return loss, average_agent_steps(entropies, batch.alive_mask)

    def estimate_values(self, batch: Batch, subteams: Tensor | None, pi: Tensor) -> Tensor:
        """Return the value before the actions: (..., steps, 1), or (..., steps, agents) if each agent has its own."""
        q = self.q(batch.histories.rows)
        _, greedy, mask = self.compute_agent_values(batch, q)
        agents = AgentValues(self.compute_baselines(batch, pi, q), greedy, mask)
        return self.operator(self.build_values(batch, agents, subteams)).unsqueeze(-1)

    def compute_critic_loss(self, batch: Batch, subteams: Tensor | None, targets: Tensor) -> Tensor:
        """Return the critic's loss (...) for `targets` in the shape of `estimate_values`."""
        agents = self.compute_agent_values(batch, self.q(batch.histories.rows))
        return self.operator.loss(self.build_values(batch, agents, subteams), targets.squeeze(-1))

    def build_values(self, batch: Batch, agents: AgentValues, subteams: Tensor | None) -> Values:
        """Divide Ψ's inputs by the root of the number of agents in one estimate, so that Q stays near 1 at any N."""
        values = super().build_values(batch, agents, subteams)
        scale = ((self.k if isinstance(self.operator, IL) else 1) / self.config.n) ** 0.5
        return Values(scale * values.taken, scale * values.greedy, values.members, values.state, values.step_mask)


class ValuePPO(PPO):
    """PPO whose critic is a value function, with no Q, no Ψ and no sub-teams."""

    def compute_values(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def estimate_values(self, batch: Batch, subteams: Tensor | None, pi: Tensor) -> Tensor:
        return self.compute_values(batch)

    def compute_critic_loss(self, batch: Batch, subteams: Tensor | None, targets: Tensor) -> Tensor:
        return average_steps((self.compute_values(batch) - targets).square().mean(-1), batch.step_mask)

    def compute_action_values(self, batch: Batch) -> Tensor:
        return self.compute_values(batch).expand_as(batch.alive_mask)


class IPPO(ValuePPO):
    """Each agent has its own value V(τ_i). A dead agent keeps one, since the team's rewards continue."""

    def build_critic(self, sizes: Sizes) -> None:
        self.v, self.strategy = MLP(sizes.history, self.config.agent_hidden, 1), None

    def compute_values(self, batch: Batch) -> Tensor:
        return batch.histories.expand_outputs(self.v(batch.histories.rows).squeeze(-1))


class MAPPO(ValuePPO):
    """One central value, from the clock and the mean of an embedding of every agent's history."""

    def build_critic(self, sizes: Sizes) -> None:
        embedding_size = self.config.agent_hidden
        self.embedding, self.strategy = Linear(sizes.history, embedding_size, has_elu=True), None
        self.v = MLP(embedding_size + 2, self.config.central_hidden, 1)

    def compute_values(self, batch: Batch) -> Tensor:
        mean_embedding = batch.histories.sum_agents(self.embedding(batch.histories.rows)) / self.config.n
        return self.v(torch.cat([mean_embedding, compute_clock_features(batch)], -1))
