"""Figures 3, 4, 5, 8 and 9: methods compared by their learning curves."""

import math
from collections.abc import Sequence

import numpy as np
from IPython.display import HTML

from vastbook.experiments.metrics import compute_metric_per_run
from vastbook.experiments.published import PAPER_BEST_BASELINES, PAPER_SEED_COUNT, load_published_curve
from vastbook.pages import output
from vastbook.pages.parameters import Parameters
from vastlib.analysis.comparison import select_best_method
from vastlib.config import DOMAINS
from vastlib.plots.curves import Curve, curves
from vastlib.plots.view import View
from vastlib.storage.run import Run, compute_final_mean
from vastlib.sweeps.paper import BASELINES, FIGURES, Instance, Method


def stack_series(runs: Sequence[Run], series: str = "scores") -> np.ndarray:
    """Return the attribute `series` of `runs`, of shape (runs, epochs)."""
    return np.array([getattr(run, series) for run in runs])


def compute_final_values(curve: Curve) -> np.ndarray:
    """Return each seed's mean over the last 5% of `curve`."""
    return np.array([compute_final_mean(series) for series in curve.series])


def _format_published_final(curve: Curve) -> str:
    """Return the published curve's final value, up to the last epoch of `curve`."""
    if curve.published is None or (rows := curve.published[curve.published.epoch <= curve.series.shape[1]]).empty:
        return output.format_number(math.nan)
    return output.format_number(*(compute_final_mean(rows[name].to_numpy()) for name in ("mean", "ci_low", "ci_high")))


def render_final_table(plotted_curves: Sequence[Curve], digits: int = 1) -> HTML:
    """Return a table of each curve's final value, with `digits` decimals and a column per variant."""
    rows: dict[tuple[str, str], dict[str, str]] = {}
    has_published = any(curve.published is not None for curve in plotted_curves)
    for curve in plotted_curves:
        row = rows.setdefault((curve.panel, curve.method), {"Instance": curve.panel, "Method": curve.method})
        if has_published:
            row["Published"] = _format_published_final(curve)
        row[curve.variant] = output.format_mean_and_count(compute_final_values(curve), digits)
    return output.render_instance_table(rows.values())


class CurveFigure:
    """The curves of the paper's figure `number`. The constructor loads the stored runs and trains the missing ones."""

    def __init__(self, number: int, parameters: Parameters) -> None:
        self.number, self.spec = number, FIGURES[number]
        self.instances = parameters.select_instances(self.spec.instances)
        groups = [
            {
                (instance, variant, method): method.build_config(instance, variant=variant, **parameters.settings)
                for method in self.spec.get_methods(instance)
            }
            for instance in self.instances
            for variant in parameters.variants
        ]
        self.runs = parameters.load_or_train(groups)
        self.curves = []
        for (instance, variant, method), runs in self.runs.items():
            if self._is_plotted(instance, variant, method):
                published = load_published_curve(instance, method) if self.spec.series == "scores" else None
                series = stack_series(runs, self.spec.series)
                self.curves.append(Curve(str(instance), variant, str(method), series, published))

    def _is_plotted(self, instance: Instance, variant: str, method: Method) -> bool:
        """Of the baselines, Figure 5 shows only the paper's best and ours."""
        if self.number != 5 or method not in BASELINES:
            return True
        scores = {baseline: compute_metric_per_run(self.runs[instance, variant, baseline]) for baseline in BASELINES}
        return method in (select_best_method(scores), PAPER_BEST_BASELINES.get(instance))

    def plot_curves(self) -> View:
        """Return the figure."""
        return curves(
            self.curves, "score" if self.spec.series == "scores" else "division diversity", f"fig{self.number}"
        )

    def render_caption(self) -> HTML:
        """Return the figure's caption."""
        seed_counts = [len(curve.series) for curve in self.curves]
        sentences = [
            f"Each solid line is the mean of {output.format_count_range(seed_counts, 'seed')} (the paper states "
            f"{PAPER_SEED_COUNT}), with the epochs averaged into at most 100 bins."
        ]
        if max(seed_counts) > 1:
            sentences.append("A band is the 95% bootstrap interval of that mean.")
        sentences += output.list_seed_warnings(seed_counts)
        if any(run.config.epochs < DOMAINS[run.config.domain].epochs for run, *_ in self.runs.values()):
            sentences.append("These runs are shorter than the paper's.")
        return output.render_text(*sentences)

    def render_table(self) -> HTML:
        """Return the table of final values."""
        return render_final_table(self.curves)
