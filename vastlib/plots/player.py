"""The sub-team player: an episode's grid with its agents, and their sub-teams' sizes and values."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vastlib.plots.episode import Episode
from vastlib.plots.view import Dropdown, Panel, Slider, State, Track, View

STRATEGY_LABELS = {"metagrad": "MetaGrad", "spatial": "Spatial", "random": "Random", "fixed": "Fixed"}
STAGE_LABEL = "Trained for"
SLOTS_PER_SIDE = 3  # a cell is divided into 3 × 3 marker slots
# Twenty colours cannot all suit colour-blind readers: the first seven do, and the hover text gives the index.
PALETTE = [
    *("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#D9C800", "#8C6BD9", "#A6611A", "#7FD13B"),
    *("#E7298A", "#17BECF", "#FF9896", "#5254D6", "#B5CF6B", "#C81E3C", "#66E0B8", "#C5A3FF", "#6B7F1A", "#FFC57A"),
]
_SUBTEAM_COLOR_SCALE = {"colorscale": [[i / 19, color] for i, color in enumerate(PALETTE)], "cmin": 0, "cmax": 19}
_CELL_COLORS = ("#1A1A1A", "#F5A742", "#F4F4F2", "#7FE0E6")  # obstacle, station, floor and drop-off
_OPPONENT_TRACE, _AGENT_TRACE = 1, 2  # trace 0 of a grid panel is its cells
_GRID_PANEL, _SIZE_PANEL, _VALUE_PANEL = _PANELS = range(3)  # of one side of the player


def separate_markers(cells: np.ndarray, width: int, height: int) -> np.ndarray:
    """Move each marker to the free slot nearest to its cell's centre, so that no two overlap.

    Args:
        cells: Each marker's (x, y) cell, of shape (markers, 2).
        width, height: The grid's size in cells.

    Returns:
        The markers' coordinates, of shape (markers, 2).
    """
    radius = 2 * math.isqrt(len(cells)) + 1
    offsets = sorted(itertools.product(range(-radius, radius + 1), repeat=2), key=lambda offset: math.hypot(*offset))
    centers = [(x, y) for x, y in (SLOTS_PER_SIDE * cells.astype(int) + SLOTS_PER_SIDE // 2).tolist()]
    remaining_offsets = {center: iter(offsets) for center in centers}  # a cell's search resumes where it stopped
    center_owners = {center: index for index, center in enumerate(centers)}
    slots, occupied = np.empty((len(cells), 2)), set(centers)

    def is_free(slot: tuple[int, int]) -> bool:
        return slot not in occupied and 0 <= slot[0] < SLOTS_PER_SIDE * width and 0 <= slot[1] < SLOTS_PER_SIDE * height

    for index, (x, y) in enumerate(centers):
        slot = x, y
        if center_owners[slot] != index:
            slot = next(filter(is_free, ((x + dx, y + dy) for dx, dy in remaining_offsets[slot])), slot)
        slots[index] = slot
        occupied.add(slot)
    return ((slots - SLOTS_PER_SIDE // 2) / SLOTS_PER_SIDE).round(2)


def _round_significant(value: float) -> float:
    return float(f"{value:.3g}")


def _build_grid_panel(episode: Episode, title: str, height: int) -> Panel:
    kinds, is_battle = episode.cell_kinds.T, episode.opponent_positions is not None
    colors = ["rgba(128,128,128,0.13)"] * len(_CELL_COLORS) if is_battle else _CELL_COLORS
    cells: dict[str, Any] = {"type": "heatmap", "showscale": False, "hoverinfo": "skip", "xgap": 1, "ygap": 1}
    cells |= {"z": kinds.clip(max=2).tolist(), "zmin": -1, "zmax": 2}
    cells["colorscale"] = [[index / 3, color] for index, color in enumerate(colors)]
    if not is_battle:
        item_types = np.where(kinds > 1, (kinds - 1).astype(str), "").tolist()
        cells |= {"text": item_types, "texttemplate": "%{text}", "textfont": {"color": "#1A1A1A", "size": 11}}
    size = float(np.clip(1.1 * height / max(kinds.shape) / SLOTS_PER_SIDE, 2, 15))
    scatter = {"type": "scatter", "mode": "markers"}
    opponents = scatter | {
        "marker": {"symbol": "triangle-up", "color": "#8A8F98", "size": 1.15 * size},
        "hovertemplate": "opponent<br>health %{customdata}<extra></extra>",
    }
    outline = {"width": 0.5, "color": "#FFFFFF"}
    agents = scatter | {
        "marker": _SUBTEAM_COLOR_SCALE | {"size": size, "color": PALETTE[0], "line": outline},
        "hovertemplate": f"agent %{{customdata[0]}}<br>{'health' if is_battle else 'items'} %{{customdata[1]}}<br>"
        "action: %{customdata[2]}<br>value %{customdata[3]}<extra></extra>",
    }
    axis = {"visible": False, "constrain": "domain"}
    layout = {
        "height": height,
        "margin": dict.fromkeys("lrtb", 0),
        "xaxis": axis | {"range": [-0.6, kinds.shape[1] - 0.4]},
        "yaxis": axis | {"range": [-0.6, kinds.shape[0] - 0.4], "scaleanchor": "x"},
    }
    return {"title": title, "data": [cells, opponents, agents], "layout": layout}


def _build_bar_panel(subteam_count: int, measure: str) -> Panel:
    colors = [PALETTE[index % len(PALETTE)] for index in range(subteam_count)]
    hover = f"sub-team %{{x}}<br>{measure} %{{y}}<extra></extra>"
    bars = {"type": "bar", "x": list(range(subteam_count)), "marker": {"color": colors}, "hovertemplate": hover}
    is_bottom = measure == "value"  # only the bottom panel labels the shared x axis
    x_axis = {"title": {"text": "sub-team" if is_bottom else ""}, "showticklabels": is_bottom}
    layout = {
        "height": 125 if is_bottom else 90,
        "margin": {"l": 46, "r": 8, "t": 6, "b": 38 if is_bottom else 6},
        "xaxis": x_axis | {"range": [-0.6, subteam_count - 0.4]},
        "yaxis": {"title": {"text": measure}, "rangemode": "tozero", "nticks": 4},
    }
    return {"title": "", "data": [bars], "layout": layout}


def _build_motion_tracks(episode: Episode) -> list[tuple[int, str, list[Any]]]:
    """Return the grid's tracks that do not depend on the sub-teams, as (trace index, attribute, values)."""
    action_names = ("wait", "north", "south", "west", "east", "drop" if episode.opponent_health is None else "attack")
    frames = []
    for step, alive in enumerate(episode.alive):
        opponents, health = np.empty((0, 2)), np.empty(0)
        if episode.opponent_positions is not None and episode.opponent_health is not None:
            opponent_alive = episode.opponent_health[step] > 0
            opponents = episode.opponent_positions[step, opponent_alive]
            health = episode.opponent_health[step, opponent_alive]
        cells = np.concatenate([opponents, episode.positions[step, alive]])
        coordinates = separate_markers(cells, *episode.cell_kinds.shape)
        status, actions, values = episode.status[step], episode.actions[step], episode.values[step]
        hover = [
            [agent, round(status[agent].item(), 2), action_names[actions[agent]], _round_significant(values[agent])]
            for agent in np.flatnonzero(alive).tolist()
        ]
        opponent_xy, agent_xy = (part.T.tolist() for part in np.split(coordinates, [len(opponents)]))
        frames.append([*opponent_xy, health.round(2).tolist(), *agent_xy, hover])
    attributes = itertools.product((_OPPONENT_TRACE, _AGENT_TRACE), ("x", "y", "customdata"))
    return [(trace, attribute, list(series)) for (trace, attribute), series in zip(attributes, zip(*frames))]


