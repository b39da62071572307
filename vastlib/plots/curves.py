"""Learning curves."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from vastlib.analysis.statistics import bin_epochs, estimate_mean
from vastlib.plots.view import Dropdown, Panel, Toggle, View

# Okabe and Ito's colours and Paul Tol's, both made for colour-blind readers. Within a figure the symbols differ too.
STYLES = {
    "VAST(¼)": ("#0072B2", "circle"),
    "VAST(½)": ("#56B4E9", "square"),
    "QMIX": ("#E69F00", "diamond"),
    "QTRAN": ("#D55E00", "triangle-up"),
    "IL": ("#999999", "cross"),
    "VAST(IL, ½)": ("#999933", "cross"),
    "VAST(VDN, ½)": ("#44AA99", "circle"),
    "VAST(QMIX, ½)": ("#AA4499", "diamond"),
    "VAST(Random, ¼)": ("#009E73", "square"),
    "VAST(Fixed, ¼)": ("#CC79A7", "triangle-down"),
    "VAST(Spatial, ¼)": ("#8C6BD9", "square"),
    "MAPPO": ("#009E73", "square"),
    "MetaGrad": ("#0072B2", "circle"),
    "VAST": ("#0072B2", "circle"),
    "Synergy": ("#D55E00", "triangle-up"),
    "Oracle": ("#E69F00", "diamond"),
    "Random": ("#999999", "cross"),
    "Fixed": ("#CC79A7", "triangle-down"),
    "Flat": ("#8C6BD9", "square"),
    "Control": ("#E69F00", "diamond"),
}
DEFAULT_STYLE = ("#6B9E1F", "triangle-down")
VARIANT_LABEL, PUBLISHED_LABEL, SEEDS_LABEL = "Variant", "Published (dashed)", "Single seeds"
BAND_RESAMPLE_COUNT = 1000  # a figure has up to 9,000 intervals, which are read from a band and not as numbers


class Curve(NamedTuple):
    """One method's learning curve.

    Attributes:
        panel: The title of the panel that shows it.
        variant: The entry of the figure's dropdown that shows it, or "" to show it always.
        method: Its label in the legend.
        series: The values, of shape (seeds, epochs).
        published: A reference curve with the columns `epoch` and `mean`, drawn dashed.
    """

    panel: str
    variant: str
    method: str
    series: np.ndarray
    published: pd.DataFrame | None = None


def get_style(method: str) -> tuple[str, str]:
    """Return the colour and the marker symbol of the label `method`."""
    return STYLES.get(method, DEFAULT_STYLE)


def build_legend_toggle(method: str) -> Toggle:
    """Return the checkbox that is the legend entry of the label `method`."""
    color, symbol = get_style(method)
    return Toggle(method, legend_marker={"color": color, "symbol": symbol})


def build_variant_dropdowns(variants: Iterable[str]) -> list[Dropdown]:
    """Return one dropdown of the distinct non-empty `variants`, or none if there are none."""
    options = list(dict.fromkeys(filter(None, variants)))
    return [Dropdown(VARIANT_LABEL, options, options[0])] if options else []


def _build_traces(curve: Curve) -> tuple[list[dict[str, Any]], pd.DataFrame]:
    """Return the traces of the mean, its band, the single seeds and the published curve, and the plotted numbers."""
    color, symbol = get_style(curve.method)
    epochs, series = bin_epochs(curve.series)
    mean, low, high = np.round(estimate_mean(series.T, resample_count=BAND_RESAMPLE_COUNT), 2)
    seed_count = len(series)

    def build_line(x: Any, y: Any, condition: dict[str, bool], label: str = "", **style: Any) -> dict[str, Any]:
        template = f"{label}<br>epoch %{{x}}: %{{y}}<extra></extra>"
        hover = {"hovertemplate": template} if label else {"hoverinfo": "skip"}
        meta = ({VARIANT_LABEL: curve.variant} if curve.variant else {}) | {curve.method: True} | condition
        base = {"type": "scatter", "mode": "lines", "legendgroup": curve.method, "name": curve.method, "meta": meta}
        return base | {"x": x, "y": y} | hover | style

    marker = {"symbol": symbol, "color": color, "size": 7, "maxdisplayed": 7}
    style = {"line": {"color": color, "width": 2}, "marker": marker, "mode": "lines+markers", "showlegend": True}
    traces = [build_line(epochs, mean, {}, f"{curve.method}, {seed_count} seed{'s' * (seed_count > 1)}", **style)]
    if seed_count > 1:
        outline = np.concatenate([epochs, epochs[::-1]]), np.concatenate([low, high[::-1]])
        traces.append(build_line(*outline, {}, fill="toself", fillcolor=color, opacity=0.16, line={"width": 0}))
    seed_epochs, seed_series = bin_epochs(curve.series, 50)
    x = np.tile([*seed_epochs, seed_epochs[-1]], seed_count)
    y = np.pad(seed_series.round(2), ((0, 0), (0, 1)), constant_values=np.nan).ravel()  # NaN separates the seeds
    traces.append(build_line(x, y, {SEEDS_LABEL: True}, line={"color": color, "width": 0.8}, opacity=0.7))
    if curve.published is not None:
        published = curve.published[curve.published.epoch <= max(epochs[-1], curve.published.epoch.min())]
        dashed = {"color": color, "width": 1.5, "dash": "dash"}
        x, y = published.epoch.to_numpy(), published["mean"].round(2).to_numpy()
        traces.append(build_line(x, y, {PUBLISHED_LABEL: True}, f"{curve.method}, published", line=dashed))
    labels = {"instance": curve.panel, "variant": curve.variant, "method": curve.method, "seeds": seed_count}
    return traces, pd.DataFrame(labels | {"epoch": epochs, "mean": mean, "ci_low": low, "ci_high": high})


def curves(given: Sequence[Curve], measure: str = "score", name: str = "curves", same_scale: bool = False) -> View:
    """Return a figure of each curve's mean over its seeds, with the 95% bootstrap interval.

    Args:
        given: The curves. Those with the same `panel` share their axes.
        measure: The title of the y axes.
        name: The stem of the CSV file that the figure offers for download.
        same_scale: Whether all panels have the same y range.
    """
    panels: dict[str, Panel] = {}
    tables = []
    for curve in given:
        axes = {"xaxis": {"title": {"text": "epoch"}, "rangemode": "tozero"}, "yaxis": {"title": {"text": measure}}}
        panel = panels.setdefault(curve.panel, {"title": curve.panel, "data": [], "layout": axes | {"height": 260}})
        traces, table = _build_traces(curve)
        panel["data"] += traces
        tables.append(table)
    if len(panels) == 1:
        panel["layout"]["height"] = 400
    if same_scale:
        values = np.concatenate([bin_epochs(curve.series)[1].ravel() for curve in given])
        for panel in panels.values():
            panel["layout"]["yaxis"]["range"] = [values.min() - 0.5, values.max() + 0.5]
    toggles = [Toggle(PUBLISHED_LABEL)] if any(curve.published is not None for curve in given) else []
    toggles += [Toggle(SEEDS_LABEL, False), *map(build_legend_toggle, dict.fromkeys(curve.method for curve in given))]
    dropdowns = build_variant_dropdowns(curve.variant for curve in given)
    download = f"{name}.csv", pd.concat(tables).to_csv(index=False)
    return View(list(panels.values()), dropdowns, toggles, download=download)
