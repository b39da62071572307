"""Small PettingZoo environments, with an option for each variation that the API allows."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Echo(ParallelEnv):
    """Each agent observes a cue of 0, 1 or 2, and earns 1 for answering with the cue of `delay` steps before.

    `lifetimes` gives each agent's half-open range of steps. `masks` is None, "observation" or "infos".
    """

    def __init__(self, lifetimes=None, masks=None, start=0, has_possible_agents=True, delay=0):
        self.lifetimes = lifetimes or {"a": (0, 5), "b": (0, 5)}
        self.masks, self.start, self.delay, self.metadata = masks, start, delay, {}
        self.answer_space = spaces.Discrete(4, start=start)
        if has_possible_agents:
            self.possible_agents = list(self.lifetimes)

    def observation_space(self, agent):
        cue = spaces.Discrete(3, start=self.start)
        return spaces.Dict(cue=cue, action_mask=spaces.MultiBinary(4)) if self.masks == "observation" else cue

    def action_space(self, agent):
        return self.answer_space

    def encode_cue(self, agent, cue):
        return cue + self.start

    def decode_action(self, agent, action):
        assert action in self.action_space(agent)
        return action - self.start

    def reset(self, seed=None, options=None):
        self.rng, self.time, self.cues = np.random.default_rng(seed), 0, {agent: [] for agent in self.lifetimes}
        return self.draw_observations([])

    def draw_observations(self, previous_agents):
        self.agents = [agent for agent, (first, end) in self.lifetimes.items() if first <= self.time < end]
        observations, infos, self.action_masks = {"common": None} if hasattr(self, "possible_agents") else {}, {}, {}
        for agent in dict.fromkeys([*previous_agents, *self.agents]):
            cue = int(self.rng.integers(3))
            self.cues[agent].append(cue)
            # The mask forbids action 3 and one wrong answer.
            self.action_masks[agent] = mask = np.array([a not in (3, (cue + 1) % 3) for a in range(4)], np.int8)
            encoded = self.encode_cue(agent, cue)
            observations[agent] = {"cue": encoded, "action_mask": mask} if self.masks == "observation" else encoded
            infos[agent] = {"action_mask": mask} if self.masks == "infos" else {}
        return observations, infos

    def step(self, actions):
        previous_agents, rewards = self.agents, {}
        for agent in previous_agents:
            answer, cues = self.decode_action(agent, actions[agent]), self.cues[agent]
            assert not self.masks or self.action_masks[agent][answer]
            rewards[agent] = float(answer == cues[max(len(cues) - 1 - self.delay, 0)])
        self.time += 1
        observations, infos = self.draw_observations(previous_agents)
        is_odd_step = self.time % 2 == 1  # agents terminate in odd steps, and are truncated in even ones
        terminations = {agent: agent not in self.agents and is_odd_step for agent in infos}
        truncations = {agent: agent not in self.agents and not is_odd_step for agent in infos}
        return observations, rewards, terminations, truncations, infos


class Mixed(Echo):
    """Each of three agents has different observation and action spaces."""

    OBSERVATION_SPACES = (
        spaces.Box(-1, 1, (3,)),
        spaces.Box(0, 255, (3, 2, 3), np.uint8),
        spaces.Dict(a=spaces.Tuple([spaces.MultiDiscrete([3, 2], start=[1, 1])])),
    )
    ACTION_SPACES = (spaces.Discrete(3, start=-1), spaces.MultiDiscrete([3, 2]), spaces.MultiBinary(2))

    def __init__(self):
        super().__init__(dict.fromkeys(range(3), (0, 5)))

    def observation_space(self, agent):
        return self.OBSERVATION_SPACES[agent]

    def action_space(self, agent):
        return self.ACTION_SPACES[agent]

    def encode_cue(self, agent, cue):
        if agent == 0:
            return np.eye(3, dtype=np.float32)[cue]
        if agent == 1:
            return np.eye(3, dtype=np.uint8)[cue, :, None, None].repeat(2, 1).repeat(3, 2) * 255
        return {"a": ([3 - cue, 1],)}

    def decode_action(self, agent, action):
        assert action in self.ACTION_SPACES[agent]
        return action + 1 if agent == 0 else action[0] if agent == 1 else action.sum()


def make_echo_class(**attributes):
    """Return a subclass of `Echo` that overrides `attributes`."""
    return type("PatchedEcho", (Echo,), attributes)
