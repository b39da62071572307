"""Do sub-teams help? How many, at which N, and whether they can be learned."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from IPython.display import HTML

from vastbook.experiments import metrics, ppo_experiments
from vastbook.experiments.critic_size import count_critic_weights
from vastbook.experiments.evidence import compute_lead_growth
from vastbook.experiments.measurements import measure_seeds
from vastbook.experiments.metrics import compute_metric_per_run
from vastbook.experiments.planted_groups import GROUP_RECOVERY, PLANTED_INSTANCE, build_planted_configs
from vastbook.experiments.ppo_experiments import GRID_INSTANCES, MAPPO
from vastbook.figures.strip_plot import Strip, plot_strips
from vastbook.figures.trends import Trend, plot_trends, plot_trends_with_curves
from vastbook.pages import output
from vastbook.pages.comparison import stack_series
from vastbook.pages.parameters import Parameters
from vastlib.analysis.statistics import estimate_effect
from vastlib.config import DOMAINS, LEARNERS, OPERATORS, Config, parsing
from vastlib.plots.curves import Curve, curves
from vastlib.plots.view import Slider, View
from vastlib.storage.run import Run
from vastlib.sweeps.paper import Instance, Method, make_vast_method

VAST_LABEL = "VAST"


def _build_curve(instance: Instance, label: str, runs: Sequence[Run]) -> Curve:
    return Curve(str(instance), "", label, stack_series(runs))


def _format_result_cells(runs: Sequence[Run]) -> dict[str, Any]:
    cells = {"Final score": output.format_mean(compute_metric_per_run(runs))}
    if runs[0].errors is not None:
        cells["Critic's error"] = output.format_mean(compute_metric_per_run(runs, metrics.compute_critic_error), 2)
    return cells | {"ms per epoch": f"{compute_metric_per_run(runs, metrics.compute_epoch_milliseconds).mean():,.0f}"}


def _format_score_lead(runs: Sequence[Run], baseline_runs: Sequence[Run]) -> str:
    return output.format_lead(compute_metric_per_run(runs), compute_metric_per_run(baseline_runs))


class Ablation:
    """The runs of `configs`, given by instance and label. The constructor trains the missing ones."""

    def __init__(self, parameters: Parameters, configs: Mapping[Instance, Mapping[str, Config]]) -> None:
        groups = [{(instance, label): c for label, c in group.items()} for instance, group in configs.items()]
        runs = parameters.load_or_train(groups)
        self.runs = {instance: {label: runs[instance, label] for label in group} for instance, group in configs.items()}

    def render_caption(self) -> HTML:
        """Return a caption with the numbers of seeds and epochs."""
        samples = [runs for group in self.runs.values() for runs in group.values()]
        seed_counts = list(map(len, samples))
        seeds = output.format_count_range(seed_counts, "seed")
        epochs = output.format_count_range([runs[0].config.epochs for runs in samples], "epoch")
        warnings = output.list_seed_warnings(seed_counts)
        return output.render_text(f"Means of {seeds} of {epochs}, with 95% intervals.", *warnings)


class BaselineAblation(Ablation):
    """Short runs of VAST at each of `etas`, given by label, beside the matching flat baseline and MAPPO."""

    def __init__(
        self, parameters: Parameters, defaults: list[Instance], etas: Mapping[str, float], operator: Any, learner: Any
    ) -> None:
        operator = parsing.parse_name("operator", operator, OPERATORS)
        settings: dict[str, Any] = parameters.settings | {"learner": parsing.parse_name("learner", learner, LEARNERS)}
        self.flat_label = operator.upper()
        self.baseline_labels = (self.flat_label, str(MAPPO))
        methods = {label: make_vast_method(eta, operator) for label, eta in etas.items()}
        methods |= {self.flat_label: Method(operator), str(MAPPO): MAPPO}
        configs = {
            instance: {
                label: ppo_experiments.build_short_config(m, instance, **settings) for label, m in methods.items()
            }
            for instance in parameters.select_instances(defaults)
        }
        super().__init__(parameters, configs)


class RatioAblation(BaselineAblation):
    """VAST with `operator` and `learner` at each η from 1/N to 1."""

    def __init__(
        self, parameters: Parameters, operator: Any, learner: Any, defaults: list[Instance] = GRID_INSTANCES
    ) -> None:
        # `Method.build_config` raises a smaller η to 1/N.
        self.etas = {"1/N": 1e-9} | {str(Fraction(eta)): eta for eta in ppo_experiments.ETAS}
        super().__init__(parameters, defaults, self.etas, operator, learner)

    def plot_ratios(self) -> View:
        """Return a figure of the final score against K, with a slider that selects the learning curve's η."""
        trends = []
        for instance, group in self.runs.items():
            subteam_counts = [group[eta][0].config.k for eta in self.etas]
            scores = [compute_metric_per_run(group[eta]) for eta in self.etas]
            trends.append(Trend(str(instance), VAST_LABEL, subteam_counts, scores))
        groups = self.runs.items()
        step_curves = [[_build_curve(i, VAST_LABEL, group[eta]) for i, group in groups] for eta in self.etas]
        baselines = [_build_curve(i, label, group[label]) for i, group in groups for label in self.baseline_labels]
        slider = Slider("η =", list(self.etas).index("1/4"), list(self.etas))
        return plot_trends_with_curves(trends, step_curves, baselines, slider)

    def render_table(self) -> HTML:
        """Return a table of each critic's results and its lead over the flat baseline."""
        rows = []
        for instance, group in self.runs.items():
            for label, runs in group.items():
                title = f"η = {label} (K = {runs[0].config.k})" if label in self.etas else label
                lead = "" if label == self.flat_label else _format_score_lead(runs, group[self.flat_label])
                row = {"Instance": str(instance), "Critic": title} | _format_result_cells(runs)
                rows.append(row | {f"Lead over {self.flat_label}": lead})
        return output.render_instance_table(rows, wrap_intervals=True)


