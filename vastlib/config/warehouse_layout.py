"""Warehouse's setting `layout`: its parser and its default."""

ITEM_TYPES = "1234"
MAX_CELLS = 1_000_000
_SMALL_LAYOUTS = {4: "#S#\n.1.\n3#4\n.2.\n#S#", 8: ".S.S.\n.1.2.\n3#4#3\n.2.1.\n.S.S."}


def build_warehouse_layout(n: int) -> str:
    """Return the default layout for `n` robots: the paper's smallest that holds up to 8, and else Warehouse[16]'s.

    That layout is scaled in length only, which keeps the free cells and the stations per robot as at N = 16.
    """
    for size, layout in _SMALL_LAYOUTS.items():
        if n <= size:
            return layout
    shelf_count = round((n * 81 / 16 - 25) / 14)  # there are 14 * shelf_count + 25 free cells: 81 for 16 robots

    def repeat_pattern(pattern: str, length: int) -> str:
        return (pattern * shelf_count)[:length]

    wall = f"###{repeat_pattern('S#', 2 * shelf_count)}##"
    corridor = f"#{'.' * (2 * shelf_count + 3)}#"
    shelf = f"S.{repeat_pattern('3#4#', 2 * shelf_count + 1)}.S"
    first, other = (f"#..{repeat_pattern(pattern, 2 * shelf_count)}.#" for pattern in ("1.2.", "2.1."))
    return "\n".join([wall, corridor, first, shelf, other, shelf, other, corridor, wall])


def parse_warehouse_layout(text: object) -> str:
    """Validate the layout `text`, one line per row, and return it without indentation and blank lines."""
    if not isinstance(text, str):
        raise TypeError(f"layout must be the floor plan as text, one line per row; got {type(text).__name__}.")
    rows = [line.strip().replace("s", "S") for line in text.removeprefix("\ufeff").splitlines() if line.strip()]
    if sum(map(len, rows)) > MAX_CELLS:
        raise ValueError(f"layout has {sum(map(len, rows)):,} cells; the limit is {MAX_CELLS:,}.")

    def format_position(x: int, y: int) -> str:
        return f"row {y + 1}, column {x + 1}"

    cells = {(x, y): kind for y, row in enumerate(rows) for x, kind in enumerate(row) if kind != "#"}
    for cell, kind in cells.items():
        if kind not in "S." + ITEM_TYPES:
            raise ValueError(
                f"layout has the unknown character {kind!r} in {format_position(*cell)}. "
                "Allowed: S (station), 1 to 4 (drop-off), # (obstacle) and . (floor)."
            )
    for y, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise ValueError(f"layout's row {y + 1} has {len(row)} cells, but row 1 has {len(rows[0])}.")
    stations = [cell for cell, kind in cells.items() if kind == "S"]
    if not stations:
        raise ValueError("layout has no station: mark at least one cell S.")
    for item in ITEM_TYPES:
        if item not in cells.values():
            raise ValueError(f"layout has no drop-off for item type {item}: mark at least one cell {item}.")
    frontier = stations[:1]
    del cells[stations[0]]
    while frontier:
        x, y = frontier.pop()
        frontier += [cell for cell in ((x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1)) if cells.pop(cell, None)]
    for cell, kind in cells.items():  # the cells that the flood fill did not reach
        if kind != ".":
            description = "station" if kind == "S" else f"drop-off {kind}"
            raise ValueError(
                f"layout's {description} in {format_position(*cell)} cannot be reached "
                f"from the station in {format_position(*stations[0])}."
            )
    return "\n".join(rows)
