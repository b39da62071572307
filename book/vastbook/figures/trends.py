"""A metric against a setting, such as the final score against N."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from vastlib.analysis.statistics import estimate_mean
from vastlib.plots.curves import Curve, build_legend_toggle, curves, get_style
from vastlib.plots.view import Panel, Slider, Toggle, Track, View


class Trend(NamedTuple):
    """One method's metric: `values` holds an array of shape (seeds,) for each of `x`."""

    panel: str
    method: str
    x: Sequence[int]
    values: Sequence[np.ndarray]


def plot_trends(trends: Sequence[Trend], x_title: str, y_title: str, log_y: bool = False) -> View:
    """Return a figure of each trend's means with their 95% intervals, on a logarithmic x axis."""
    panels: dict[str, Panel] = {}
    for title, method, x, values in trends:
        color, symbol = get_style(method)
        mean, low, high = np.array([estimate_mean(sample) for sample in values]).T
        x_axis = {"type": "log", "title": {"text": x_title}, "tickvals": list(x)}
        y_axis = {"title": {"text": y_title}} | ({"type": "log", "dtick": "D2", "tickformat": "~s"} if log_y else {})
        layout = {"height": 260, "xaxis": x_axis, "yaxis": y_axis}
        trace: dict[str, Any] = {"type": "scatter", "mode": "lines+markers", "x": list(x), "y": mean.round(3)}
        trace |= {"name": method, "legendgroup": method, "showlegend": True, "meta": {method: True}}
        trace |= {"line": {"color": color}, "marker": {"symbol": symbol, "size": 8, "color": color}}
        trace["error_y"] = {"array": (high - mean).round(3), "arrayminus": (mean - low).round(3), "thickness": 1}
        panels.setdefault(title, {"title": title, "data": [], "layout": layout})["data"].append(trace)
    methods = dict.fromkeys(trend.method for trend in trends)
    return View(list(panels.values()), toggles=list(map(build_legend_toggle, methods)))


def plot_trends_with_curves(
    trends: Sequence[Trend], step_curves: Sequence[Sequence[Curve]], fixed_curves: Sequence[Curve], slider: Slider
) -> View:
    """Return a figure of each instance's final score against K, above the learning curve of the K that is selected.

    Args:
        trends: One per instance, with a point for each of the slider's steps.
        step_curves: For each of the slider's steps, one curve per instance.
        fixed_curves: The curves that are drawn at every step.
        slider: The control that selects K.
    """
    trend_view = plot_trends(trends, "sub-teams K", "final score")
    step_views = [curves([*selected, *fixed_curves]) for selected in step_curves]
    initial_view, panels, tracks = step_views[slider.value], [], []
    for index, (top, bottom) in enumerate(zip(trend_view.panels, initial_view.panels)):
        line = top["data"][0]
        line["showlegend"] = False
        highlight = {axis: [[value] for value in line[axis]] for axis in "xy"}
        marker = {"symbol": "circle-open", "size": 18, "color": line["marker"]["color"], "line": {"width": 2}}
        initial_xy = {axis: values[slider.value] for axis, values in highlight.items()}
        top["data"].append({"type": "scatter", "mode": "markers", "marker": marker, "hoverinfo": "skip"} | initial_xy)
        tracks += [Track(2 * index, 1, axis, values, {}) for axis, values in highlight.items()]
        step_traces = [view.panels[index]["data"] for view in step_views]
        for trace_index, trace in enumerate(bottom["data"]):
            if trace["name"] == line["name"]:
                values = [traces[trace_index]["y"] for traces in step_traces]
                tracks.append(Track(2 * index + 1, trace_index, "y", values, {}))
        scores = np.concatenate([trace["y"] for traces in step_traces for trace in traces])
        bottom["layout"]["yaxis"]["range"] = [np.nanmin(scores) - 0.5, np.nanmax(scores) + 0.5]  # equal at all steps
        panels += [top, bottom | {"title": ""}]
    return View(panels, toggles=initial_view.toggles, slider=slider, tracks=tracks, stack_size=2)


def plot_strategy_costs(timings: pd.DataFrame) -> View:
    """Return Table 1's figure from `timings`, with the columns `strategy`, `n` and `ns_per_agent_step`."""
    traces, toggles = [], []
    for strategy, rows in timings.groupby("strategy", sort=False):
        color, symbol = get_style("VAST(¼)" if strategy == "MetaGrad" else f"VAST({strategy}, ¼)")
        style = {"line": {"color": color}, "marker": {"symbol": symbol, "size": 8}, "showlegend": True}
        x, y = rows.n.tolist(), rows.ns_per_agent_step.tolist()
        traces.append({"x": x, "y": y, "name": strategy, "legendgroup": strategy, "meta": {strategy: True}} | style)
        toggles.append(Toggle(str(strategy), legend_marker={"color": color, "symbol": symbol}))
    layout = {
        "height": 340,
        "xaxis": {"type": "log", "title": {"text": "agents N"}, "tickvals": sorted(set(timings.n))},
        "yaxis": {"type": "log", "title": {"text": "ns per agent and step"}, "dtick": 1},
    }
    return View([{"title": "", "data": traces, "layout": layout}], toggles=toggles)