def _build_subteam_tracks(episode: Episode, strategy: str) -> list[tuple[int, int, str, list[Any]]]:
    """Return the tracks that depend on `strategy`, as (panel index, trace index, attribute, values)."""
    count = episode.subteam_count
    subteams = [indices[alive] for indices, alive in zip(episode.subteams[strategy], episode.alive)]
    values = [agent_values[alive] for agent_values, alive in zip(episode.values, episode.alive)]
    labels = [indices.tolist() for indices in subteams]
    colors = labels if count <= len(PALETTE) else [(indices % len(PALETTE)).tolist() for indices in subteams]
    sums = [np.bincount(indices, weights, count) for indices, weights in zip(subteams, values)]
    return [
        (_GRID_PANEL, _AGENT_TRACE, "text", labels),
        (_GRID_PANEL, _AGENT_TRACE, "marker.color", colors),
        (_SIZE_PANEL, 0, "y", [np.bincount(indices, minlength=count).tolist() for indices in subteams]),
        (_VALUE_PANEL, 0, "y", [list(map(_round_significant, step_sums)) for step_sums in sums]),
    ]


def plot_episodes(episodes: Mapping[str, Episode]) -> View:
    """Return a figure that plays `episodes`, given by panel title, under one slider and without their sub-teams."""
    height = 440 if len(episodes) == 1 else 260
    panels = [_build_grid_panel(episode, title, height) for title, episode in episodes.items()]
    tracks = [
        Track(panel_index, *track, {})
        for panel_index, episode in enumerate(episodes.values())
        for track in _build_motion_tracks(episode)
    ]
    return View(panels, slider=Slider("step"), tracks=tracks)


