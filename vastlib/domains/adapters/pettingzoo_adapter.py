"""Any PettingZoo `ParallelEnv` with discrete actions, as a domain."""

import math
import time
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv
from pettingzoo.utils.conversions import turn_based_aec_to_parallel_wrapper

from vastlib.config import Config
from vastlib.domains.adapters.space_encoder import (
    COMMON_KEY,
    ENCODING_ERRORS,
    Layout,
    SpaceEncoder,
    build_layout,
    describe_agent_type,
    encode_value,
    format_agent_name,
    infer_layout,
)
from vastlib.domains.adapters.team_reward import TeamReward
from vastlib.domains.base import Domain


def _create_environment(factory: Callable[[], Any], open_environments: ExitStack) -> Any:
    """Return a new environment, which `open_environments` will close even if it is invalid."""
    env = factory()
    if hasattr(env, "close"):
        open_environments.callback(env.close)
    if isinstance(env, AECEnv | turn_based_aec_to_parallel_wrapper):
        raise TypeError(
            "The environment is turn-based (an AECEnv), and VAST needs simultaneous actions. Use its "
            "parallel_env(), or pettingzoo.utils.aec_to_parallel(env) if its state changes only once per round."
        )
    # In a single-agent gymnasium.Env, the spaces are attributes instead of methods.
    if not all(callable(getattr(env, name, None)) for name in ("reset", "step", "observation_space", "action_space")):
        raise TypeError(
            "domain must return a PettingZoo ParallelEnv, with the methods reset, step, observation_space(agent) and "
            f"action_space(agent); got {type(env).__name__}."
        )
    return env


def _get_possible_agents(env: Any) -> list[Hashable]:
    agents = getattr(env, "possible_agents", None)
    return [] if agents is None else list(agents)


def _build_space_encoder(env: Any) -> SpaceEncoder:
    possible_agents = _get_possible_agents(env)
    types = {agent: describe_agent_type(env, agent) for agent in possible_agents or env.agents}
    distinct_types = list({repr(agent_type): agent_type for agent_type in types.values()}.values())
    type_indices = {format_agent_name(agent): distinct_types.index(types[agent]) for agent in possible_agents}
    has_fixed_names = len(type_indices) == len(types) and not any(" at 0x" in name for name in type_indices)
    return SpaceEncoder(distinct_types, type_indices if has_fixed_names else None)


def _find_state_layout(env: Any) -> Layout | None:
    """Return the layout of `env.state()`, or None if the environment has no state."""
    try:
        state = env.state()
    except NotImplementedError:
        return None
    except AttributeError as error:
        if error.name in ("state", "metadata"):  # ParallelEnv.state reads `metadata` for its NotImplementedError
            return None
        raise
    if state is None:
        return None
    space = getattr(env, "state_space", None)
    return build_layout(space, "The state") if isinstance(space, spaces.Space) else infer_layout(state)


class _AgentIndexMap:
    """Gives each agent of one episode an index in [0, n). Without `possible_agents`, indices are reused."""

    def __init__(self, env: Any, n: int, encoder: SpaceEncoder) -> None:
        self.env, self.n, self.encoder = env, n, encoder
        self.type_indices: dict[Hashable, int] = {}

    def reset(self) -> None:
        possible_agents = _get_possible_agents(self.env)
        if possible_agents and len(possible_agents) != self.n:
            raise ValueError(
                f"n is {self.n}, but the environment has {len(possible_agents)} possible_agents. "
                "Omit n, and set the number of agents in the function that creates the environment."
            )
        self.has_fixed_indices = bool(possible_agents)
        self.indices = {agent: index for index, agent in enumerate(possible_agents)}
        self.type_indices = {agent: self.type_indices[agent] for agent in possible_agents if agent in self.type_indices}
        self.active_agents: list[Hashable] = []

    def update(self, active_agents: list[Hashable]) -> None:
        if active_agents == self.active_agents and self.has_fixed_indices:
            return
        free_indices = sorted(set(range(self.n)) - set(self.indices.values()), reverse=True)
        for agent in active_agents:
            if agent not in self.indices:
                if self.has_fixed_indices:
                    raise ValueError(f"Agent {agent!r} is in the environment's agents, but not in its possible_agents.")
                if not free_indices:
                    raise ValueError(
                        f"Cannot assign an index to agent {agent!r}: all n={self.n} indices are in use. Increase n."
                    )
                self.indices[agent] = free_indices.pop()
            if agent not in self.type_indices:
                self.type_indices[agent] = self.encoder.find_type_index(self.env, agent)
        if not self.has_fixed_indices:  # released last, so that an index is unused for one step between two agents
            self.indices = {agent: self.indices[agent] for agent in active_agents}
        self.active_agents = active_agents


