"""The chapter on external environments."""

from collections.abc import Callable, Mapping
from itertools import groupby
from typing import Any

import numpy as np
from IPython.display import HTML

from vastbook.experiments.measurements import measure_seeds
from vastbook.experiments.random_policy import RANDOM_POLICY
from vastbook.pages import output
from vastbook.pages.comparison import compute_final_values, render_final_table, stack_series
from vastbook.pages.parameters import Parameters
from vastlib.analysis.comparison import select_best_method
from vastlib.analysis.statistics import estimate_mean
from vastlib.config import Config
from vastlib.plots.curves import Curve, curves
from vastlib.plots.view import View
from vastlib.sweeps.paper import BASELINES, VAST_HALF

RANDOM_POLICY_LABEL = "Random policy"


class EnvironmentComparison:
    """VAST(½), the flat baselines and a random policy in each environment. The constructor trains the missing runs.

    Args:
        environments: By name, the function that creates the environment and the default number of epochs. The name
            is the runs' `code_version`, so it must change when the environment does.
        parameters: The notebook's parameters.
    """

    def __init__(self, environments: Mapping[str, tuple[Callable[[], Any], int]], parameters: Parameters) -> None:
        groups, methods = [], (VAST_HALF, *BASELINES)
        for name, (make_environment, default_epochs) in environments.items():
            settings = parameters.settings | {"name": name, "code_version": name}
            settings["epochs"] = settings["epochs"] or default_epochs
            groups.append({(name, m): Config.create(make_environment, **m._asdict(), **settings) for m in methods})
        self.curves = []
        for (name, method), runs in parameters.load_or_train(groups).items():
            series = stack_series(runs)
            self.curves.append(Curve(name, "paper", str(method), series))
            if method == methods[-1]:
                scores = [[arrays["scores"].mean()] for arrays in measure_seeds(runs, RANDOM_POLICY, save=True)]
                self.curves.append(Curve(name, "paper", RANDOM_POLICY_LABEL, np.broadcast_to(scores, series.shape)))

    def plot_curves(self) -> View:
        """Return the figure of the learning curves."""
        return curves(self.curves, name="environments")

    def render_table(self) -> HTML:
        """Return the table of final scores."""
        return render_final_table(self.curves, digits=2)

    def render_summary(self) -> HTML:
        """Return a sentence per environment that compares VAST, the best flat method and the random policy."""
        sentences = []
        for name, panel_curves in groupby(self.curves, lambda curve: curve.panel):
            scores = {curve.method: compute_final_values(curve) for curve in panel_curves}
            best_label = select_best_method({str(method): scores[str(method)] for method in BASELINES})
            vast, best, random = (
                estimate_mean(scores[key]) for key in (str(VAST_HALF), best_label, RANDOM_POLICY_LABEL)
            )
            are_disjoint = vast.low > best.high or vast.high < best.low
            means = [output.format_number(estimate.value, digits=2) for estimate in (vast, best, random)]
            sentences.append(
                f"In {name}, {VAST_HALF} ends at {means[0]}, the best flat method, {best_label}, at {means[1]}, and a "
                f"random policy gets {means[2]}; the first two intervals {'are apart' if are_disjoint else 'overlap'}."
            )
        return output.render_text(*sentences)