def plot_subteams(
    stages: Mapping[str, Episode],
    sides: Mapping[str, str],
    key_steps: Mapping[str, Mapping[str, int]] | None = None,
) -> View:
    """Return a figure that plays one episode side by side under several assignment strategies.

    Args:
        stages: An episode for each stage of training, by label. The figure opens on the last.
        sides: Each side's initial strategy, a key of `Episode.subteams`, by the label of its dropdown.
        key_steps: For each stage, the steps that get a button, by label. The figure opens on "middle".
    """
    last_stage = list(stages)[-1]
    strategies = [name for name in STRATEGY_LABELS if name in stages[last_stage].subteams]
    subteam_count = max(episode.subteam_count for episode in stages.values())
    panels = []
    for side in sides:
        grid = _build_grid_panel(stages[last_stage], f"{{{side}}}", 375)
        agents = grid["data"][_AGENT_TRACE]
        agents["hovertemplate"] = agents["hovertemplate"].replace("<extra>", "<br>sub-team %{text}<extra>")
        panels += [grid, _build_bar_panel(subteam_count, "size"), _build_bar_panel(subteam_count, "value")]
    tracks = []
    for stage, episode in stages.items():
        motion_tracks = _build_motion_tracks(episode)
        subteam_tracks = {name: _build_subteam_tracks(episode, name) for name in strategies}
        for side, first_panel in zip(sides, range(0, len(panels), len(_PANELS))):
            tracks += [Track(first_panel, *track, {STAGE_LABEL: stage}) for track in motion_tracks]
            for name in strategies:
                condition: State = {STAGE_LABEL: stage, side: STRATEGY_LABELS[name]}
                for panel, trace, attribute, values in subteam_tracks[name]:
                    tracks.append(Track(first_panel + panel, trace, attribute, values, condition))
    options = [STRATEGY_LABELS[name] for name in strategies]
    dropdowns = [Dropdown(STAGE_LABEL, list(stages), last_stage)]
    dropdowns += [Dropdown(side, options, STRATEGY_LABELS[name]) for side, name in sides.items()]
    marks: Sequence[tuple[str, int, State]] = [
        (label, step, {STAGE_LABEL: stage})
        for stage, steps in (key_steps or {}).items()
        for label, step in steps.items()
    ]
    slider = Slider("step", key_steps[last_stage]["middle"] if key_steps else 0, marks=marks)
    return View(panels, dropdowns, slider=slider, tracks=tracks, stack_size=len(_PANELS))