class PettingZooAdapter(Domain):
    """Steps one environment per episode of the batch. An episode ends when no agent is left, or at `max_steps`.

    Any error closes all the environments.
    """

    space_encoder: SpaceEncoder

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.config, self.steps = config, config.max_steps
        open_environments = ExitStack()
        self._finalizer = weakref.finalize(self, open_environments.close)
        with self._close_on_error():
            self._compute_team_reward = TeamReward(config.team_reward)
            envs = [_create_environment(config.domain.value, open_environments) for _ in range(self.episodes)]
            if len({id(getattr(env, "unwrapped", env)) for env in envs}) < len(envs):
                raise ValueError("domain returned the same environment twice. It must create a new one at each call.")
            envs[0].reset(seed=0)
            if len(envs[0].agents) == 0:
                raise ValueError("The environment has no agents after reset().")
            self.space_encoder = _build_space_encoder(envs[0])
            self._index_maps = [_AgentIndexMap(env, self.n, self.space_encoder) for env in envs]
            self._index_maps[0].reset()  # validates n
            self.action_count, self.observation_size = self.space_encoder.action_count, self.space_encoder.vector_size
            self._observations = np.zeros((self.episodes, self.n, self.observation_size), np.float32)
            # Without a layout, the state is the concatenated observations. An unused state is a single zero.
            self._state_layout = _find_state_layout(envs[0]) if config.reads_state else {"size": 1}
            self.state_size = self._state_layout["size"] if self._state_layout else self._observations[0].size
            self._states = np.zeros((self.episodes, self.state_size), np.float32)
            if config.reads_positions:
                self.positions = np.zeros((self.episodes, self.n, 2), np.float32)

    def close(self) -> None:
        """Close every environment. Further calls do nothing."""
        self._finalizer()

    @contextmanager
    def _close_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    def reset(self, rng: np.random.Generator) -> None:
        super().reset(rng)
        self._step_count = 0
        with self._close_on_error():
            for episode, index_map in enumerate(self._index_maps):
                observations, infos = index_map.env.reset(seed=int(rng.integers(2**31)))
                index_map.reset()
                self._record_step(episode, list(index_map.env.agents), observations, infos)
            self._check_finite()

    def step(self, actions: np.ndarray) -> np.ndarray:
        team_rewards = np.zeros(self.episodes)
        self._step_count += 1
        with self._close_on_error():
            for episode in np.flatnonzero(self.running).tolist():
                team_rewards[episode] = self._step_episode(episode, actions[episode].tolist())
            self._check_finite()
        self.scores += team_rewards
        if self._step_count == self.steps and self.running.any():
            warnings.warn(f"Episodes are truncated at max_steps={self.steps}.", stacklevel=1)
        return team_rewards

    def _step_episode(self, episode: int, action_indices: list[int]) -> float:
        """Step one environment, and return its team reward."""
        index_map, decode_action = self._index_maps[episode], self.space_encoder.decode_action
        env, previous_agents = index_map.env, index_map.active_agents
        actions = {
            agent: decode_action(index_map.type_indices[agent], action_indices[index_map.indices[agent]])
            for agent in previous_agents
        }
        observations, rewards, terminations, truncations, infos = env.step(actions)
        agents = [agent for agent in env.agents if not (terminations.get(agent) or truncations.get(agent))]
        rewards = {agent: rewards[agent] for agent in (*previous_agents, *agents) if agent in rewards}
        team_reward = self._compute_team_reward(rewards)
        if not math.isfinite(team_reward):
            raise ValueError(
                f"The team reward at step {self._step_count} is {team_reward}, from {rewards}. "
                "Rewards must be finite: fix the environment, or clip them in team_reward."
            )
        self._record_step(episode, agents, observations, infos)
        return team_reward

    def _record_step(self, episode: int, agents: list[Hashable], observations: Mapping, infos: Mapping) -> None:
        """Write one episode's rows of the batch's arrays, given its active `agents`."""
        index_map, encoder = self._index_maps[episode], self.space_encoder
        vectors, alive = self._observations[episode], self.alive[episode]
        index_map.update(agents)
        vectors[:], alive[:], self.running[episode] = 0, False, bool(agents)
        for agent in agents:
            index, type_index = index_map.indices[agent], index_map.type_indices[agent]
            alive[index] = True
            if not encoder.encode_observation(agent, type_index, observations[agent], infos.get(agent), vectors[index]):
                raise ValueError(
                    f"The mask of agent {agent!r} forbids every action at step {self._step_count}. "
                    "Each active agent acts at each step, so allow it a no-op action."
                )
        if not agents:
            return
        if len(observations) > len(agents):
            # Without possible_agents, any other key may belong to an agent that is inactive in this step.
            keys = observations.keys() if index_map.has_fixed_indices else observations.keys() & {COMMON_KEY}
            encoder.non_agent_keys.update(map(format_agent_name, keys - index_map.indices.keys()))
        if self._state_layout and self.config.reads_state:
            state, self._states[episode] = index_map.env.state(), 0
            try:
                encode_value(self._state_layout, state, self._states[episode])
            except ENCODING_ERRORS as error:
                raise ValueError(
                    f"state() at step {self._step_count} must be numeric and match state_space or, without one, "
                    f"the first state's keys and shapes: {error}."
                ) from error
        if self.positions is not None:
            positions, indices = self.config.positions.value(index_map.env), [index_map.indices[a] for a in agents]
            try:
                self.positions[episode, indices] = np.reshape([positions[agent] for agent in agents], (len(agents), 2))
            except ENCODING_ERRORS as error:
                raise ValueError(f"positions must return a dictionary of each agent's (x, y): {error!r}.") from error

    def _check_finite(self) -> None:
        for name, array in (("observation", self._observations), ("state", self._states), ("position", self.positions)):
            # The dot product is a fast test, but may overflow.
            if array is not None and not (math.isfinite(np.vdot(array, array)) or np.isfinite(array).all()):
                episode, *agent_axis = np.argwhere(~np.isfinite(array))[0][:-1]
                indices = self._index_maps[episode].indices
                owner = "".join(f" of agent {agent!r}" for agent, index in indices.items() if [index] == agent_axis)
                raise ValueError(
                    f"The {name}{owner} at step {self._step_count} is not finite in float32. "
                    "Fix the environment, or wrap it to replace such values (numpy.nan_to_num)."
                )

    def get_observations(self) -> np.ndarray:
        return self._observations

    def get_states(self) -> np.ndarray:
        return self._states if self._state_layout else self._observations.reshape(self.episodes, -1)

    def estimate_episode_cost(self) -> tuple[int, float, float]:
        """Measure one batch with random actions, which also reports most errors before training starts."""
        start_time = time.process_time()
        densities = self.run_random_policy(np.random.default_rng(0))
        return len(densities), float(np.mean(densities)), time.process_time() - start_time

    def run_random_policy(self, rng: np.random.Generator) -> list[float]:
        """Run one batch with uniform allowed actions. Return each step's fraction of non-zero observation entries."""
        densities: list[Any] = []
        self.reset(rng)
        while self.running.any() and self._step_count < self.steps:
            densities.append(np.count_nonzero(self._observations) / self._observations.size)
            is_masked = self._observations[..., -self.action_count :]
            self.step((rng.random(is_masked.shape) - is_masked).argmax(axis=2))
        return densities
