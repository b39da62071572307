"""The paper's actor-critic, which VAST and the flat baselines share."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from vastlib.config import Config
from vastlib.method.batch import Batch, RandomGenerator, Sizes
from vastlib.method.components import assign_subteams, build_operator, build_strategy
from vastlib.method.factorization import AgentValues, AssignmentObjective, build_operator_inputs
from vastlib.method.kernels import KernelModule
from vastlib.method.losses import compute_log_probabilities, compute_returns, compute_score_function_loss
from vastlib.method.networks import MLP, Policy
from vastlib.method.operators import IL, Operator, Values
from vastlib.method.strategies import Assignment, Strategy


class StepOptimizer(Protocol):
    """Takes one optimizer step on a `loss` (...) for a `group` of networks, at a multiple of the learning rate."""

    def __call__(self, group: str, loss: Tensor, rate_scale: Tensor | None = None) -> None: ...


class UpdateResult(NamedTuple):
    """What an update measured."""

    subteam_sizes: Tensor | None = None  # (..., steps, K), under VAST
    critic_error: Tensor | None = None  # (...), under PPO


class Learner(KernelModule):
    """The policy π, the local critic Q, the operator Ψ and, under VAST, the strategy X."""

    strategy: Strategy | None

    def __init__(self, config: Config, sizes: Sizes) -> None:
        super().__init__()
        self.config, self.k, self.gamma = config, config.k, config.discount
        self.policy = Policy(sizes, config.agent_hidden)
        self.build_critic(sizes)

    def update(self, batch: Batch, rng: RandomGenerator, step_optimizer: StepOptimizer) -> UpdateResult:
        """Take one step each for the critic, the assignment and the policy."""
        returns = compute_returns(self.kernels, batch.rewards, batch.is_last, self.gamma).squeeze(-1)
        assignment = self.draw_assignment(batch, rng)
        agents = self.compute_agent_values(batch, self.q(batch.histories.rows))
        values = self.build_values(batch, agents, assignment.subteams)
        target = self.compute_target(batch, returns, values)
        objective = self.build_assignment_objective(assignment, agents, values, target)
        step_optimizer("critic", self.operator.loss(values, target))

        pi = self.policy.compute_probabilities(batch.histories.rows)
        advantages = self.compute_advantages(batch, returns, pi)
        if objective is not None:
            step_optimizer("assignment", objective.compute_loss(advantages))
        log_pi = compute_log_probabilities(batch.histories, pi, batch.actions)
        step_optimizer("policy", compute_score_function_loss(log_pi, advantages, batch.alive_mask))
        return UpdateResult(None if self.strategy is None else values.members)

    def draw_assignment(self, batch: Batch, rng: RandomGenerator) -> Assignment:
        """Draw the sub-teams of each step. A flat method has none."""
        return Assignment(None) if self.strategy is None else assign_subteams(self.strategy, batch, self.k, rng)

    def compute_agent_values(self, batch: Batch, q: Tensor) -> AgentValues:
        """Select the values of the taken and of the greedy actions from `q`, Q's output for each history row."""
        histories, greedy = batch.histories, None
        if self.operator.needs_greedy:
            greedy = histories.expand_outputs(self.policy.mask_forbidden(q, histories.rows).max(-1).values)
        return AgentValues(histories.select_choices(q, batch.actions), greedy, self.get_loss_mask(batch))

    def build_values(self, batch: Batch, agents: AgentValues, subteams: Tensor | None) -> Values:
        """Return Ψ's inputs: the agents' values, summed by sub-team under VAST (Eq. 4)."""
        state = batch.states if self.operator.accepts_compressed_state else batch.state
        return build_operator_inputs(agents, subteams, self.k, state, batch.step_mask)

    @torch.no_grad()
    def compute_target(self, batch: Batch, returns: Tensor, values: Values) -> Tensor:
        """Return the critic's target (..., steps): the return, or with λ < 1 the λ-return on Ψ's own estimates."""
        if self.config.trace_decay == 1:
            return returns
        estimates = self.operator(values).unsqueeze(-1)
        return compute_returns(
            self.kernels, batch.rewards, batch.is_last, self.gamma, estimates, self.config.trace_decay
        ).squeeze(-1)

    def build_assignment_objective(
        self, assignment: Assignment, agents: AgentValues, values: Values, target: Tensor
    ) -> AssignmentObjective | None:
        """Return X's objective, or `None` if X does not learn."""
        if self.strategy is None or assignment.log_probabilities is None:
            return None
        return AssignmentObjective(self.strategy, assignment, agents, self.operator, values, target)

    @torch.no_grad()
    def compute_advantages(self, batch: Batch, returns: Tensor, pi: Tensor) -> Tensor:
        """Return A_i = R_t − V(τ_i), of shape (..., steps, agents)."""
        return returns.unsqueeze(-1) - self.compute_baselines(batch, pi, self.q(batch.histories.rows))

    def compute_baselines(self, batch: Batch, pi: Tensor, q: Tensor) -> Tensor:
        """Return V(τ_i) = Σ_a π(a | τ_i) Q(τ_i, a), of shape (..., steps, agents)."""
        return batch.histories.expand_outputs((pi * q).sum(-1))

    def compute_action_values(self, batch: Batch) -> Tensor:
        """Return each agent's value for display, of shape (..., steps, agents)."""
        return batch.histories.select_choices(self.q(batch.histories.rows), batch.actions)

    def get_loss_mask(self, batch: Batch) -> Tensor:
        """Return the mask of the agent-steps that the critic and the assignment learn from."""
        return batch.alive_mask

    def build_critic(self, sizes: Sizes) -> None:
        """Create all networks other than π."""
        self.q = MLP(sizes.history, self.config.agent_hidden, sizes.actions)
        self.operator = self.build_operator(sizes)
        self.strategy = self.build_strategy(sizes) if self.config.is_vast else None

    def build_operator(self, sizes: Sizes) -> Operator:
        operator = build_operator(self.config.operator, self.k, sizes.state, self.config.central_hidden)
        if isinstance(operator, IL):
            operator.counts_empty_inputs = self.config.is_vast
        return operator

    def build_strategy(self, sizes: Sizes) -> Strategy:
        return build_strategy(self.config.assignment, self.k, sizes, self.config.central_hidden)

    def get_network_groups(self) -> dict[str, list[nn.Module]]:
        """Return the networks that share an optimizer. The names and the order are keys of stored moments."""
        critic = [module for name, module in self.named_children() if name not in ("policy", "strategy")]
        return {"critic": critic, "assignment": [self.strategy] if self.strategy else [], "policy": [self.policy]}

    def get_max_gradient_norm(self, group: str) -> float:
        return self.config.clip
