"""Figure 1: a flat factorization beside VAST's two levels."""

from fractions import Fraction
from typing import Any

import numpy as np

from vastlib.plots.player import PALETTE
from vastlib.plots.view import Panel, Slider, Track, View

EDGE_TRACE, SUM_TRACE, AGENT_TRACE, OPERATOR_TRACE = range(4)  # the traces that change with K


def _compute_x_positions(node_count: int) -> list[float]:
    return ((np.arange(node_count) + 0.5) / node_count).round(3).tolist()


def _build_frame(agent_count: int, subteam_count: int) -> dict[tuple[int, str], Any]:
    """Return the values of (trace index, attribute). A `subteam_count` of 0 draws the flat factorization."""
    agent_xs, sum_xs = _compute_x_positions(agent_count), _compute_x_positions(subteam_count)
    subteams = [agent * subteam_count // agent_count for agent in range(agent_count)]  # so that no edges cross
    edges: list[Any] = [((x, 0), (sum_xs[index], 1) if sum_xs else (0.5, 2)) for x, index in zip(agent_xs, subteams)]
    edges += [((x, 1), (0.5, 2)) for x in sum_xs] + [((0.5, 2), (0.5, 2.7))]
    colors = [PALETTE[index % len(PALETTE)] for index in range(subteam_count)]
    input_count = subteam_count or agent_count
    return {
        (EDGE_TRACE, "x"): [x for start, end in edges for x in (start[0], end[0], None)],
        (EDGE_TRACE, "y"): [y for start, end in edges for y in (start[1], end[1], None)],
        (SUM_TRACE, "x"): sum_xs,
        (SUM_TRACE, "y"): [1] * subteam_count,
        (SUM_TRACE, "marker.color"): colors,
        (AGENT_TRACE, "marker.color"): [colors[index] if colors else "#8A8F98" for index in subteams],
        (OPERATOR_TRACE, "text"): [f"   {input_count} input{'s' * (input_count > 1)}"],
    }


def _build_panel(title: str, agent_count: int) -> Panel:
    size, font = min(20, 250 / agent_count), {"color": "#FFFFFF", "size": 13}
    labelled = {"mode": "markers+text"}
    labels = ["Q<sub>tot</sub>", f"{agent_count} agents' values"]
    traces: list[dict[str, Any]] = [
        {"mode": "lines", "line": {"color": "#8A8F98", "width": 1}},
        labelled | {"marker": {"symbol": "square", "size": size}, "text": "Σ" * (agent_count <= 20), "textfont": font},
        {"mode": "markers", "x": _compute_x_positions(agent_count), "y": [0] * agent_count, "marker": {"size": size}},
        labelled | {"x": [0.5], "y": [2], "marker": {"size": 36, "color": "#555C66"}, "textposition": "middle right"},
        {"mode": "text", "x": [0.5], "y": [2], "text": ["Ψ"], "textfont": font | {"size": 18}},
        {"mode": "text", "x": [0.5, 0.5], "y": [2.85, -0.35], "text": labels},
    ]
    axes = {"xaxis": {"visible": False, "range": [-0.02, 1.02]}, "yaxis": {"visible": False, "range": [-0.6, 3.1]}}
    layout = axes | {"height": 290, "margin": dict.fromkeys("lrtb", 4)}
    return {"title": title, "data": [trace | {"hoverinfo": "skip"} for trace in traces], "layout": layout}


def plot_factorization_levels(agent_count: int, initial_subteam_count: int) -> View:
    """Return the diagram for `agent_count` agents, with a slider over η = K/N."""
    subteam_counts = range(1, agent_count + 1)
    tracks = []
    for panel_index, counts in enumerate(([0], subteam_counts)):
        frames = [_build_frame(agent_count, count) for count in counts]
        tracks += [Track(panel_index, *key, [frame[key] for frame in frames], {}) for key in frames[0]]
    labels = [f"{Fraction(count, agent_count)}, K = {count}" for count in subteam_counts]
    panels = [_build_panel("Flat", agent_count), _build_panel("VAST", agent_count)]
    return View(panels, slider=Slider("η =", initial_subteam_count - 1, labels), tracks=tracks)
