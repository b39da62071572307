"""One episode of a domain as a PettingZoo environment."""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from vastlib.config import DOMAINS, Config
from vastlib.domains.base import Domain
from vastlib.domains.registry import create_domain


class DomainParallelEnv(ParallelEnv):
    """Every agent's reward is the team's, and `infos[agent]["score"]` is the episode's score so far."""

    render_mode = None

    def __init__(self, config: Config) -> None:
        self.domain = create_domain(config)
        self.metadata = {"name": str(config.domain), "render_modes": []}
        self._indices = {f"agent_{index}": index for index in range(config.n)}
        self.possible_agents = list(self._indices)
        self.agents: list[str] = []
        is_built_in = config.domain in DOMAINS
        observation_low, state_low, high = (0, -1, max(config.n, 5)) if is_built_in else (-np.inf, -np.inf, np.inf)
        observation_space = spaces.Box(observation_low, high, (self.domain.observation_size,))
        self.observation_spaces = dict.fromkeys(self._indices, observation_space)
        self.action_spaces = {agent: spaces.Discrete(self.domain.action_count) for agent in self._indices}
        self.state_space = spaces.Box(state_low, high, (self.domain.state_size,))
        self._rng = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def state(self) -> np.ndarray:
        return self.domain.get_states()[0].copy()

    def close(self) -> None:
        self.domain.close()

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self.domain.reset(self._rng)
        self.agents, self._step_count = self._get_active_agents(), 0
        return self._get_observations(self.agents), self._get_infos(self.agents)

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        if not self.agents:
            raise RuntimeError("No episode is running: call reset() first.")
        joint_action = np.zeros((1, self.domain.n), np.int64)
        for agent in self.agents:
            if actions.get(agent) not in self.action_spaces[agent]:  # the compiled step checks no bounds
                raise ValueError(
                    f"{agent} needs an action from 0 to {self.domain.action_count - 1}; got {actions.get(agent)!r}."
                )
            joint_action[0, self._indices[agent]] = actions[agent]
        reward = float(self.domain.step(joint_action)[0])
        self._step_count += 1
        active_agents, is_last_step = self._get_active_agents(), self._step_count == self.domain.steps
        terminations = dict.fromkeys(self.agents, True) | dict.fromkeys(active_agents, False)
        truncations = {agent: is_last_step and not terminated for agent, terminated in terminations.items()}
        self.agents, agents = [] if is_last_step else active_agents, list(terminations)
        rewards = dict.fromkeys(agents, reward)
        return self._get_observations(agents), rewards, terminations, truncations, self._get_infos(agents)

    def _get_active_agents(self) -> list[str]:
        return [self.possible_agents[index] for index in np.flatnonzero(self.domain.alive[0] & self.domain.running[0])]

    def _get_observations(self, agents: list[str]) -> dict[str, np.ndarray]:
        observations = np.where(self.domain.alive[0, :, None], self.domain.get_observations()[0], 0)
        return {agent: observations[self._indices[agent]] for agent in agents}

    def _get_infos(self, agents: list[str]) -> dict[str, dict[str, float]]:
        return {agent: {"score": float(self.domain.scores[0])} for agent in agents}


def parallel_env(domain: str | type[Domain], n: int | None = None, **settings: Any) -> DomainParallelEnv:
    """Return a domain as a PettingZoo `ParallelEnv`, with the agents `agent_0`, `agent_1` and so on.

    Args:
        domain: The name of a built-in domain, or a `Domain` subclass.
        n: The number of agents.
        settings: Other settings of `Config`, such as `variant` and `layout`.
    """
    return DomainParallelEnv(Config.create(domain, n, **settings | {"episodes": 1}))
