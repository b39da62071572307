"""Planted[N], which is not in the paper: hidden groups whose sums decide the reward."""

import numpy as np

from vastlib.compilation import compile_kernel
from vastlib.config import Config
from vastlib.domains.base import Domain

GROUPS = 4
JOB_COUNT = 4  # also the number of tools


def get_groups(n: int) -> np.ndarray:
    """Return the group index of each of `n` agents. The groups are equal shares of consecutive agents."""
    return np.arange(n) * GROUPS // n


class Planted(Domain):
    """Each agent sees its index and a random job, and picks a tool. The team earns what its best group produces."""

    steps, action_count, state_size = 1, JOB_COUNT, 1
    constant_state = True  # so a critic learns of the jobs only through the agents' values

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.observation_size = self.n + JOB_COUNT
        self.groups = get_groups(self.n)
        self._observations = np.zeros((self.episodes, self.n, self.observation_size), np.float32)

    def reset(self, rng: np.random.Generator) -> None:
        super().reset(rng)
        self.jobs = rng.integers(JOB_COUNT, size=self.alive.shape)

    def step(self, actions: np.ndarray) -> np.ndarray:
        _write_rewards(self.groups, self.jobs, actions, self.scores)
        self.running[:] = False
        return self.scores

    def get_observations(self) -> np.ndarray:
        _write_observations(self.jobs, self._observations)
        return self._observations

    def get_states(self) -> np.ndarray:
        return np.zeros((self.episodes, self.state_size), np.float32)


@compile_kernel(forceinline=True)
def compute_reward(groups: np.ndarray, jobs: np.ndarray, actions: np.ndarray) -> int:
    """Return the largest output of a group in one episode. Each argument has the shape (agents,).

    Agent i with job j produces j + 1 if it picks the tool (i + j) mod 4, and else nothing.
    """
    largest_output = group_output = 0
    for agent in range(len(jobs)):
        if agent > 0 and groups[agent] != groups[agent - 1]:
            group_output = 0
        group_output += (actions[agent] == (agent + jobs[agent]) % JOB_COUNT) * (jobs[agent] + 1)
        largest_output = max(largest_output, group_output)
    return largest_output


@compile_kernel(forceinline=True)
def write_observation(agent: int, job: int, out: np.ndarray) -> None:
    """Write the one-hot vectors of `agent` and of its `job` to `out`, of shape (agents + 4,)."""
    for feature in range(len(out)):
        out[feature] = 0
    out[agent] = out[len(out) - JOB_COUNT + job] = 1


@compile_kernel()
def _write_rewards(groups: np.ndarray, jobs: np.ndarray, actions: np.ndarray, out: np.ndarray) -> None:
    for e in range(len(out)):
        out[e] = compute_reward(groups, jobs[e], actions[e])


@compile_kernel()
def _write_observations(jobs: np.ndarray, out: np.ndarray) -> None:
    for e in range(len(jobs)):
        for agent in range(jobs.shape[1]):
            write_observation(agent, jobs[e, agent], out[e, agent])
