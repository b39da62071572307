"""Tables 1 to 3."""

import math
from collections.abc import Callable
from itertools import product

import numpy as np
import pandas as pd
from IPython.display import HTML

from vastbook.experiments import benchmark, benchmark_report, search
from vastbook.experiments.metrics import compute_metric_per_run
from vastbook.experiments.published import load_published_table
from vastbook.pages import output
from vastbook.pages.comparison import CurveFigure
from vastbook.pages.parameters import Parameters
from vastlib.config import DOMAINS, Config
from vastlib.plots.player import STRATEGY_LABELS
from vastlib.sweeps.paper import INSTANCES, VAST_HALF, VAST_QUARTER

PUBLISHED_COMPLEXITIES = {"Random": "O(1)", "Fixed": "O(1)", "Spatial": "O(N^C), C > 1", "MetaGrad": "O(N)"}


def load_strategy_costs(parameters: Parameters) -> pd.DataFrame:
    """Return the benchmark's part `strategies`, measured now if it is not stored or `fresh` is set."""
    if parameters.fresh or (rows := benchmark_report.load_latest_rows(parameters.store, "strategies")).empty:
        rows = benchmark.measure_part("strategies", parameters.store)
    return rows.assign(strategy=rows.method.map(STRATEGY_LABELS))


def render_complexities(costs: pd.DataFrame) -> HTML:
    """Return each strategy's published complexity beside the log-log slope of `costs` over the larger half of N."""
    rows = []
    for strategy, complexity in PUBLISHED_COMPLEXITIES.items():
        timings = costs[costs.strategy == strategy]
        upper_half = timings.iloc[len(timings) // 2 :]
        slope = np.polyfit(np.log(upper_half.n), np.log(upper_half.ns_per_agent_step), 1)[0]
        row = {"Strategy": strategy, "Stated": complexity, "Measured": f"N^{output.format_number(slope)}"}
        for timing in timings.iloc[[0, -1]].itertuples():
            row[f"ns at N = {timing.n:.0f}"] = output.format_number(timing.ns_per_agent_step)
        rows.append(row)
    return output.render_table(rows)


def render_hyperparameters() -> HTML:
    """Return a table of the library's defaults beside the values that the paper tried."""
    config = Config("warehouse")
    rows = [
        (title, setting, f"{search.get_effective_value(config, setting):g}", ", ".join(map("{:g}".format, values)))
        for setting, (title, values) in search.SEARCH_SPACE.items()
    ]
    return output.render_table(rows, ["Hyperparameter", "Setting", "Default", "The paper tried"])


def render_search_results(parameters: Parameters) -> HTML:
    """Return a table of the final scores with one setting changed at a time."""
    configs, instances = {}, parameters.select_instances(search.SEARCH_INSTANCES)
    for instance, variant, method in product(instances, parameters.variants, search.SEARCH_METHODS):
        base = method.build_config(instance, variant=variant, **parameters.settings)
        for change, config in search.build_search_configs(base).items():
            configs[f"{instance}, {variant}", change, str(method)] = config
    stored = parameters.load_stored(configs)
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for (title, change, label), runs in stored.items():
        row = rows.setdefault((title, change), {"Instance": title if change == "none" else "", "Change": change})
        row[label] = output.format_mean_and_count(compute_metric_per_run(runs)) if runs else "–"
    return output.render_table(rows.values() if any(stored.values()) else [])


def render_run_times(figure: CurveFigure) -> HTML:
    """Return a table of the CPU time per run of `figure`, beside the paper's estimate and the authors' code's time."""
    hours, timings = (load_published_table(name).set_index(["domain", "n"]) for name in ("hours", "timings"))
    rows = []
    for instance, method in product(figure.instances, figure.spec.methods):
        runs = [run for (i, _, m), seeds in figure.runs.items() if (i, m) == (instance, method) for run in seeds]
        epochs = DOMAINS[instance.domain].epochs
        seconds = np.mean([run.cpu_seconds / run.config.epochs for run in runs]) * epochs
        published_hours = released_hours = math.nan
        if instance in INSTANCES:
            column = {VAST_QUARTER: "vast_quarter", VAST_HALF: "vast_half"}.get(method, "flat")
            published_hours = hours.loc[instance, column]
            if method != VAST_HALF:
                released_hours = timings[timings.method == method.method].epoch_s[instance] * epochs / 3600
        title = str(instance) if method == VAST_QUARTER else ""
        hour_cells = map(output.format_number, (published_hours, released_hours))
        rows.append((title, str(method), *hour_cells, f"{seconds:.0f}", len(runs)))
    columns = ["Instance", "Method", "Paper (hours)", "Authors' code (hours)", "Ours (seconds)", "Runs timed"]
    return output.render_table(rows, columns)


def render_benchmark_part(
    parameters: Parameters,
    part: str,
    format_rows: Callable[[pd.DataFrame], pd.DataFrame] = benchmark_report.format_rows,
) -> HTML:
    """Return a table per machine of the benchmark's `part`, formatted by `format_rows`. The latest is expanded."""
    tables = {
        benchmark_report.describe_machine(rows): output.render_table(format_rows(rows))
        for rows in benchmark_report.load_rows_per_machine(parameters.store, part)
    }
    if not tables:
        return output.render_text(f"This store has no measurement of the benchmark's part {part}.")
    return output.render_collapsible(tables, list(tables)[:1])


def render_benchmark_summary(parameters: Parameters, part: str) -> HTML:
    """Return the summary of the benchmark's `part` on each machine."""
    machines = benchmark_report.load_rows_per_machine(parameters.store, part)
    summaries = [f"{benchmark_report.describe_machine(x)}: {benchmark_report.summarize_rows(x)}" for x in machines]
    return output.render_list(summaries)
