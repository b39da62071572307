"""The factorization as a torch module for other training loops."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from vastlib.backends.cpu.kmeans import ClusteringKernels
from vastlib.config import ASSIGNMENTS, MAX_AGENTS, OPERATORS, count_subteams, parsing
from vastlib.method.batch import Sizes, StrategyInput
from vastlib.method.components import assign_subteams, build_operator, build_strategy, is_built_in
from vastlib.method.factorization import AgentValues, AssignmentObjective, build_operator_inputs
from vastlib.method.histories import Histories
from vastlib.method.kernels import install_kernels
from vastlib.method.operators import Values
from vastlib.method.strategies import Assignment, Spatial


class Losses(NamedTuple):
    critic: Tensor  # Ψ's loss, whose gradient also reaches the agents' values
    assignment: Tensor  # Eq. 6; 0 for a strategy that does not learn


class _TorchGenerator(NamedTuple):
    """Draws from torch's global generator, which `torch.compile` and `torch.func.vmap` support."""

    device: torch.device

    def random(self, size: Any, dtype: Any) -> Tensor:
        return torch.rand(size, dtype=torch.float32, device=self.device)

    def integers(self, high: int, *, size: Any) -> Tensor:
        return torch.randint(high, size, device=self.device)


class Factorization(nn.Module):
    """VAST's Q_tot as a plain torch module, for any leading batch shape.

    Each call draws its sub-teams with torch's global generator, and stores them in `subteams`, of shape (..., n). With
    the built-in parts other than Spatial, it works under `torch.func.vmap` and `torch.compile(fullgraph=True)`.

    :param n: The number of agents.
    :param observation_size: The number of features of an agent's observation.
    :param state_size: The number of features of the state.
    :param eta: The sub-team ratio η. By default 1/4, or 1/n below four agents.
    :param operator: A name as in `Config`, or a custom `Operator`.
    :param assignment: A name as in `Config`, or a custom `Strategy`.
    :param hidden: The width of their hidden layers.
    """

    def __init__(
        self,
        n: int,
        observation_size: int,
        state_size: int,
        eta: float | None = None,
        operator: Any = "qtran",
        assignment: Any = "metagrad",
        hidden: int = 128,
    ) -> None:
        super().__init__()
        self.n = parsing.parse_integer("n", n, 1, MAX_AGENTS)
        eta = max(1 / 4, 1 / self.n) if eta is None else parsing.parse_number("eta", eta, 0, 1)
        self.k, self.sizes = count_subteams(eta, self.n), Sizes(observation_size, state_size, actions=0)
        operator = parsing.parse_component("operator", operator, OPERATORS)
        assignment = parsing.parse_component("assignment", assignment, ASSIGNMENTS)
        self.operator = build_operator(operator, self.k, state_size, hidden)
        self.strategy = build_strategy(assignment, self.k, self.sizes, hidden)
        self.needs_numpy_generator = isinstance(self.strategy, Spatial) or not is_built_in(self.strategy)
        self.subteams: Tensor | None = None
        install_kernels(self, ClusteringKernels())

    def forward(
        self,
        values: Tensor,
        observations: Tensor,
        state: Tensor,
        alive: Tensor | None = None,
        positions: Tensor | None = None,
    ) -> Tensor:
        """Return Q_tot, of shape (...).

        :param values: The agents' values, of shape (..., n).
        :param observations: Of shape (..., n, observation_size).
        :param state: Of shape (..., state_size).
        :param alive: Of shape (..., n). Agents that are not alive count nowhere.
        :param positions: Of shape (..., n, 2), for Spatial.
        """
        _, _, inputs = self._build_inputs(values, None, observations, state, alive, positions)
        return self.operator(inputs).view(values.shape[:-1])

    def losses(
        self,
        values: Tensor,
        observations: Tensor,
        state: Tensor,
        target: Tensor,
        greedy: Tensor | None = None,
        advantages: Tensor | None = None,
        alive: Tensor | None = None,
        positions: Tensor | None = None,
    ) -> Losses:
        """Return the scalar losses `critic` and `assignment`. The other arguments are those of `forward`.

        :param target: The critic's target, of shape (...).
        :param greedy: Each agent's largest value, of shape (..., n). QTRAN needs it.
        :param advantages: Of shape (..., n). By default `target` minus `values`. Synergy does not read them.
        """
        if greedy is None and self.operator.needs_greedy:
            raise ValueError("This operator needs greedy=, each agent's largest value, of shape (..., n); got None.")
        _check_shape("target", target, values.shape[:-1])
        _check_shape("advantages", advantages, values.shape)
        agents, assignment, inputs = self._build_inputs(values, greedy, observations, state, alive, positions)
        target = target.detach().flatten()
        critic_loss = self.operator.loss(inputs, target)
        if assignment.log_probabilities is None:
            return Losses(critic_loss, torch.zeros_like(critic_loss))
        objective = AssignmentObjective(self.strategy, assignment, agents, self.operator, inputs, target)
        advantages = target.unsqueeze(-1) - agents.taken if advantages is None else advantages.reshape(-1, self.n)
        return Losses(critic_loss, objective.compute_loss(advantages))

    def _build_inputs(
        self,
        values: Tensor,
        greedy: Tensor | None,
        observations: Tensor,
        state: Tensor,
        alive: Tensor | None,
        positions: Tensor | None,
    ) -> tuple[AgentValues, Assignment, Values]:
        """Check the shapes, merge the leading axes into one axis of steps, and draw the sub-teams."""
        batch_shape, n = values.shape[:-1], self.n
        alive = torch.ones_like(values) if alive is None else alive
        for name, tensor in (("values", values), ("greedy", greedy), ("alive", alive)):
            _check_shape(name, tensor, (*batch_shape, n))
        _check_shape("observations", observations, (*batch_shape, n, self.sizes.history))
        _check_shape("state", state, (*batch_shape, self.sizes.state))
        _check_shape("positions", positions, (*batch_shape, n, 2))

        mask, state = alive.reshape(-1, n).to(values), state.reshape(-1, self.sizes.state)
        histories = Histories(observations.reshape(-1, n, self.sizes.history), tuple(mask.shape))
        situation = StrategyInput(histories, state, mask, None if positions is None else positions.reshape(-1, n, 2))
        rng: Any = _TorchGenerator(values.device)
        if self.needs_numpy_generator:
            rng = np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))
        assignment = assign_subteams(self.strategy, situation, self.k, rng)
        self.subteams = assignment.subteams.reshape(values.shape)
        agents = AgentValues(values.reshape(-1, n), None if greedy is None else greedy.reshape(-1, n), mask)
        return agents, assignment, build_operator_inputs(agents, assignment.subteams, self.k, state)


def _check_shape(name: str, tensor: Tensor | None, expected_shape: tuple[int, ...]) -> None:
    if tensor is not None and tensor.shape != expected_shape:
        raise ValueError(f"{name} must have the shape {tuple(expected_shape)}; got {tuple(tensor.shape)}.")
