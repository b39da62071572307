"""The interface between a domain and the training loop."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from vastlib.config import Config, DomainSpec

if TYPE_CHECKING:
    from vastlib.domains.adapters.space_encoder import SpaceEncoder


class Domain(ABC):
    """A batch of episodes that step together. A method may overwrite the array that it returned before.

    Args:
        config: The run's settings, which give `self.n` agents and `self.episodes` episodes.
    """

    domain_spec = DomainSpec("a custom domain", (1,), 1_000, False)
    """A subclass's title, its default `n` and `epochs`, and whether it has `positions`."""
    steps: int
    """The maximum length of an episode."""
    action_count: int
    """The number of actions of each agent."""
    observation_size: int
    """The number of features of one agent's observation."""
    state_size: int
    """The number of features of the state."""
    one_hot = False
    """Whether, in a single step with a constant state, each agent i acts on the one-hot vector of i."""
    constant_state = False
    """Whether the state is the same in all steps and episodes. Training then reads it once per batch."""
    space_encoder: "SpaceEncoder | None" = None
    """The encoding of an external environment's spaces. Its observations end in flags for the masked actions."""
    positions: np.ndarray | None = None
    """Each agent's (x, y), of shape (episodes, n, 2), if the domain has positions."""

    def __init__(self, config: Config) -> None:
        self.n, self.episodes = config.n, config.episodes
        self.alive = np.ones((self.episodes, self.n), bool)
        self.running = np.ones(self.episodes, bool)  # False once an episode has reached a terminal state
        self.scores = np.zeros(self.episodes)

    def reset(self, rng: np.random.Generator) -> None:
        """Start all episodes. Until the next reset, all random numbers must come from `rng`, kept as `self.rng`."""
        self.rng = rng
        self.alive[:] = self.running[:] = True
        self.scores[:] = 0

    def close(self) -> None:  # noqa: B027
        """Release any external resources."""

    def estimate_episode_cost(self) -> tuple[int, float, float]:
        """Return an episode's step count, its fraction of non-zero observation entries, and its extra CPU seconds."""
        return self.steps, 1 / 3, 0

    @abstractmethod
    def step(self, actions: np.ndarray) -> np.ndarray:
        """Advance the running episodes, and update `scores`, `alive` and `running`.

        Args:
            actions: Integers in [0, action_count), of shape (episodes, n). Ignore those of dead agents and of
                episodes that have ended.

        Returns:
            The team rewards, of shape (episodes,).
        """

    @abstractmethod
    def get_observations(self) -> np.ndarray:
        """Return float32 observations of shape (episodes, n, observation_size). Only living agents' rows are read."""

    @abstractmethod
    def get_states(self) -> np.ndarray:
        """Return float32 states of shape (episodes, state_size)."""
