"""The built-in domains for a batch of seeds, on torch tensors. The rules are the functions in `vastlib.domains`.

In the kernels, `s` is the index of a seed and `e` that of an episode.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from vastlib.backends.cuda.generator import SeedBatchGenerator
from vastlib.backends.cuda.launch import Kernel
from vastlib.config import Config
from vastlib.domains import battle, planted, squeeze, warehouse


class DeviceDomain(ABC):
    """`config.episodes` episodes for each of `seed_count` seeds, which step together on `device`.

    No method synchronizes with the host, and the attributes are updated in place, so a CUDA graph can capture a whole
    episode once each method has been called outside the capture.

    Attributes:
        alive: Whether each agent lives, of shape (seeds, episodes, agents).
        running: False once an episode has reached a terminal state, of shape (seeds, episodes).
        scores: Each episode's score so far in float64, of shape (seeds, episodes).
        cpu_domain: The same domain on the CPU, which supplies the constants and is never stepped.
    """

    cpu_class: type

    def __init__(self, config: Config, seed_count: int, device: str) -> None:
        domain: Any = self.cpu_class(config)
        self.cpu_domain, self.device = domain, device
        self.n, self.episodes, self.seed_count = domain.n, domain.episodes, seed_count
        self.steps, self.action_count = domain.steps, domain.action_count
        self.observation_size, self.state_size = domain.observation_size, domain.state_size
        self.one_hot, self.constant_state = domain.one_hot, domain.constant_state
        self.alive = self._repeat_per_episode(domain.alive[0])
        self.running = self._repeat_per_episode(domain.running[0])
        self.scores = self._repeat_per_episode(domain.scores[0])

    def reset(self, generator: SeedBatchGenerator) -> None:
        """Start all episodes anew, with random numbers from `generator`."""
        self.alive.fill_(True)
        self.running.fill_(True)
        self.scores.zero_()

    @abstractmethod
    def step(self, actions: Tensor, generator: SeedBatchGenerator) -> Tensor:
        """Advance the running episodes by int64 `actions` of shape (seeds, episodes, agents).

        Returns:
            A new float64 tensor of team rewards, of shape (seeds, episodes), with 0 for an episode that had finished.
        """

    def write_observations(self, out: Tensor) -> None:
        """Overwrite `out`, a float32 view of shape (seeds, episodes, agents, observation_size).

        Dead agents and finished episodes get zeros.
        """
        raise NotImplementedError(f"{type(self).__name__} has one_hot=True: agent i observes the one-hot vector of i.")

    def write_states(self, out: Tensor) -> None:
        """Overwrite `out`, a float32 view of shape (seeds, episodes, state_size). Finished episodes keep theirs."""
        out.zero_()

    def _copy_to_device(self, array: Any) -> Tensor:
        return torch.from_numpy(np.array(array, order="C")).to(self.device)

    def _repeat_per_episode(self, array: Any) -> Tensor:
        return self._copy_to_device(array).repeat(self.seed_count, self.episodes, *[1] * np.ndim(array))

    def _launch_kernel(self, kernel: Kernel, threads_per_episode: int, *arguments: Tensor | float) -> None:
        kernel.launch_grid((self.seed_count, self.episodes, threads_per_episode), *arguments)

    def _draw_uniforms(self, generator: SeedBatchGenerator, count_per_agent: int) -> Tensor:
        return generator.random((self.seed_count, self.episodes, count_per_agent, self.n))


class DeviceWarehouse(DeviceDomain):
    """Warehouse[N]. Its episodes have no terminal state, and its robots never die."""

    cpu_class = warehouse.Warehouse

    def __init__(self, config: Config, seed_count: int, device: str) -> None:
        super().__init__(config, seed_count, device)
        self.positions = self._repeat_per_episode(self.cpu_domain.positions[0])
        self.items = self._repeat_per_episode(self.cpu_domain.items[0])
        self._padded_kinds = self._copy_to_device(self.cpu_domain.padded_kinds)
        self._station_positions = self._copy_to_device(self.cpu_domain.station_positions)
        self._robot_counts = self._repeat_per_episode(np.zeros(self._padded_kinds.shape, np.int32))
        self._turn_order = self._repeat_per_episode(np.zeros(self.n, np.int32))
        self._arrays = (self._padded_kinds, self._robot_counts, self.positions, self.items)

    def reset(self, generator: SeedBatchGenerator) -> None:
        super().reset(generator)
        self.items.zero_()
        uniforms = self._draw_uniforms(generator, 2)
        self._launch_kernel(_reset_robot, self.n, self._station_positions, self.positions, self.items, uniforms)
        self.update_grids()

    def update_grids(self) -> None:
        """Recompute the robots per cell from `positions`."""
        self._launch_kernel(_count_robots, 1, self.positions, self._robot_counts)

    def step(self, actions: Tensor, generator: SeedBatchGenerator) -> Tensor:
        uniforms, rewards = self._draw_uniforms(generator, warehouse.UNIFORMS_PER_AGENT), torch.empty_like(self.scores)
        inputs = (self.alive, actions, uniforms, self._turn_order)
        self._launch_kernel(_step_warehouse, 1, *self._arrays, *inputs, rewards, self.scores)
        return rewards

    def write_observations(self, out: Tensor) -> None:
        observations = out.view(*self.alive.shape, self.observation_size)  # raises an error for another size
        self._launch_kernel(_write_warehouse_view_cell, self.n * warehouse.VIEW_AREA, *self._arrays, observations)

    def write_states(self, out: Tensor) -> None:
        grids = out.view(*self.running.shape, warehouse.STATE_CHANNEL_COUNT, *self.cpu_domain.kinds.shape)
        self._launch_kernel(_write_warehouse_state_cell, self.cpu_domain.kinds.size, *self._arrays, grids)


@Kernel
def _reset_robot(
    s: int, e: int, robot: int, station_positions: ndarray, positions: ndarray, items: ndarray, uniforms: ndarray
) -> None:
    station = int(uniforms[s, e, 0, robot] * len(station_positions))
    for axis in range(2):
        positions[s, e, robot, axis] = station_positions[station, axis]
    warehouse.add_random_order(items[s, e], robot, uniforms[s, e, 1, robot])


@Kernel
def _count_robots(s: int, e: int, _: int, positions: ndarray, robot_counts: ndarray) -> None:
    warehouse.count_robots_per_cell(positions[s, e], robot_counts[s, e])


@Kernel
def _step_warehouse(s: int, e: int, _: int, *arrays: ndarray) -> None:
    kinds, counts, positions, items, alive, actions, uniforms, order, rewards, scores = arrays
    rewards[s, e], completed_count = warehouse.step_episode(
        kinds, counts[s, e], positions[s, e], items[s, e], alive[s, e], actions[s, e], uniforms[s, e], order[s, e]
    )
    scores[s, e] += completed_count


@Kernel
def _write_warehouse_view_cell(
    s: int, e: int, index: int, kinds: ndarray, counts: ndarray, positions: ndarray, items: ndarray, out: ndarray
) -> None:
    robot, cell = divmod(index, warehouse.VIEW_AREA)
    u, v = divmod(cell, warehouse.VIEW_SIZE)
    x, y = positions[s, e, robot, 0], positions[s, e, robot, 1]
    warehouse.write_view_cell(kinds, counts[s, e], items[s, e], robot, x, y, u, v, out[s, e, robot])


@Kernel
def _write_warehouse_state_cell(
    s: int, e: int, index: int, kinds: ndarray, counts: ndarray, positions: ndarray, items: ndarray, out: ndarray
) -> None:
    x, y = divmod(index, out.shape[4])
    out[s, e, 0, x, y] = kinds[x + warehouse.VIEW_RADIUS, y + warehouse.VIEW_RADIUS]
    for channel in range(1, warehouse.STATE_CHANNEL_COUNT):
        out[s, e, channel, x, y] = 0
    if counts[s, e, x + warehouse.VIEW_RADIUS, y + warehouse.VIEW_RADIUS]:
        for robot in range(positions.shape[2]):
            if positions[s, e, robot, 0] == x and positions[s, e, robot, 1] == y:
                warehouse.add_robot_to_state(kinds, items[s, e], robot, x, y, out[s, e])


class DeviceBattle(DeviceDomain):
    """Battle[N]."""

    cpu_class = battle.Battle

    def __init__(self, config: Config, seed_count: int, device: str) -> None:
        super().__init__(config, seed_count, device)
        side = self.cpu_domain.side
        self.army_positions = self._repeat_per_episode(self.cpu_domain.army_positions[0])
        self.positions = self.army_positions[:, :, battle.AGENTS]
        self.health = self._repeat_per_episode(self.cpu_domain.health[0])
        self._initial_positions = self._copy_to_device(self.cpu_domain.initial_positions)
        self._outside = self._copy_to_device(self.cpu_domain.outside)
        self._strengths = self._repeat_per_episode(np.zeros((2, *self._outside.shape)))
        self._scratch = [self._repeat_per_episode(array) for array in battle.allocate_scratch(self.n, side)]
        self._arrays = (self.running, self.army_positions, self.health)

    def reset(self, generator: SeedBatchGenerator) -> None:
        super().reset(generator)
        self.army_positions.copy_(self._initial_positions)
        self.health.fill_(battle.FULL_HEALTH)
        self.update_grids()

    def update_grids(self) -> None:
        """Recompute the armies' strengths per cell from `army_positions` and `health`."""
        self._strengths.zero_()
        self._launch_kernel(_add_army_strength, 2, self.army_positions, self.health, self._strengths)

    def step(self, actions: Tensor, generator: SeedBatchGenerator) -> Tensor:
        uniforms, rewards = self._draw_uniforms(generator, battle.UNIFORMS_PER_AGENT), torch.empty_like(self.scores)
        inputs = (self.alive, actions, uniforms, self.cpu_domain.healing, *self._scratch)
        self._launch_kernel(_step_battle, 1, *self._arrays, *inputs, rewards, self.scores)
        self.update_grids()
        return rewards

    def write_observations(self, out: Tensor) -> None:
        observations = out.view(*self.alive.shape, self.observation_size)
        grids = (self._strengths, self._outside)
        self._launch_kernel(_write_battle_view_cell, self.n * battle.VIEW_AREA, *self._arrays, *grids, observations)

    def write_states(self, out: Tensor) -> None:
        inside = slice(battle.VIEW_RADIUS, -battle.VIEW_RADIUS)
        strengths = self._strengths[..., inside, inside]
        out.view(strengths.shape).copy_(strengths)


