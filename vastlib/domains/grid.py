"""What the grid worlds share: the actions, and the random order in which agents act."""

import numpy as np

from vastlib.compilation import compile_kernel

WAIT, NORTH, SOUTH, WEST, EAST, INTERACT = range(6)  # INTERACT drops an item in Warehouse, and attacks in Battle
ACTION_COUNT = 6
X_OFFSETS = (0, 0, 0, -1, 1, 0)  # by action
Y_OFFSETS = (0, 1, -1, 0, 0, 0)


@compile_kernel(forceinline=True)
def shuffle_agents(alive: np.ndarray, uniforms: np.ndarray, order: np.ndarray) -> int:
    """Write the living agents' indices to the start of `order` in random order (Fisher-Yates), and return their count.

    Args:
        alive: Whether each agent lives, of shape (agents,).
        uniforms: Random numbers in [0, 1), of the same shape.
        order: The output, of the same shape.
    """
    count = 0
    for agent in range(len(alive)):
        if alive[agent]:
            slot = int(uniforms[count] * (count + 1))
            order[count] = order[slot]
            order[slot] = agent
            count += 1
    return count
