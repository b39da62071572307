"""Battle[N]: an army of agents fights a scripted army of the same size.

The public functions are the rules. They take one episode's arrays and allocate nothing, so that `backends.cuda` runs
them on a GPU too. Their arguments are:

- `positions`: each unit's (x, y), of shape (2, units, 2), where the first axis is `AGENTS` or `OPPONENTS`.
- `health`: each unit's health, of shape (2, units). A unit with 0 is dead.
- `strengths`: each army's sum of health / 3 per cell, of shape (2, side + 6, side + 6), inside a margin of
  `VIEW_RADIUS` zeros.
- `outside`: 1 in that margin and 0 on the grid, of shape (side + 6, side + 6).
"""

import numpy as np

from vastlib.compilation import compile_kernel
from vastlib.config import Config
from vastlib.domains.base import Domain
from vastlib.domains.grid import ACTION_COUNT, EAST, INTERACT, NORTH, SOUTH, WEST, X_OFFSETS, Y_OFFSETS, shuffle_agents
from vastlib.domains.layouts import build_battle_layout

AGENTS, OPPONENTS = 0, 1
FULL_HEALTH = 3.0
VIEW_RADIUS = 3
VIEW_SIZE = 2 * VIEW_RADIUS + 1
VIEW_AREA = VIEW_SIZE**2
VIEW_CENTRE = VIEW_AREA // 2
OBSERVATION_CHANNEL_COUNT = 4
UNIFORMS_PER_AGENT = 3
NO_UNITS = -1  # in `cell_starts`: the cell was empty when the army was indexed


class Battle(Domain):
    """A batch of Battle episodes on the CPU, on a grid of `side` × `side` cells."""

    steps, action_count, observation_size = 100, ACTION_COUNT, OBSERVATION_CHANNEL_COUNT * VIEW_AREA

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.side, agent_positions = build_battle_layout(self.n)
        self.state_size = 2 * self.side**2
        self.healing = 0.1 if "battle_healing" in config.released_switches else 0.01
        self.initial_positions = np.array([agent_positions, [(self.side - 1 - x, y) for x, y in agent_positions]])
        self.outside = np.pad(np.zeros((self.side, self.side), np.float32), VIEW_RADIUS, constant_values=1)
        self.army_positions = np.zeros((self.episodes, 2, self.n, 2), np.int64)
        self.health = np.zeros((self.episodes, 2, self.n))  # float64: a rounding error can decide whether a hit kills
        self.positions = self.army_positions[:, AGENTS]
        self._rewards = np.zeros(self.episodes)
        self._observations = np.zeros((self.episodes, self.n, self.observation_size), np.float32)
        self._states = np.zeros((self.episodes, self.state_size), np.float32)

    def reset(self, rng: np.random.Generator) -> None:
        super().reset(rng)
        self.army_positions[:] = self.initial_positions
        self.health[:] = FULL_HEALTH

    def step(self, actions: np.ndarray) -> np.ndarray:
        uniforms = self.rng.random((np.count_nonzero(self.running), UNIFORMS_PER_AGENT, self.n))
        _step_batch(
            self.army_positions,
            self.health,
            self.alive,
            actions,
            uniforms,
            self.side,
            self.healing,
            self._rewards,
            self.scores,
            self.running,
        )
        return self._rewards

    def get_observations(self) -> np.ndarray:
        _write_observations(self.army_positions, self.health, self.outside, self._observations)
        return self._observations

    def get_states(self) -> np.ndarray:
        _write_states(self.army_positions, self.health, self.side, self._states)
        return self._states


@compile_kernel(forceinline=True)
def _index_units_by_cell(
    positions: np.ndarray, health: np.ndarray, cell_counts: np.ndarray, cell_starts: np.ndarray, units: np.ndarray
) -> None:
    """List one army's living units by cell: `cell_counts[x, y]` entries of `units`, from `cell_starts[x, y]` on."""
    for x in range(cell_counts.shape[0]):
        for y in range(cell_counts.shape[1]):
            cell_counts[x, y] = 0
            cell_starts[x, y] = NO_UNITS
    for unit in range(len(health)):
        cell_counts[positions[unit, 0], positions[unit, 1]] += health[unit] > 0
    listed_count = 0
    for unit in range(len(health)):
        if health[unit] > 0:
            x, y = positions[unit, 0], positions[unit, 1]
            if cell_starts[x, y] == NO_UNITS:
                listed_count += cell_counts[x, y]
                cell_starts[x, y] = listed_count
            cell_starts[x, y] -= 1
            units[cell_starts[x, y]] = unit


@compile_kernel(forceinline=True)
def _attack_cell(
    health: np.ndarray, cell_counts: np.ndarray, start: int, units: np.ndarray, x: int, y: int, uniform: float
) -> bool:
    """Hit a random living unit of the indexed army on (x, y), and return whether there was one."""
    if cell_counts[x, y] == 0:
        return False
    slot = start + int(uniform * cell_counts[x, y])
    victim = units[slot]
    health[victim] = max(health[victim] - 1, 0.0)
    if health[victim] == 0:
        cell_counts[x, y] -= 1
        units[slot] = units[start + cell_counts[x, y]]
    return True


