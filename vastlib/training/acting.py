"""Apply a trained policy to PettingZoo's dictionaries of observations."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch

from vastlib.config import Config
from vastlib.domains.adapters.space_encoder import SpaceEncoder, format_agent_name
from vastlib.method.histories import NO_ACTION, append_to_histories
from vastlib.method.networks import Policy


class Actor:
    """Keeps each agent's history during an episode, and selects its actions.

    Args:
        config: The run's settings.
        policy: The trained policy.
        sizes: The run's stored network sizes.
        interface: The result of `SpaceEncoder.to_dict`, or None if the run had no external environment.
    """

    def __init__(self, config: Config, policy: Policy, sizes: dict[str, int], interface: dict[str, Any] | None) -> None:
        self.policy, self.history_length = policy, config.history
        self.action_count, self.history_size = sizes["actions"], sizes["history"]
        self.observation_size = (self.history_size + self.action_count) // config.history - self.action_count
        self.encoder = SpaceEncoder.from_dict(interface) if interface else None
        self.rng = np.random.default_rng()
        self.reset()

    def reset(self, seed: int | None = None, env: Any = None) -> None:
        """Clear the histories. `seed` fixes the samples, and `env.agents` lists the agents that act at each step."""
        self.env, self.rng = env, self.rng if seed is None else np.random.default_rng(seed)
        self.previous_steps: dict[Hashable, tuple[np.ndarray, int]] = {}  # each agent's history and action index
        self.env_type_indices: dict[Hashable, int] = {}

    @torch.no_grad()
    def act(self, observations: Mapping, infos: Mapping | None, greedy: bool) -> dict:
        """Return {agent: action} for PettingZoo's `observations` and `infos`: the most probable one if `greedy`."""
        if not isinstance(observations, Mapping):
            raise TypeError(
                "observations must be a dictionary, as in `observations, infos = env.reset()`; "
                f"got {type(observations).__name__}."
            )
        if self.env is not None:
            active_agents = set(self.env.agents)
            observations = {agent: value for agent, value in observations.items() if agent in active_agents}
        type_indices, histories = self._encode_observations(observations, infos)
        if not type_indices:
            return {}
        if not np.isfinite(histories).all():
            raise ValueError("An observation is not finite in float32. Wrap the environment to replace such values.")
        if self.history_length > 1:
            vectors, first_step = histories, (np.zeros(self.history_size, np.float32), NO_ACTION)
            previous_steps = [self.previous_steps.get(agent, first_step) for agent in type_indices]
            histories, previous_actions = map(np.array, zip(*previous_steps))
            actions, observations_tensor = torch.from_numpy(previous_actions), torch.from_numpy(vectors)
            append_to_histories(torch.from_numpy(histories), actions, observations_tensor, self.action_count)
        inputs = torch.from_numpy(histories).to(next(self.policy.parameters()))
        probabilities = self.policy(inputs).float().numpy(force=True)
        action_indices = (probabilities.argmax(1) if greedy else self._sample_actions(probabilities)).tolist()
        self.previous_steps = dict(zip(type_indices, zip(histories, action_indices)))
        if self.encoder is not None:
            action_indices = list(map(self.encoder.decode_action, type_indices.values(), action_indices))
        return dict(zip(type_indices, action_indices))

    def _sample_actions(self, probabilities: np.ndarray) -> np.ndarray:
        """Draw one index per row of (agents, actions) probabilities, by inverting the distribution function."""
        cumulative = probabilities.cumsum(1)
        thresholds = self.rng.random((len(cumulative), 1), np.float32) * cumulative[:, -1:]
        return (cumulative[:, :-1] <= thresholds).sum(1)

    def _encode_observations(self, observations: Mapping, infos: Mapping | None) -> tuple[dict, np.ndarray]:
        """Return the type index of each agent that acts, and their vectors, of shape (agents, observation_size)."""
        encoder = self.encoder
        if encoder is None:
            for agent, observation in observations.items():
                if np.shape(observation) != (self.observation_size,):
                    raise ValueError(
                        f"The observation of agent {agent!r} must have the shape ({self.observation_size},), "
                        f"as in training; got {np.shape(observation)}."
                    )
            return dict.fromkeys(observations, 0), np.array(list(observations.values()), np.float32)
        if encoder.has_masks_in_infos and infos is None:
            raise ValueError("This environment has its action masks in infos: call act(observations, infos).")
        type_indices: dict[Hashable, int] = {}
        vectors = np.zeros((len(observations), self.observation_size), np.float32)
        for agent, observation in observations.items():
            if (type_index := self._find_type_index(encoder, agent)) is None:
                continue
            vector = vectors[len(type_indices)]
            if encoder.encode_observation(agent, type_index, observation, (infos or {}).get(agent), vector):
                type_indices[agent] = type_index
            elif self.env is not None:
                raise ValueError(f"The mask of agent {agent!r} forbids every action, but it is in env.agents.")
            else:  # training accepts such a mask only from an agent that has terminated
                vector[:] = 0
        return type_indices, vectors[: len(type_indices)]

    def _find_type_index(self, encoder: SpaceEncoder, key: Hashable) -> int | None:
        """Return None only for a key of the observations that was not an agent in training, such as "common"."""
        if self.env is not None:
            if key not in self.env_type_indices:
                self.env_type_indices[key] = encoder.find_type_index(self.env, key)
            return self.env_type_indices[key]
        name = format_agent_name(key)
        if encoder.type_indices is not None and name in encoder.type_indices:
            return encoder.type_indices[name]
        if name in encoder.non_agent_keys:
            return None
        if encoder.type_indices is None and len(encoder.agent_types) == 1:
            return 0
        raise ValueError(
            f"observations has the key {key!r}, which is not the name of an agent from training. "
            "Call run.reset(env=env) first, so that the environment supplies the agents and their spaces."
        )
