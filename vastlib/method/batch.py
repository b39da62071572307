"""The data that one update reads."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from vastlib.method.histories import Histories, take_steps
from vastlib.method.kernels import Rows


class Sizes(NamedTuple):
    """The widths of the networks' inputs and outputs. The field names are keys in stored runs."""

    history: int  # the features of an agent's input τ_i
    state: int
    actions: int
    masked: bool = False  # whether a history ends in one flag per action, which is 1 if the action is forbidden


class RandomGenerator(Protocol):
    """The part of `numpy.random.Generator` that the method uses. Results may be arrays or tensors."""

    def random(self, size: Any, dtype: Any) -> Any: ...

    def integers(self, high: int, /, *, size: Any) -> Any: ...

    def permutation(self, count: int, /) -> Any: ...


@dataclass
class StrategyInput:
    """What a strategy may read. The properties are the documented protocol for custom strategies."""

    histories: Histories  # a dead agent's history is all zeros
    states: Rows  # (..., steps, features), or with one step if the state is constant
    alive_mask: Tensor  # (..., steps, agents): 1.0 for a living agent, else 0.0
    agent_positions: Tensor | None  # (..., steps, agents, 2)

    @property
    def observations(self) -> Tensor:
        """A tensor of shape (steps, agents, features)."""
        return self.histories.to_dense()

    @property
    def state(self) -> Tensor:
        """A tensor of shape (steps, features)."""
        return self.states.to_dense().expand(*self.alive_mask.shape[:-1], -1)

    @property
    def alive(self) -> Any:
        """A boolean numpy array of shape (steps, agents)."""
        return (self.alive_mask > 0).numpy(force=True)

    @property
    def positions(self) -> Any:
        """A numpy array of shape (steps, agents, 2), or `None`."""
        return None if self.agent_positions is None else self.agent_positions.float().numpy(force=True)


@dataclass
class Batch(StrategyInput):
    """The steps of several episodes, one episode after another."""

    actions: Tensor  # (..., steps, agents)
    rewards: Tensor  # (..., steps), in float64
    is_last: Tensor  # (..., steps): whether the step ends its episode
    times: Tensor  # (..., steps): the step's index in its episode
    step_mask: Tensor | None = None  # (..., steps): 0.0 for padding, where no agent is alive and the reward is 0

    def take_steps(self, steps: Tensor) -> "Batch":
        """Return the minibatch of `steps` (..., count)."""
        names = ("alive_mask", "agent_positions", "actions", "rewards", "is_last", "times", "step_mask")
        tensors = {name: getattr(self, name) for name in names}
        taken: dict[str, Any] = {name: None if x is None else take_steps(x, steps) for name, x in tensors.items()}
        states = self.states if self.states.shape[-2] == 1 else take_steps(self.states, steps)
        return Batch(self.histories.take_steps(steps), states, **taken)
