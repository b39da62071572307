"""Plotly panels with shared controls, which work in a static page and in JupyterLab.

Everything that a control can show is precomputed as data. `view.js` only selects from it.
"""

import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import plotly.graph_objects as go
from plotly.io.json import to_json_plotly
from plotly.subplots import make_subplots

Panel = dict[str, Any]  # a plotly figure with a "title". A trace's "meta" is the condition under which it is drawn
State = dict[str, Any]  # control values by label. As a condition: the values that some controls must have
STEP = "step"  # the slider's key in a State


class Dropdown(NamedTuple):
    """A menu, with its initial `value`."""

    label: str
    options: Sequence[str]
    value: str


class Toggle(NamedTuple):
    """A checkbox. With a `legend_marker`, which has a "color" and a "symbol", it is an entry of the legend."""

    label: str
    value: bool = True
    legend_marker: dict[str, str] | None = None


class Slider(NamedTuple):
    """A slider over the steps of the tracks, with its initial `value`."""

    label: str
    value: int = 0
    step_labels: Sequence[str] = ()  # by default the step's index
    marks: Sequence[tuple[str, int, State]] = ()  # buttons that jump to a step: (label, step, condition)


class Track(NamedTuple):
    """The `values` of one trace's `attribute` at each step of the slider, used while `condition` holds."""

    panel_index: int
    trace_index: int
    attribute: str
    values: list[Any]
    condition: State


def _matches_state(condition: State, state: State) -> bool:
    return all(state[label] == value for label, value in condition.items())


def _get_nested_attribute(trace: Any, attribute: str) -> Any:
    for part in attribute.split("."):
        trace = (trace or {}).get(part)
    return trace


