"""What a mean hides: single seeds and robust statistics."""

from itertools import product

from IPython.display import HTML

from vastbook.experiments.evidence import MIN_SEEDS
from vastbook.experiments.metrics import compute_metric_per_run, has_collapsed, has_started_learning
from vastbook.experiments.published import HEADLINE_INSTANCES
from vastbook.figures.strip_plot import Strip, plot_strips
from vastbook.pages import output
from vastbook.pages.parameters import Parameters
from vastlib.analysis.comparison import compute_improvement_probability
from vastlib.analysis.statistics import compute_interquartile_mean, estimate_statistic
from vastlib.plots.view import View
from vastlib.sweeps.paper import MAIN_METHODS, VAST_QUARTER


class SeedStatistics:
    """The stored seeds of the instances of the headline claim."""

    def __init__(self, parameters: Parameters) -> None:
        self.runs = {
            (instance, variant, method): runs
            for instance, variant, method in product(HEADLINE_INSTANCES, parameters.variants, MAIN_METHODS)
            if (runs := parameters.store.seeds(method.build_config(instance, variant=variant, **parameters.settings)))
        }
        self.scores = {key: compute_metric_per_run(runs) for key, runs in self.runs.items()}

    def plot_seeds(self) -> View | HTML:
        """Return a figure of each seed's final score."""
        strips = [Strip(str(i), variant, str(method), scores) for (i, variant, method), scores in self.scores.items()]
        return plot_strips(strips) if strips else output.render_text(output.NO_RUNS_MESSAGE)

    def render_tables(self) -> HTML:
        """Return a table per instance and variant, expanded where there are enough seeds."""
        tables: dict[str, list[dict[str, str]]] = {}
        for (instance, variant, method), runs in self.runs.items():
            scores, vast_scores = (
                self.scores[instance, variant, method],
                self.scores.get((instance, variant, VAST_QUARTER)),
            )
            row = {"Method": str(method), "Mean": output.format_mean(scores)}
            row["IQM"] = output.format_number(*estimate_statistic(compute_interquartile_mean, scores))
            row["VAST(¼) beats it"] = ""
            if method != VAST_QUARTER and vast_scores is not None:
                probability = estimate_statistic(compute_improvement_probability, vast_scores, scores)
                row["VAST(¼) beats it"] = output.format_number(*probability, digits=2)
            for title, predicate in (("Start", has_started_learning), ("Collapse", has_collapsed)):
                row[title] = f"{sum(map(predicate, runs))} of {len(runs)}"
            tables.setdefault(f"{instance}, {variant}", []).append(row)
        expanded = [f"{i}, {variant}" for (i, variant, _), runs in self.runs.items() if len(runs) >= MIN_SEEDS]
        return output.render_collapsible({title: output.render_table(rows) for title, rows in tables.items()}, expanded)
