"""One value per seed, for each method."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vastlib.plots.curves import VARIANT_LABEL, build_variant_dropdowns, get_style
from vastlib.plots.view import Panel, View


class Strip(NamedTuple):
    """As `Curve`, but with `values` of shape (seeds,)."""

    panel: str
    variant: str
    method: str
    values: np.ndarray


def plot_strips(strips: Sequence[Strip], measure: str = "final score") -> View:
    """Return a figure with a point for each seed and a bar for their mean. `measure` titles the y axes."""
    panels: dict[str, Panel] = {}
    methods = list(dict.fromkeys(strip.method for strip in strips))
    for title, variant, method, values in strips:
        x_axis = {"tickvals": list(range(len(methods))), "ticktext": methods, "range": [-0.5, len(methods) - 0.5]}
        layout = {"height": 280, "xaxis": x_axis | {"zeroline": False}, "yaxis": {"title": {"text": measure}}}
        color, symbol = get_style(method)
        x, seeds = methods.index(method), np.arange(len(values))
        base = {"type": "scatter", "name": method, "meta": {VARIANT_LABEL: variant} if variant else {}}
        points: dict[str, Any] = {
            "x": x + 0.6 * ((seeds + 0.5) / len(seeds) - 0.5),
            "y": values.round(2),
            "customdata": seeds,
            "mode": "markers",
            "marker": {"color": color, "symbol": symbol, "size": 7},
            "hovertemplate": f"{method}<br>seed %{{customdata}}: %{{y}}<extra></extra>",
        }
        bar = {"x": [x - 0.4, x + 0.4], "y": [values.mean()] * 2, "mode": "lines", "hoverinfo": "skip"}
        panel = panels.setdefault(title, {"title": title, "data": [], "layout": layout})
        panel["data"] += [base | points, base | bar | {"line": {"color": color, "width": 2}}]
    return View(list(panels.values()), build_variant_dropdowns(strip.variant for strip in strips))
