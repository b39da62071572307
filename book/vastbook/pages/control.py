"""MetaGrad beside a control that has nothing to learn, and beside an untrained network."""

from itertools import product

from IPython.display import HTML

from vastbook.experiments.battles import BATTLE_SUMMARY
from vastbook.experiments.control import build_control_config
from vastbook.experiments.measurements import measure_seeds
from vastbook.pages import output
from vastbook.pages.comparison import render_final_table, stack_series
from vastbook.pages.parameters import Parameters
from vastlib.plots.curves import Curve, curves
from vastlib.plots.view import View
from vastlib.sweeps.paper import LARGE_INSTANCES, VAST_QUARTER

COLUMN_TITLES = {
    "metagrad": "Trained",
    "untrained": "Untrained",
    "likeliest": "Untrained, likeliest",
    "spatial": "Spatial",
}


class ControlComparison:
    """The stored runs of VAST(¼) with MetaGrad and with its control. With `seeds`, the missing ones are trained."""

    def __init__(self, parameters: Parameters) -> None:
        configs = {}
        for instance, variant in product(parameters.select_instances(LARGE_INSTANCES), parameters.variants):
            config = VAST_QUARTER.build_config(instance, variant=variant, **parameters.settings)
            configs[instance, variant, "MetaGrad"] = config
            configs[instance, variant, "Control"] = build_control_config(config)
        self.runs = {key: runs for key, runs in parameters.load_stored(configs).items() if runs}

    def render_diversity(self) -> list[View | HTML]:
        """Return the figure and the table of the division diversity."""
        if not self.runs:
            return [output.render_text(output.NO_RUNS_MESSAGE)]
        plotted = [
            Curve(str(instance), variant, label, stack_series(runs, "diversity"))
            for (instance, variant, label), runs in self.runs.items()
        ]
        outputs: list[View | HTML] = [curves(plotted, "division diversity", "control"), render_final_table(plotted)]
        if missing := {curve.panel for curve in plotted} - {c.panel for c in plotted if c.method == "Control"}:
            outputs.append(output.render_text(f"The store holds no control for {', '.join(sorted(missing))}."))
        return outputs

    def render_explained_variance(self) -> HTML:
        """Return a table of the percentage of the opponent distance's variance that each strategy explains."""
        rows = []
        for (instance, variant, label), runs in self.runs.items():
            if instance.domain == "battle" and (summaries := measure_seeds(runs, BATTLE_SUMMARY)):
                seeds = output.format_count_range([len(summaries)], "seed")
                row: dict[str, str] = {"Run": output.join_lines(f"{instance}, {variant}", f"{label}, {seeds}")}
                for key, title in COLUMN_TITLES.items():
                    row[title] = output.format_mean([100 * summary[key].mean() for summary in summaries])
                rows.append(row)
        return output.render_table(rows)