class ScaleAblation(BaselineAblation):
    """VAST with `eta`, `operator` and `learner` at several N."""

    def __init__(self, parameters: Parameters, eta: Any, operator: Any, learner: Any) -> None:
        etas = {VAST_LABEL: parsing.parse_number("eta", eta, 0, 1, above=True)}
        super().__init__(parameters, ppo_experiments.SCALE_INSTANCES, etas, operator, learner)
        self.instances_by_domain: dict[str, list[Instance]] = {}
        for instance in sorted(self.runs, key=lambda instance: instance.n):
            self.instances_by_domain.setdefault(DOMAINS[instance.domain].title, []).append(instance)

    def _plot_metric(self, metric: Callable[[Run], float], title: str, log_y: bool = False, seeds: Any = None) -> View:
        trends = []
        for domain, instances in self.instances_by_domain.items():
            for label in (VAST_LABEL, *self.baseline_labels):
                values = [compute_metric_per_run(self.runs[instance][label][:seeds], metric) for instance in instances]
                trends.append(Trend(domain, label, [instance.n for instance in instances], values))
        return plot_trends(trends, "agents N", title, log_y)

    def plot_scores(self) -> View:
        """Return a figure of the final score per agent against N."""
        return self._plot_metric(metrics.compute_score_per_agent, "final score per agent")

    def plot_critic_errors(self) -> View:
        """Return a figure of the critic's error against N."""
        return self._plot_metric(metrics.compute_critic_error, "critic's error")

    def plot_critic_sizes(self) -> View:
        """Return a figure of the critic's number of weights against N."""
        return self._plot_metric(count_critic_weights, "critic's weights", log_y=True, seeds=1)

    def plot_epoch_times(self) -> View:
        """Return a figure of the time per epoch against N."""
        return self._plot_metric(metrics.compute_epoch_milliseconds, "ms per epoch", log_y=True)

    def render_table(self) -> HTML:
        """Return a table of the final scores and of VAST's leads."""
        rows = []
        for instance, group in self.runs.items():
            row = {"Instance": str(instance)}
            row |= {label: output.format_number(compute_metric_per_run(runs).mean()) for label, runs in group.items()}
            for label in self.baseline_labels:
                row[f"Lead over {label}"] = _format_score_lead(group[VAST_LABEL], group[label])
            rows.append(row)
        return output.render_instance_table(rows, wrap_intervals=True)

    def render_lead_growth(self) -> HTML:
        """Return a list of VAST's lead per agent at each domain's largest N, minus that at its smallest."""
        sentences = []
        for instances in self.instances_by_domain.values():
            small, large = instances[0], instances[-1]
            for label in self.baseline_labels if small != large else ():
                samples = (
                    compute_metric_per_run(self.runs[instance][method], metrics.compute_score_per_agent)
                    for instance in (large, small)
                    for method in (VAST_LABEL, label)
                )
                change = output.format_number(*estimate_effect(compute_lead_growth, *samples), digits=2)
                sentences.append(f"From {small} to {large}, VAST's lead per agent over {label} changes by {change}.")
        return output.render_list(sentences)