@Kernel
def _add_army_strength(s: int, e: int, army: int, positions: ndarray, health: ndarray, strengths: ndarray) -> None:
    battle.add_army_strength(positions[s, e], health[s, e], army, battle.VIEW_RADIUS, strengths[s, e])


@Kernel
def _step_battle(s: int, e: int, _: int, *arguments: Any) -> None:
    running, positions, health, alive, actions, uniforms, healing, lists, grids, table, rewards, scores = arguments
    rewards[s, e] = 0
    if running[s, e]:
        rewards[s, e], scores[s, e], running[s, e] = battle.step_episode(
            positions[s, e],
            health[s, e],
            alive[s, e],
            actions[s, e],
            uniforms[s, e],
            healing,
            lists[s, e],
            grids[s, e],
            table[s, e],
        )


@Kernel
def _write_battle_view_cell(s: int, e: int, index: int, *arrays: ndarray) -> None:
    running, positions, health, strengths, outside, out = arrays
    agent, cell = divmod(index, battle.VIEW_AREA)
    own_health, observation = health[s, e, battle.AGENTS, agent], out[s, e, agent]
    if running[s, e] and own_health > 0:
        x, y = positions[s, e, battle.AGENTS, agent, 0], positions[s, e, battle.AGENTS, agent, 1]
        u, v = divmod(cell, battle.VIEW_SIZE)
        observation[cell] = 0
        battle.write_view_cell(strengths[s, e], outside, x, y, u, v, observation)
        if cell == battle.VIEW_CENTRE:
            battle.write_view_centre(strengths[s, e], own_health, x, y, observation)
    else:
        for channel in range(battle.OBSERVATION_CHANNEL_COUNT):
            observation[channel * battle.VIEW_AREA + cell] = 0


