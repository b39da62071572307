"""Warehouse[N]: robots deliver the items of their orders, and should not collide.

The public functions are the rules. They take one episode's arrays and allocate nothing, so that `backends.cuda` runs
them on a GPU too. Their arguments are:

- `padded_kinds`: each cell's kind, of shape (width + 4, height + 4), inside a margin of `VIEW_RADIUS` obstacles.
- `robot_counts`: the number of robots on each cell, of the same shape.
- `positions`: each robot's (x, y), not counting the margin, of shape (robots, 2).
- `items`: how many items of each type each robot carries, of shape (robots, 4).
"""

import numpy as np

from vastlib.compilation import compile_kernel
from vastlib.config import Config
from vastlib.config.warehouse_layout import build_warehouse_layout
from vastlib.domains.base import Domain
from vastlib.domains.grid import ACTION_COUNT, INTERACT, X_OFFSETS, Y_OFFSETS, shuffle_agents

OBSTACLE, STATION, FLOOR, FIRST_DROP_OFF = -1, 0, 1, 2  # the drop-off of item type t, from 0, is FIRST_DROP_OFF + t
ITEM_TYPE_COUNT, ORDER_SIZE = 4, 5
VIEW_RADIUS = 2
VIEW_SIZE = 2 * VIEW_RADIUS + 1
VIEW_AREA = VIEW_SIZE**2
OBSERVATION_CHANNEL_COUNT, STATE_CHANNEL_COUNT = 5, 8
UNIFORMS_PER_AGENT = 2


class Warehouse(Domain):
    """A batch of Warehouse episodes on the CPU. `kinds` holds each cell's kind, of shape (width, height)."""

    steps, action_count, observation_size = 50, ACTION_COUNT, OBSERVATION_CHANNEL_COUNT * VIEW_AREA

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        rows = (config.layout or build_warehouse_layout(self.n)).splitlines()
        self.kinds = np.array([["#S.1234".index(cell) + OBSTACLE for cell in row] for row in rows]).T
        self.padded_kinds = np.ascontiguousarray(np.pad(self.kinds, VIEW_RADIUS, constant_values=OBSTACLE))
        self.station_positions = np.argwhere(self.kinds == STATION)
        self.state_size = STATE_CHANNEL_COUNT * self.kinds.size
        self.positions: np.ndarray = np.zeros((self.episodes, self.n, 2), np.int64)
        self.items = np.zeros((self.episodes, self.n, ITEM_TYPE_COUNT), np.int64)
        self._rewards = np.zeros(self.episodes)
        self._observations = np.zeros((self.episodes, self.n, self.observation_size), np.float32)
        self._states = np.zeros((self.episodes, self.state_size), np.float32)
        self._states[:, : self.kinds.size] = self.kinds.ravel()

    def reset(self, rng: np.random.Generator) -> None:
        super().reset(rng)
        stations = rng.integers(len(self.station_positions), size=self.alive.shape)
        self.positions[:] = self.station_positions.take(stations, axis=0)
        self.items[:] = rng.multinomial(ORDER_SIZE, [1 / ITEM_TYPE_COUNT] * ITEM_TYPE_COUNT, size=self.alive.shape)

    def step(self, actions: np.ndarray) -> np.ndarray:
        uniforms = self.rng.random((self.episodes, UNIFORMS_PER_AGENT, self.n))
        _step_batch(
            self.padded_kinds, self.positions, self.items, self.alive, actions, uniforms, self._rewards, self.scores
        )
        return self._rewards

    def get_observations(self) -> np.ndarray:
        _write_observations(self.padded_kinds, self.positions, self.items, self._observations)
        return self._observations

    def get_states(self) -> np.ndarray:
        _write_states(self.padded_kinds, self.positions, self.items, self._states)
        return self._states


@compile_kernel(forceinline=True)
def count_robots_per_cell(positions: np.ndarray, robot_counts: np.ndarray) -> None:
    """Overwrite `robot_counts` with the counts of `positions`."""
    for x in range(robot_counts.shape[0]):
        for y in range(robot_counts.shape[1]):
            robot_counts[x, y] = 0
    for robot in range(len(positions)):
        robot_counts[positions[robot, 0] + VIEW_RADIUS, positions[robot, 1] + VIEW_RADIUS] += 1


@compile_kernel(forceinline=True)
def add_random_order(items: np.ndarray, robot: int, uniform: float) -> None:
    """Give `robot` a new order, whose item types are the first base-4 digits of `uniform`, a number in [0, 1)."""
    digits = int(uniform * ITEM_TYPE_COUNT**ORDER_SIZE)
    for _ in range(ORDER_SIZE):
        items[robot, digits % ITEM_TYPE_COUNT] += 1
        digits //= ITEM_TYPE_COUNT


@compile_kernel(forceinline=True)
def _count_targets(items: np.ndarray, robot: int, kind: int) -> int:
    """Return how many items `robot` has for a cell of this `kind`. For a station, return 1 if it has none left."""
    if kind == STATION:
        return int(items[robot, 0] + items[robot, 1] + items[robot, 2] + items[robot, 3] == 0)
    return items[robot, kind - FIRST_DROP_OFF] if kind >= FIRST_DROP_OFF else 0