class AssignmentAblation(Ablation):
    """VAST with `operator` under each strategy on Planted, and unless `planted_only`, on the paper's grids.

    Its methods return lists of outputs, which are empty where `n` and `domain` exclude their instances.
    """

    def __init__(self, parameters: Parameters, operator: Any, planted_only: bool = False) -> None:
        operator, configs = parsing.parse_name("operator", operator, OPERATORS), {}
        for instance in parameters.select_instances([PLANTED_INSTANCE, *GRID_INSTANCES], list(DOMAINS)):
            if instance.domain == PLANTED_INSTANCE.domain:
                configs[instance] = build_planted_configs(instance, operator, **parameters.settings)
            elif not planted_only:
                configs[instance] = ppo_experiments.build_assignment_configs(instance, operator, **parameters.settings)
        super().__init__(parameters, configs)
        self.planted_instances = [instance for instance in self.runs if instance.domain == PLANTED_INSTANCE.domain]
        self.grid_instances = [instance for instance in self.runs if instance not in self.planted_instances]
        self.rand_indices = {
            (instance, label): np.array([arrays["index"].mean() for arrays in measured])
            for instance in self.planted_instances
            for label, runs in self.runs[instance].items()
            if runs[0].config.is_vast and (measured := measure_seeds(runs, GROUP_RECOVERY, save=True))
        }

    def plot_recovery(self) -> list[View]:
        """Return a figure of each seed's adjusted Rand index on Planted."""
        strips = [Strip(str(instance), "", label, values) for (instance, label), values in self.rand_indices.items()]
        return [plot_strips(strips, "adjusted Rand index")] if strips else []

    def plot_critic_errors(self) -> list[View]:
        """Return a figure of each seed's critic error on Planted."""
        strips = [
            Strip(str(instance), "", label, compute_metric_per_run(runs, metrics.compute_critic_error))
            for instance in self.planted_instances
            for label, runs in self.runs[instance].items()
        ]
        return [plot_strips(strips, "critic's error")] if strips else []

    def plot_curves(self, instances: list[Instance]) -> list[View]:
        """Return a figure of the learning curves on `instances`."""
        plotted = [_build_curve(i, label, runs) for i in instances for label, runs in self.runs[i].items()]
        return [curves(plotted, name="assignment")] if plotted else []

    def render_table(self, instances: list[Instance]) -> list[HTML]:
        """Return a table of each strategy's results on `instances`, and its lead over Random."""
        rows = []
        for instance in instances:
            for label, runs in self.runs[instance].items():
                row: dict[str, Any] = {"Instance": str(instance), "Sub-teams": label}
                if (instance, label) in self.rand_indices:
                    row["Rand index"] = output.format_mean(self.rand_indices[instance, label], 2)
                lead = "" if label == "Random" else _format_score_lead(runs, self.runs[instance]["Random"])
                rows.append(row | _format_result_cells(runs) | {"Lead over Random": lead})
        return [output.render_instance_table(rows, wrap_intervals=True)] if rows else []