@compile_kernel(forceinline=True)
def _move_unit(positions: np.ndarray, unit: int, action: int, side: int) -> None:
    positions[unit, 0] = min(max(positions[unit, 0] + X_OFFSETS[action], 0), side - 1)
    positions[unit, 1] = min(max(positions[unit, 1] + Y_OFFSETS[action], 0), side - 1)


@compile_kernel(forceinline=True)
def _build_summed_area_table(cell_starts: np.ndarray, table: np.ndarray) -> None:
    """Count in `table[x, y]` the occupied cells below both x and y, on a grid with a margin of `VIEW_RADIUS`."""
    side = len(cell_starts)
    for x in range(side + VIEW_RADIUS):
        column_sum = 0
        for y in range(side + VIEW_RADIUS):
            if x < side and y < side:
                column_sum += cell_starts[x, y] != NO_UNITS
            table[x + VIEW_RADIUS + 1, y + VIEW_RADIUS + 1] = table[x + VIEW_RADIUS, y + VIEW_RADIUS + 1] + column_sum


@compile_kernel(forceinline=True)
def _count_occupied_cells(table: np.ndarray, x: int, y: int, width: int, height: int) -> int:
    return table[x + width, y + height] - table[x, y + height] - table[x + width, y] + table[x, y]


@compile_kernel(forceinline=True)
def _sample_opponent_move(table: np.ndarray, side: int, x: int, y: int, uniform: float) -> int:
    """Return the action of an opponent on (x, y). A direction's weight is the number of agents' cells seen there."""
    north = _count_occupied_cells(table, x, y + VIEW_RADIUS + 1, VIEW_SIZE, VIEW_RADIUS)
    south = _count_occupied_cells(table, x, y, VIEW_SIZE, VIEW_RADIUS)
    east = _count_occupied_cells(table, x + VIEW_RADIUS + 1, y, VIEW_RADIUS, VIEW_SIZE)
    west = _count_occupied_cells(table, x, y, VIEW_RADIUS, VIEW_SIZE) + (2 * x >= side)  # toward the agents' half
    total = north + south + west + east
    if total == 0:
        return int(uniform * ACTION_COUNT)
    sample = uniform * total
    return NORTH if sample < north else SOUTH if sample < north + south else WEST if sample < total - east else EAST