@compile_kernel(forceinline=True)
def step_episode(
    padded_kinds: np.ndarray,
    robot_counts: np.ndarray,
    positions: np.ndarray,
    items: np.ndarray,
    alive: np.ndarray,
    actions: np.ndarray,
    uniforms: np.ndarray,
    turn_order: np.ndarray,
) -> tuple[float, int]:
    """Let each robot act, and update `robot_counts`, `positions` and `items`.

    Args:
        alive: Which robots act, of shape (robots,).
        actions: Each robot's action, of shape (robots,).
        uniforms: Random numbers in [0, 1) for the turn order and for new orders, of shape (2, robots).
        turn_order: Integer scratch space, of shape (robots,).

    Returns:
        The team's reward, and the number of orders completed.
    """
    team_reward, completed_count = 0.0, 0
    for turn in range(shuffle_agents(alive, uniforms[0], turn_order)):
        robot = turn_order[turn]
        x, y, action = positions[robot, 0] + VIEW_RADIUS, positions[robot, 1] + VIEW_RADIUS, actions[robot]
        dx, dy, kind = X_OFFSETS[action], Y_OFFSETS[action], padded_kinds[x, y]
        reward = -0.01
        if action == INTERACT and _count_targets(items, robot, kind):
            if kind == STATION:
                reward = 1.0
                completed_count += 1
                add_random_order(items, robot, uniforms[1, robot])
            else:
                reward += 1
                items[robot, kind - FIRST_DROP_OFF] -= 1
        elif (dx or dy) and padded_kinds[x + dx, y + dy] != OBSTACLE:
            if robot_counts[x + dx, y + dy]:
                reward -= 0.5
            else:
                robot_counts[x, y] -= 1
                robot_counts[x + dx, y + dy] += 1
                positions[robot, 0] += dx
                positions[robot, 1] += dy
        team_reward += reward
    return team_reward, completed_count


@compile_kernel(forceinline=True)
def write_view_cell(
    padded_kinds: np.ndarray,
    robot_counts: np.ndarray,
    items: np.ndarray,
    robot: int,
    x: int,
    y: int,
    u: int,
    v: int,
    out: np.ndarray,
) -> None:
    """Write all channels of the cell (u, v) in the view of `robot`, which is at (x, y), to its observation `out`.

    `out` is a flattened (5, 5, 5). Its channels are: the robot itself, obstacles, other robots, the robot's
    targets, and stations while it carries items.
    """
    padded_cell = np.uint64(x + u), np.uint64(y + v)  # unsigned indices need no check for negative values
    kind, is_centre = padded_kinds[padded_cell], u == VIEW_RADIUS and v == VIEW_RADIUS
    target_count = _count_targets(items, robot, kind)
    cell = u * VIEW_SIZE + v
    out[0 * VIEW_AREA + cell] = is_centre
    out[1 * VIEW_AREA + cell] = kind == OBSTACLE
    out[2 * VIEW_AREA + cell] = robot_counts[padded_cell] - is_centre
    out[3 * VIEW_AREA + cell] = target_count
    out[4 * VIEW_AREA + cell] = kind == STATION and target_count == 0


@compile_kernel(forceinline=True)
def add_robot_to_state(
    padded_kinds: np.ndarray, items: np.ndarray, robot: int, x: int, y: int, out: np.ndarray
) -> None:
    """Count `robot`, which is at (x, y), in the state `out`, of shape (8, width, height).

    Channel 0 holds the cells' kinds and is not written. The others count the robots: on one of their targets (1),
    elsewhere (2), with an item of each type (3 to 6), and all (7).
    """
    on_target = _count_targets(items, robot, padded_kinds[x + VIEW_RADIUS, y + VIEW_RADIUS]) > 0
    out[1 if on_target else 2, x, y] += 1
    for item_type in range(ITEM_TYPE_COUNT):
        out[3 + item_type, x, y] += items[robot, item_type] > 0
    out[7, x, y] += 1


@compile_kernel()
def _step_batch(
    padded_kinds: np.ndarray,
    positions: np.ndarray,
    items: np.ndarray,
    alive: np.ndarray,
    actions: np.ndarray,
    uniforms: np.ndarray,
    rewards: np.ndarray,
    scores: np.ndarray,
) -> None:
    robot_counts, turn_order = np.empty(padded_kinds.shape, np.int32), np.empty(alive.shape[1], np.int32)
    for e in range(len(positions)):
        count_robots_per_cell(positions[e], robot_counts)
        rewards[e], completed_count = step_episode(
            padded_kinds, robot_counts, positions[e], items[e], alive[e], actions[e], uniforms[e], turn_order
        )
        scores[e] += completed_count


@compile_kernel()
def _write_observations(padded_kinds: np.ndarray, positions: np.ndarray, items: np.ndarray, out: np.ndarray) -> None:
    robot_counts = np.empty(padded_kinds.shape, np.int32)
    for e in range(len(positions)):
        count_robots_per_cell(positions[e], robot_counts)
        episode_items = items[e]
        for robot in range(positions.shape[1]):
            x, y, observation = positions[e, robot, 0], positions[e, robot, 1], out[e, robot]
            for u in range(VIEW_SIZE):
                for v in range(VIEW_SIZE):
                    write_view_cell(padded_kinds, robot_counts, episode_items, robot, x, y, u, v, observation)


@compile_kernel()
def _write_states(padded_kinds: np.ndarray, positions: np.ndarray, items: np.ndarray, out: np.ndarray) -> None:
    width, height = padded_kinds.shape[0] - 2 * VIEW_RADIUS, padded_kinds.shape[1] - 2 * VIEW_RADIUS
    states = out.reshape(len(out), STATE_CHANNEL_COUNT, width, height)
    for e in range(len(positions)):
        out[e, width * height :] = 0
        episode_items, state = items[e], states[e]
        for robot in range(positions.shape[1]):
            add_robot_to_state(
                padded_kinds, episode_items, robot, positions[e, robot, 0], positions[e, robot, 1], state
            )