@dataclass
class View:
    """A figure with its controls. A notebook displays it."""

    panels: list[Panel]
    dropdowns: list[Dropdown] = field(default_factory=list)
    toggles: list[Toggle] = field(default_factory=list)
    slider: Slider | None = None
    tracks: list[Track] = field(default_factory=list)
    stack_size: int = 1  # the number of consecutive panels that share a grid cell, one below the other
    download: tuple[str, str] | None = None  # a CSV file's name and contents

    def get_initial_state(self) -> State:
        """Return each control's initial value."""
        controls: list[Dropdown | Toggle] = [*self.dropdowns, *self.toggles]
        return {control.label: control.value for control in controls} | {STEP: self.slider.value if self.slider else 0}

    def compute_trace_updates(self, state: State) -> list[dict[str, Any]]:
        """Return the attributes that `state` sets on each trace, in the order of the panels."""
        updates = [
            [{"visible": _matches_state(trace.get("meta", {}), state)} for trace in panel["data"]]
            for panel in self.panels
        ]
        for track in self.tracks:
            if _matches_state(track.condition, state):
                value = track.values[min(state[STEP], len(track.values) - 1)]
                updates[track.panel_index][track.trace_index][track.attribute] = value
        return list(itertools.chain(*updates))

    def render_static_figure(self, state: State) -> go.Figure:
        """Return all panels in `state` as one plotly figure without controls."""
        cell_count = len(self.panels) // self.stack_size
        column_count = min(cell_count, 3)
        row_count = math.ceil(cell_count / column_count) * self.stack_size
        positions = [
            (cell // column_count * self.stack_size + offset + 1, cell % column_count + 1)
            for cell in range(cell_count)
            for offset in range(self.stack_size)
        ]
        panels_by_row = [panel for _, panel in sorted(zip(positions, self.panels), key=lambda pair: pair[0])]
        row_heights = [panel["layout"]["height"] for panel in panels_by_row[::column_count]]
        height = sum(row_heights) + 30 * row_count + 140
        titles = [panel["title"].format_map(state) or " " for panel in panels_by_row]
        figure = make_subplots(
            row_count, column_count, subplot_titles=titles, row_heights=row_heights, vertical_spacing=75 / height
        )
        legend_entries = set()
        for (row, column), panel in zip(positions, self.panels):
            traces = []
            for trace in panel["data"]:
                entry = trace.get("legendgroup"), str(trace.get("meta"))
                traces.append(trace | {"showlegend": bool(trace.get("showlegend")) and entry not in legend_entries})
                legend_entries |= {entry} if trace.get("showlegend") else set()
            figure.add_traces(traces, row, column)
            figure.update_xaxes(panel["layout"].get("xaxis"), row=row, col=column)
            y_axis = dict(panel["layout"].get("yaxis", {}))
            if "scaleanchor" in y_axis:
                y_axis["scaleanchor"] = figure.data[-1].xaxis
            figure.update_yaxes(y_axis, row=row, col=column)
        for trace, update in zip(figure.data, self.compute_trace_updates(state)):
            trace.update(update)
        return figure.update_layout(template="plotly_white", height=height, margin={"l": 50, "r": 20, "t": 80})

    def render_figure(self) -> go.Figure:
        """Return one plotly figure with plotly's controls: the slider if there is one, and otherwise a menu."""
        state = self.get_initial_state()
        figure = self.render_static_figure(state)
        if self.slider:
            steps = []
            step_count = max(len(track.values) for track in self.tracks if _matches_state(track.condition, state))
            for step in range(step_count):
                label = self.slider.step_labels[step] if self.slider.step_labels else str(step)
                steps.append({"label": label, "method": "restyle", "args": [self._build_restyle(state | {STEP: step})]})
            prefix = {"prefix": f"{self.slider.label} "}
            return figure.update_layout(sliders=[{"steps": steps, "active": state[STEP], "currentvalue": prefix}])
        options: dict[str, Sequence[Any]] = {dropdown.label: dropdown.options for dropdown in self.dropdowns}
        options |= {box.label: (box.value, not box.value) for box in self.toggles if not box.legend_marker}
        buttons = []
        for values in itertools.product(*options.values()):
            label = ", ".join(
                value if isinstance(value, str) else name for name, value in zip(options, values) if value
            )
            restyle = self._build_restyle(state | dict(zip(options, values)))
            buttons.append({"label": label or "plain", "method": "restyle", "args": [restyle]})
        menu = {"buttons": buttons, "x": 0, "xanchor": "left", "y": 1, "yanchor": "bottom", "pad": {"b": 30}}
        return figure.update_layout(updatemenus=[menu] if options else [])

    def _build_restyle(self, state: State) -> dict[str, list[Any]]:
        updates = self.compute_trace_updates(state)
        attributes = dict.fromkeys(attribute for update in updates for attribute in update)
        traces = [trace for panel in self.panels for trace in panel["data"]]
        # Plotly resets an attribute that is given as null, so a trace without a track repeats its current value.
        return {
            name: [update.get(name, _get_nested_attribute(trace, name)) for update, trace in zip(updates, traces)]
            for name in attributes
        }

    def render_html(self) -> str:
        """Return the element that `view.js` draws, with the figure's data as JSON."""
        series = {id(track.values): track.values for track in self.tracks}  # tracks often share their values
        series_indices = {key: index for index, key in enumerate(series)}
        spec = {
            "panels": self.panels,
            "dropdowns": [dropdown._asdict() for dropdown in self.dropdowns],
            "toggles": [toggle._asdict() for toggle in self.toggles],
            "slider": self.slider and self.slider._asdict(),
            "tracks": [track._asdict() | {"values": series_indices[id(track.values)]} for track in self.tracks],
            "series": list(series.values()),
            "stack_size": self.stack_size,
            "download": self.download,
        }
        return (  # plotly's JSON escapes "<", so no label can close the script element
            '<div class="vast-view"><p>This figure is drawn in JupyterLab and in the built book.</p>'
            f'<script type="application/json">{to_json_plotly(spec)}</script></div>'
        )

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        plotly_json = json.loads(self.render_figure().to_json())
        return {"text/html": self.render_html(), "application/vnd.plotly.v1+json": plotly_json}
