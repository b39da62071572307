"""Battle's grid size and initial positions, for the paper's N and any other."""

import math

_PAPER_ARMY_SHAPES = {  # N: (y of the first row, the rows' widths)
    20: (2, (2, 4, 4, 4, 4, 2)),
    40: (3, (4, 4, 6, 6, 6, 6, 4, 4)),
    80: (3, (4, 6, 6, 8, 8, 8, 8, 8, 8, 6, 6, 4)),
}


def build_battle_layout(n: int) -> tuple[int, list[tuple[int, int]]]:
    """Return the grid's side length and the (x, y) of `n` agents, sorted by y and then x. The opponents mirror them.

    At any N but the paper's, the army is an oval of the same proportions that covers the same share of the grid.
    """
    side = max(6, 2 * round(math.sqrt(n / 0.225) / 2))  # 10, 14 and 18 for the paper's N
    if n in _PAPER_ARMY_SHAPES:
        first_y, widths = _PAPER_ARMY_SHAPES[n]
        return side, [
            ((max(widths) - width) // 2 + column, first_y + row)
            for row, width in enumerate(widths)
            for column in range(width)
        ]
    cells = [(x, y) for y in range(side) for x in range(side // 2 - 1)]  # the agents' half of the grid
    cells.sort(key=lambda cell: math.hypot(1.5 * (cell[0] + 0.5 - 0.22 * side), cell[1] + 0.5 - side / 2))
    min_x = min(x for x, _ in cells[:n])
    return side, sorted(((x - min_x, y) for x, y in cells[:n]), key=lambda cell: cell[::-1])
