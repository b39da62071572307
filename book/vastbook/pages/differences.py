"""What each difference between the paper's text and its code changes."""

from collections.abc import Mapping
from itertools import product

import numpy as np
from IPython.display import HTML

from vastbook.experiments.campaign import SWITCH_ABLATIONS, build_ablation_config
from vastbook.experiments.claims import BATTLE_80, WAREHOUSE_16
from vastbook.experiments.evidence import MIN_SEEDS
from vastbook.experiments.first_step import FIRST_STEP
from vastbook.experiments.measurements import measure_seeds
from vastbook.experiments.metrics import compute_metric_per_run
from vastbook.experiments.published import load_published_curve
from vastbook.pages import output
from vastbook.pages.comparison import stack_series
from vastbook.pages.parameters import Parameters
from vastlib.analysis.comparison import select_best_method
from vastlib.config import parsing
from vastlib.plots.curves import Curve, curves
from vastlib.plots.view import View
from vastlib.storage.run import Run
from vastlib.sweeps.paper import BASELINES, MAIN_METHODS, Instance, Method

RELEASED, FIRST_STEP_FIXED, PAPER = RULE_SETS = "released", "first step fixed", "paper"


class SwitchAblations:
    """The stored runs under `released`, and with each switch alone at `paper`.

    With `seeds`, the missing runs of `trained_switch` are trained, or those of all switches if it is None.
    """

    def __init__(self, parameters: Parameters, trained_switch: str | None) -> None:
        if trained_switch is not None:
            trained_switch = parsing.parse_name("switch", trained_switch, SWITCH_ABLATIONS)
        self.parameters, settings = parameters, parameters.settings
        self.runs: dict[str, dict[tuple[Instance, Method, bool], list[Run]]] = {}  # the bool: whether it is switched
        for switch, ablated_curves in SWITCH_ABLATIONS.items():
            configs = {}
            for instance, method in ablated_curves:
                configs[instance, method, False] = method.build_config(instance, variant="released", **settings)
                configs[instance, method, True] = build_ablation_config(switch, instance, method, **settings)
            self.runs[switch] = parameters.load_stored(configs, allow_training=trained_switch in (None, switch))

    def _load_runs(self, rules: str, instance: Instance, method: Method) -> list[Run]:
        if rules == PAPER:
            return self.parameters.store.seeds(method.build_config(instance, **self.parameters.settings))
        return self.runs["first_step"][instance, method, rules == FIRST_STEP_FIXED]

    def render_effect(self, switch: str) -> HTML:
        """Return a table of the final scores under `released`, and with `switch` alone at `paper`."""
        rows = []
        for instance, method in SWITCH_ABLATIONS[switch]:
            before, after = (compute_metric_per_run(self.runs[switch][instance, method, on]) for on in (False, True))
            if seed_count := min(len(before), len(after)):
                change = output.format_lead(after, before) if seed_count >= MIN_SEEDS else "too few seeds"
                rows.append((str(instance), str(method), *map(output.format_mean_and_count, (before, after)), change))
        return output.render_table(rows, ["Instance", "Method", "released", "As in the text", "Change"])

    def render_leads(self) -> HTML:
        """Return a table of each VAST's final score minus the best flat method's, under each of `RULE_SETS`."""
        rows = []
        for instance, rules in product((WAREHOUSE_16, BATTLE_80), RULE_SETS):
            scores = {
                method: compute_metric_per_run(self._load_runs(rules, instance, method)) for method in MAIN_METHODS
            }
            if (seed_count := min(map(len, scores.values()))) >= MIN_SEEDS:
                flat_scores = {method: scores.pop(method) for method in BASELINES}
                row = {"Instance": str(instance), "Rules": rules, "Seeds": seed_count}
                row["Best flat"] = str(select_best_method(flat_scores))
                rows.append(row | {str(m): output.format_lead(s, *flat_scores.values()) for m, s in scores.items()})
        return output.render_table(rows)

    def plot_first_step_curves(self) -> View | HTML:
        """Return a figure of each method in Warehouse[16] under each of `RULE_SETS`."""
        plotted = []
        for method, rules in product(MAIN_METHODS, RULE_SETS):
            if runs := self._load_runs(rules, WAREHOUSE_16, method):
                published = load_published_curve(WAREHOUSE_16, method) if rules == RELEASED else None
                plotted.append(Curve(rules, "", str(method), stack_series(runs), published))
        if not plotted:
            return output.render_text(output.NO_RUNS_MESSAGE)
        return curves(plotted, name="first_step", same_scale=True)

    def render_first_step_statistics(self, rules: str, columns: Mapping[str, tuple[str, bool, str]]) -> HTML:
        """Return a table of medians over seeds of `measure_first_steps` in Warehouse[16].

        Args:
            rules: One of `RULE_SETS`, under which the policies were trained.
            columns: By title: the statistic's key, whether it is read with the bug, and its format specification.
        """
        rows = []
        for method in MAIN_METHODS:
            if measured := measure_seeds(self._load_runs(rules, WAREHOUSE_16, method), FIRST_STEP):
                row = {"Method": str(method), "Seeds": len(measured)}
                for title, (key, with_bug, format_spec) in columns.items():
                    median = np.median([statistics[key][int(with_bug)] for statistics in measured])
                    row[title] = output.use_minus_sign(format(median, format_spec))
                rows.append(row)
        return output.render_table(rows)
