"""The recorded episode that the sub-team player draws."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Episode:
    """The state of a grid world before each step. Unless noted, an array has the shape (steps, agents)."""

    cell_kinds: np.ndarray  # (width, height), coded as in Warehouse; Battle's cells are all floor
    positions: np.ndarray  # (steps, agents, 2)
    alive: np.ndarray
    status: np.ndarray  # health in Battle, the number of items carried in Warehouse
    actions: np.ndarray
    values: np.ndarray  # each agent's value of its action
    subteams: dict[str, np.ndarray]  # sub-team indices, by strategy name
    subteam_count: int
    score: float
    opponent_positions: np.ndarray | None = None  # (steps, opponents, 2), in Battle
    opponent_health: np.ndarray | None = None  # (steps, opponents), in Battle
