"""The sub-team player for any stored run, as widgets that need a running kernel."""

import os
from fractions import Fraction
from functools import lru_cache
from typing import Any

import ipywidgets as widgets
import plotly.graph_objects as go

from vastbook.experiments.recording import record_episodes
from vastbook.pages import output
from vastbook.pages.replays import GRID_DOMAINS
from vastlib.plots.episode import Episode
from vastlib.plots.player import STRATEGY_LABELS, plot_subteams
from vastlib.plots.view import STEP, View
from vastlib.storage.run import Run
from vastlib.storage.store import Store

EPISODE_COUNT = 10


def build_explorer(store: Store) -> Any:
    """Return a widget that plays the Warehouse and Battle runs in `store` whose weights are kept."""
    if output.BUILD_VARIABLE in os.environ:
        return output.render_text("The explorer needs a running kernel, so it appears here only in JupyterLab.")
    runs = [run for run in store.runs() if run.config.domain in GRID_DOMAINS and run.has_weights and not run.outdated]
    runs = [run for run in runs if not run.config.has_custom_components]
    if not runs:
        raise FileNotFoundError(f"{store.directory} holds no Warehouse or Battle run with weights. Train one first.")
    runs.sort(key=lambda run: (not run.config.has_metagrad, -run.config.n, run.config.k, -run.config.epochs))
    return _Explorer(store, runs)


@lru_cache(8)
def _record_episodes(run: Run, subteam_count: int) -> list[Episode]:
    return record_episodes(run, EPISODE_COUNT, subteam_count=subteam_count)


@lru_cache(8)
def _build_view(run: Run, subteam_count: int, episode_index: int, strategy: str) -> View:
    return plot_subteams({"": _record_episodes(run, subteam_count)[episode_index]}, {"Strategy": strategy})


class _Explorer(widgets.VBox):
    def __init__(self, store: Store, runs: list[Run]) -> None:
        style = {"layout": widgets.Layout(width="min(620px, 95%)")}
        run_options = [(store.path(run.config).stem, run) for run in runs]
        self.run = widgets.Dropdown(options=run_options, description="run", **style)
        self.strategy = widgets.Dropdown(description="strategy", **style)
        self.eta = widgets.SelectionSlider(options=[0], description="η", continuous_update=False, **style)
        self.episode = widgets.IntSlider(max=EPISODE_COUNT - 1, description="episode", continuous_update=False, **style)
        self.step = widgets.IntSlider(description="step", **style)
        self.note, self.plot, self.is_updating = widgets.Label(), widgets.Box(), False
        controls = [self.run, self.strategy, self.eta, self.episode, self.step]
        super().__init__([*controls, self.note, self.plot])
        self._handle_change({"owner": self.run})
        for control in controls:
            control.observe(self._handle_change, "value")

    def _handle_change(self, change: dict[str, Any]) -> None:
        if self.is_updating:  # setting a control calls this handler again
            return
        self.is_updating = True
        try:
            if change["owner"] is not self.step:
                self._rebuild_figure(change["owner"])
            updates = self.view.compute_trace_updates(self.view.get_initial_state() | {STEP: self.step.value})
            with self.figure.batch_update():
                for trace, update in zip(self.figure.data, updates):
                    trace.update(update)
        finally:
            self.is_updating = False

    def _rebuild_figure(self, changed_control: Any) -> None:
        run, config = self.run.value, self.run.value.config
        if changed_control is self.run:
            self.eta.options = [(f"{Fraction(k, config.n)}, K = {k}", k) for k in range(1, config.n + 1)]
            strategies = [name for name in STRATEGY_LABELS if config.has_metagrad or name != "metagrad"]
            self.strategy.options = [(STRATEGY_LABELS[name], name) for name in strategies]
            self.eta.value, self.strategy.index = config.k, 0
        self.note.value = ""
        if self.strategy.value == "metagrad" and self.eta.value != config.k:
            if changed_control is self.eta:
                self.strategy.value = "spatial"
                self.note.value = f"This run's MetaGrad has K = {config.k} outputs, so Spatial is selected."
            else:
                self.eta.value = config.k
        self.view = _build_view(run, self.eta.value, self.episode.value, self.strategy.value)
        self.step.max = len(self.view.tracks[0].values) - 1
        previous_figures = self.plot.children
        self.figure = go.FigureWidget(self.view.render_static_figure(self.view.get_initial_state()))
        self.figure.update_layout(width=620, margin={"t": 30})
        self.plot.children = [self.figure]
        for figure in previous_figures:
            figure.close()