@compile_kernel()
def allocate_scratch(n: int, side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the scratch arrays `lists`, `grids` and `table` of `step_episode`, for armies of `n` units."""
    table_size = side + VIEW_SIZE
    return np.zeros((2, n), np.int32), np.zeros((2, side, side), np.int32), np.zeros((table_size, table_size), np.int32)


@compile_kernel(forceinline=True)
def step_episode(
    positions: np.ndarray,
    health: np.ndarray,
    alive: np.ndarray,
    actions: np.ndarray,
    uniforms: np.ndarray,
    healing: float,
    lists: np.ndarray,
    grids: np.ndarray,
    table: np.ndarray,
) -> tuple[float, int, bool]:
    """Let the agents act and then the opponents, and update `positions`, `health` and `alive`.

    Args:
        alive: Whether each agent lives, of shape (units,).
        actions: Each agent's action, of shape (units,).
        uniforms: Random numbers in [0, 1) for the turn order, the agents and the opponents, of shape (3, units).
        healing: The health that a unit regains per step.
        lists, grids, table: Scratch space from `allocate_scratch`.

    Returns:
        The team's reward, the episode's score, and whether both armies still have a living unit.
    """
    agent_positions, opponent_positions = positions[AGENTS], positions[OPPONENTS]
    agent_health, opponent_health = health[AGENTS], health[OPPONENTS]
    turn_order, units, cell_counts, cell_starts = lists[0], lists[1], grids[0], grids[1]
    side, reward = len(cell_counts), 0.0

    _index_units_by_cell(opponent_positions, opponent_health, cell_counts, cell_starts, units)
    for turn in range(shuffle_agents(alive, uniforms[0], turn_order)):
        agent = turn_order[turn]
        agent_health[agent] = min(agent_health[agent] + healing, FULL_HEALTH)
        x, y = agent_positions[agent, 0], agent_positions[agent, 1]
        if actions[agent] != INTERACT:
            _move_unit(agent_positions, agent, actions[agent], side)
        elif cell_starts[x, y] == NO_UNITS:
            reward -= 0.1
        elif _attack_cell(opponent_health, cell_counts, cell_starts[x, y], units, x, y, uniforms[1, agent]):
            reward += 1

    _index_units_by_cell(agent_positions, agent_health, cell_counts, cell_starts, units)
    _build_summed_area_table(cell_starts, table)
    opponent_count = 0
    for opponent in range(len(opponent_health)):
        if opponent_health[opponent] > 0:
            opponent_count += 1
            opponent_health[opponent] = min(opponent_health[opponent] + healing, FULL_HEALTH)
            x, y, uniform = opponent_positions[opponent, 0], opponent_positions[opponent, 1], uniforms[2, opponent]
            if cell_starts[x, y] == NO_UNITS:
                _move_unit(opponent_positions, opponent, _sample_opponent_move(table, side, x, y, uniform), side)
            elif _attack_cell(agent_health, cell_counts, cell_starts[x, y], units, x, y, uniform):
                reward -= 0.5

    agent_count = 0
    for agent in range(len(alive)):
        alive[agent] = agent_health[agent] > 0
        agent_count += agent_health[agent] > 0
    score = agent_count - opponent_count  # kills minus losses, as the armies start with the same size
    return reward, score, agent_count > 0 and opponent_count > 0


@compile_kernel(forceinline=True)
def add_army_strength(positions: np.ndarray, health: np.ndarray, army: int, margin: int, out: np.ndarray) -> None:
    """Add the health / 3 of each unit of `army` to its cell in `out`, of shape (2, side + 2 margin, side + 2 margin).

    Starting from zeros, this gives the state with `margin=0`, and `strengths` with `margin=VIEW_RADIUS`.
    """
    for unit in range(health.shape[1]):
        if health[army, unit] > 0:
            x, y = positions[army, unit, 0] + margin, positions[army, unit, 1] + margin
            out[army, x, y] += health[army, unit] / FULL_HEALTH


@compile_kernel(forceinline=True)
def write_view_cell(
    strengths: np.ndarray, outside: np.ndarray, x: int, y: int, u: int, v: int, out: np.ndarray
) -> None:
    """Write the cell (u, v) in the view of the agent at (x, y) to its observation `out`, a flattened (4, 7, 7).

    The channels are: the agent itself, the other agents, the opponents, and cells outside the grid. Channel 0 is not
    written, as it is zero but for the centre. Call `write_view_centre` afterwards.
    """
    padded_x, padded_y = np.uint64(x + u), np.uint64(y + v)  # unsigned indices need no check for negative values
    cell = u * VIEW_SIZE + v
    out[1 * VIEW_AREA + cell] = strengths[AGENTS, padded_x, padded_y]
    out[2 * VIEW_AREA + cell] = strengths[OPPONENTS, padded_x, padded_y]
    out[3 * VIEW_AREA + cell] = outside[padded_x, padded_y]


@compile_kernel(forceinline=True)
def write_view_centre(strengths: np.ndarray, own_health: float, x: int, y: int, out: np.ndarray) -> None:
    """Move the own strength of the agent at (x, y) from channel 1 to channel 0 of its observation `out`."""
    out[VIEW_CENTRE] = own_strength = own_health / FULL_HEALTH
    out[VIEW_AREA + VIEW_CENTRE] = strengths[AGENTS, x + VIEW_RADIUS, y + VIEW_RADIUS] - own_strength


@compile_kernel()
def _step_batch(
    positions: np.ndarray,
    health: np.ndarray,
    alive: np.ndarray,
    actions: np.ndarray,
    uniforms: np.ndarray,
    side: int,
    healing: float,
    rewards: np.ndarray,
    scores: np.ndarray,
    running: np.ndarray,
) -> None:
    lists, grids, table = allocate_scratch(alive.shape[1], side)
    uniforms_row = 0  # only running episodes have one
    for e in range(len(positions)):
        rewards[e] = 0
        if running[e]:
            rewards[e], scores[e], running[e] = step_episode(
                positions[e], health[e], alive[e], actions[e], uniforms[uniforms_row], healing, lists, grids, table
            )
            uniforms_row += 1


@compile_kernel()
def _write_observations(positions: np.ndarray, health: np.ndarray, outside: np.ndarray, out: np.ndarray) -> None:
    strengths = np.empty((2, *outside.shape))
    for e in range(len(positions)):
        strengths.fill(0)
        for army in range(2):
            add_army_strength(positions[e], health[e], army, VIEW_RADIUS, strengths)
        for agent in range(health.shape[2]):
            if health[e, AGENTS, agent] > 0:
                x, y, observation = positions[e, AGENTS, agent, 0], positions[e, AGENTS, agent, 1], out[e, agent]
                for u in range(VIEW_SIZE):
                    for v in range(VIEW_SIZE):
                        write_view_cell(strengths, outside, x, y, u, v, observation)
                write_view_centre(strengths, health[e, AGENTS, agent], x, y, observation)


@compile_kernel()
def _write_states(positions: np.ndarray, health: np.ndarray, side: int, out: np.ndarray) -> None:
    out.reshape(-1)[:] = 0
    states = out.reshape(len(out), 2, side, side)
    for e in range(len(positions)):
        for army in range(2):
            add_army_strength(positions[e], health[e], army, 0, states[e])
