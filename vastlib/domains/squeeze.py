"""GaussianSqueeze[N]: in one step, the agents' amounts should add up to slightly more than μ."""

import math

import numpy as np

from vastlib.compilation import compile_kernel
from vastlib.config import Config
from vastlib.domains.base import Domain


class Squeeze(Domain):
    """A batch of GaussianSqueeze episodes on the CPU."""

    steps, action_count = 1, 10
    one_hot = constant_state = True

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.observation_size = self.state_size = self.n
        self.mu, self.sigma = float(config.mu), float(config.sigma)

    def step(self, actions: np.ndarray) -> np.ndarray:
        _write_rewards(actions, self.mu, self.sigma, self.scores)
        self.running[:] = False
        return self.scores

    def get_observations(self) -> np.ndarray:
        return np.broadcast_to(np.eye(self.n, dtype=np.float32), (self.episodes, self.n, self.n))

    def get_states(self) -> np.ndarray:
        return np.zeros((self.episodes, self.state_size), np.float32)


@compile_kernel(forceinline=True)
def compute_reward(actions: np.ndarray, mu: float, sigma: float) -> float:
    """Return ζ · exp(−(ζ − μ)² / σ²), where ζ is the sum of one episode's `actions`, of shape (agents,)."""
    zeta = 0
    for agent in range(len(actions)):
        zeta += actions[agent]
    return zeta * math.exp(-(((zeta - mu) / sigma) ** 2))


@compile_kernel()
def _write_rewards(actions: np.ndarray, mu: float, sigma: float, out: np.ndarray) -> None:
    for e in range(len(out)):
        out[e] = compute_reward(actions[e], mu, sigma)
