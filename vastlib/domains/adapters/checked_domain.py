"""Validation of a custom `Domain` subclass, whose arrays go to compiled kernels that check no bounds."""

import weakref
from typing import Any

import numpy as np

from vastlib.config import Config
from vastlib.domains.base import Domain

_SIZE_ATTRIBUTES = ("steps", "action_count", "observation_size", "state_size")


class CheckedDomain(Domain):
    """Forwards to an instance of the class `config.domain`, and raises an error where it violates the interface."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.domain: Domain = config.domain.value(config)
        self._finalizer = weakref.finalize(self, self.domain.close)
        self._has_positions = config.domain_spec.has_positions
        for name in ("n", "episodes"):
            self._check_condition(
                getattr(self.domain, name, None) == getattr(config, name),
                f"__init__ must call super().__init__(config), and keep {name}={getattr(config, name)}",
            )
        for name in _SIZE_ATTRIBUTES:
            size: Any = getattr(self.domain, name, None)
            self._check_condition(
                isinstance(size, int | np.integer) and size > 0, f"{name} must be a positive integer; got {size!r}"
            )
            setattr(self, name, int(size))
        self.one_hot, self.constant_state = self.domain.one_hot, self.domain.constant_state
        self._check_condition(
            not self.one_hot or self.observation_size == self.n,
            f"observation_size must be n={self.n}, since one_hot is True; got {self.observation_size}",
        )
        self._check_condition(
            not config.domain_spec.one_step or self.steps == 1,
            f"steps must be 1, since domain_spec.one_step is True; got {self.steps}",
        )

    def close(self) -> None:
        self._finalizer()

    def reset(self, rng: np.random.Generator) -> None:
        self.domain.reset(rng)
        self._check_condition(getattr(self.domain, "rng", None) is rng, "reset must call super().reset(rng)")
        self._copy_attributes()
        self._check_condition(self.running.all(), f"running must be all True after reset; got {self.running}")

    def step(self, actions: np.ndarray) -> np.ndarray:
        was_running = self.running
        rewards = self._check_array("step()", self.domain.step(actions), (), np.number, was_running)
        self._copy_attributes()
        self._check_condition((self.running <= was_running).all(), "running must stay False until the next reset")
        return rewards

    def get_observations(self) -> np.ndarray:
        shape, acting = (self.n, self.observation_size), self.alive & self.running[:, None]
        return self._check_array("get_observations()", self.domain.get_observations(), shape, np.float32, acting)

    def get_states(self) -> np.ndarray:
        shape = (self.state_size,)
        states = self._check_array("get_states()", self.domain.get_states(), shape, np.float32, self.running)
        if self.constant_state:
            self._check_condition(
                (states == states[0]).all(), "constant_state is True, but the episodes' states differ"
            )
        return states

    def estimate_episode_cost(self) -> tuple[int, float, float]:
        """Also run one step, so that most violations are reported before a sweep starts."""
        self.reset(np.random.default_rng(0))
        self.get_observations()
        self.get_states()
        self.step(np.zeros((self.episodes, self.n), np.int64))
        return self.domain.estimate_episode_cost()

    def _copy_attributes(self) -> None:
        self.running = self._check_array("running", self.domain.running, (), np.bool).copy()
        self.alive = self._check_array("alive", self.domain.alive, (self.n,), np.bool)
        self.scores = self._check_array("scores", self.domain.scores, (), np.number)
        if self._has_positions:
            self.positions = self._check_array("positions", self.domain.positions, (self.n, 2), np.number, self.alive)

    def _check_array(self, name: str, array: Any, shape: tuple[int, ...], dtype: type, used: Any = ...) -> np.ndarray:
        """Return `array` if it has the shape (episodes, *shape) and the dtype, and `array[used]` is finite."""
        shape = (self.episodes, *shape)
        is_array = isinstance(array, np.ndarray)
        if not (is_array and array.shape == shape and np.issubdtype(array.dtype, dtype)):
            actual = f"shape {array.shape} and dtype {array.dtype}" if is_array else type(array).__name__
            self._check_condition(
                False, f"{name} must be a numpy array of shape {shape} and dtype {dtype.__name__}; got {actual}"
            )
        self._check_condition(np.isfinite(array[used]).all(), f"{name} must be finite; got NaN or infinity")
        return np.ascontiguousarray(array)

    def _check_condition(self, condition: object, message: str) -> None:
        if not condition:
            self.close()
            raise ValueError(f"{type(self.domain).__name__}.{message}.")