class SingleStepDeviceDomain(DeviceDomain):
    """A domain whose episodes end after one step, with the reward as their score."""

    def step(self, actions: Tensor, generator: SeedBatchGenerator) -> Tensor:
        self._write_scores(actions)
        rewards = self.scores * self.running
        self.running.zero_()
        return rewards

    @abstractmethod
    def _write_scores(self, actions: Tensor) -> None:
        """Set the scores of the running episodes."""


class DeviceSqueeze(SingleStepDeviceDomain):
    """GaussianSqueeze[N]."""

    cpu_class = squeeze.Squeeze

    def _write_scores(self, actions: Tensor) -> None:
        self._launch_kernel(
            _score_squeeze, 1, self.running, actions, self.cpu_domain.mu, self.cpu_domain.sigma, self.scores
        )


@Kernel
def _score_squeeze(
    s: int, e: int, _: int, running: ndarray, actions: ndarray, mu: float, sigma: float, scores: ndarray
) -> None:
    if running[s, e]:
        scores[s, e] = squeeze.compute_reward(actions[s, e], mu, sigma)


class DevicePlanted(SingleStepDeviceDomain):
    """Planted[N]."""

    cpu_class = planted.Planted

    def __init__(self, config: Config, seed_count: int, device: str) -> None:
        super().__init__(config, seed_count, device)
        self.jobs = self._repeat_per_episode(np.zeros(self.n, np.int64))
        self._groups = self._copy_to_device(self.cpu_domain.groups)

    def reset(self, generator: SeedBatchGenerator) -> None:
        super().reset(generator)
        self.jobs.copy_(generator.integers(planted.JOB_COUNT, self.jobs.shape))

    def write_observations(self, out: Tensor) -> None:
        self._launch_kernel(
            _write_planted_observation, self.n, self.jobs, out.view(*self.jobs.shape, self.observation_size)
        )
        out *= self.running[..., None, None]

    def _write_scores(self, actions: Tensor) -> None:
        self._launch_kernel(_score_planted, 1, self.running, self._groups, self.jobs, actions, self.scores)


@Kernel
def _write_planted_observation(s: int, e: int, agent: int, jobs: ndarray, out: ndarray) -> None:
    planted.write_observation(agent, jobs[s, e, agent], out[s, e, agent])


@Kernel
def _score_planted(
    s: int, e: int, _: int, running: ndarray, groups: ndarray, jobs: ndarray, actions: ndarray, scores: ndarray
) -> None:
    if running[s, e]:
        scores[s, e] = planted.compute_reward(groups, jobs[s, e], actions[s, e])


DEVICE_DOMAIN_CLASSES: dict[str, type[DeviceDomain]] = {
    "warehouse": DeviceWarehouse,
    "battle": DeviceBattle,
    "squeeze": DeviceSqueeze,
    "planted": DevicePlanted,
}
