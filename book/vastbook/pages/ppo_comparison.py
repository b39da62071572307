"""PPO beside the paper's learner and the paper's best scores."""

import numpy as np
import pandas as pd
from IPython.display import HTML

from vastbook.experiments.ppo_experiments import MAPPO, MAX_SCORES, TUNING_CANDIDATES, build_tuning_configs
from vastbook.experiments.published import compute_best_published_score, load_published_curve
from vastbook.pages import output
from vastbook.pages.comparison import compute_final_values, stack_series
from vastbook.pages.parameters import Parameters
from vastlib.plots.curves import Curve, curves
from vastlib.plots.view import View
from vastlib.sweeps.paper import LARGE_INSTANCES, SMALL_INSTANCES, VAST_QUARTER

SMOOTHING_EPOCHS = 10  # as in the paper's figures


def find_first_epoch_above(series: np.ndarray, threshold: float) -> int | None:
    """Return the first epoch at which the smoothed mean of `series`, of shape (seeds, epochs), exceeds `threshold`."""
    indices = np.flatnonzero(pd.Series(series.mean(axis=0)).rolling(SMOOTHING_EPOCHS).mean() > threshold)
    return int(indices[0]) + 1 if len(indices) else None


def render_tuning_table(parameters: Parameters) -> HTML:
    """Return a table of each candidate's mean score during training, averaged over the methods."""
    rows = []
    for candidate in TUNING_CANDIDATES:
        row = {"Change": ", ".join(f"{setting} = {value:g}" for setting, value in candidate.items()) or "none"}
        fractions = []
        for instance in SMALL_INSTANCES:
            runs = [parameters.store.get(config) for config in build_tuning_configs(candidate, instance)]
            if not all(runs):
                return output.render_text(output.NO_RUNS_MESSAGE)
            mean = float(np.mean([run.scores for run in runs if run]))
            row[str(instance)] = output.format_number(mean)
            fractions.append(mean / MAX_SCORES[instance])
        rows.append(row | {"Share": f"{np.mean(fractions):.2f}"})
    return output.render_table(rows)


class PPOComparison:
    """The stored runs of MAPPO, and of VAST(¼) with its first step fixed, under the released domain rules."""

    def __init__(self, parameters: Parameters) -> None:
        instances = parameters.select_instances(LARGE_INSTANCES)
        settings = {"variant": "released", "first_step": "paper"} | parameters.settings
        configs = {
            (i, method): method.build_config(i, **settings) for i in instances for method in (MAPPO, VAST_QUARTER)
        }
        self.best_published = {str(instance): compute_best_published_score(instance) for instance in instances}
        self.curves: list[Curve] = []
        self.missing_notes: list[str] = []
        for (instance, method), runs in parameters.load_stored(configs).items():
            if runs:
                published = load_published_curve(instance, method)
                self.curves.append(Curve(str(instance), "", str(method), stack_series(runs), published))
            else:
                self.missing_notes.append(f"The store holds no runs of {method} in {instance} yet.")

    def plot_curves(self) -> View | HTML:
        """Return the figure of the learning curves."""
        return curves(self.curves, name="ppo") if self.curves else output.render_text(output.NO_RUNS_MESSAGE)

    def render_table(self) -> HTML:
        """Return a table of the final scores, and of when each curve passes the best published score."""
        rows = []
        for curve in self.curves:
            threshold = self.best_published[curve.panel]
            epoch = find_first_epoch_above(curve.series, threshold)
            epoch_cell = f"{epoch:,} of {curve.series.shape[1]:,}" if epoch else "–"
            score_cell = output.format_mean_and_count(compute_final_values(curve))
            rows.append((curve.panel, output.format_number(threshold), curve.method, score_cell, epoch_cell))
        return output.render_table(rows, ["Instance", "Best published", "Method", "Final score", "Passes it in epoch"])
