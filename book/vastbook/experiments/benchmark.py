"""The parts of `make bench`."""

import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product
from typing import Any

import loky
import pandas as pd

from vastbook.experiments import gpu_timing
from vastbook.experiments.baseline import start_timers
from vastbook.experiments.benchmark_report import format_rows, format_scaling_factors, save_rows, summarize_rows
from vastbook.experiments.evidence import MIN_SEEDS
from vastbook.experiments.published import PAPER_SEED_COUNT, load_published_table
from vastbook.experiments.timing import (
    Row,
    measure_epochs,
    measure_size,
    time_calibration_loop,
    time_fastest_call,
)
from vastlib.config import DOMAINS, OPERATORS, RULE_ASSIGNMENTS, VARIANTS, Config
from vastlib.storage.store import Store
from vastlib.sweeps import paper
from vastlib.sweeps.runner import sweep

EXTRA_SIZES = [("warehouse", 11, 3), ("battle", 33, 7), ("squeeze", 333, 50)]  # domain, N and K
UNTUNED_SIZES = {"warehouse": (6, 11, 23), "battle": (14, 33, 101), "squeeze": (150, 333, 1000)}
TIMED_METHODS = ("il", "qmix", "qtran", "vast")
# The learning rate keeps the policy untrained, as the authors' was when timed, at the full cost.
TIMED_SETTINGS: Row = {"variant": "released", "learning_rate": 1e-12, "epochs": 100_000}


def _label_row(part: str, settings: Row) -> Row:
    config = Config(**TIMED_SETTINGS | settings)
    method = paper.Method(config.method, config.operator, config.assignment, config.eta)
    labels = {"domain": config.domain, "n": config.n, "method": str(method), "k": config.k, "variant": config.variant}
    return {"part": part, **labels}


def _time_config(part: str, seconds: float, **settings: Any) -> Row:
    """Time the configuration in a new process, so that its memory is measured alone."""
    with loky.ProcessPoolExecutor(1) as process:
        return _label_row(part, settings) | process.submit(measure_epochs, TIMED_SETTINGS | settings, seconds).result()


def _time_against_baseline(
    part: str, seconds: float, rows: Iterable[Row], trained_path: str | None = None
) -> Iterator[Row]:
    with start_timers() as time_in_turns, loky.ProcessPoolExecutor(1) as process:
        for settings in rows:
            times = time_in_turns(TIMED_SETTINGS | settings, seconds, trained_path)
            size = process.submit(measure_size, TIMED_SETTINGS | settings, trained_path).result()
            yield _label_row(part, settings) | times | size


def _load_authors_rows() -> list[Row]:
    """Return the settings and the timings of the authors' code for each of its timed rows."""
    keys = ["domain", "n", "method"]
    rows = load_published_table("timings").merge(load_published_table("side_by_side"), on=keys).to_dict("records")
    return [row | {"settings": {key: row[key] for key in keys}} for row in rows]


def time_against_authors(seconds: float, store: Store) -> Iterator[Row]:
    """Every timed row of the authors' code, as a single run and in a sweep, in turns with the baseline commit."""
    authors_rows = _load_authors_rows()
    for row, authors in zip(
        _time_against_baseline("authors", seconds, (x["settings"] for x in authors_rows)), authors_rows
    ):
        calibrated_seconds = authors["epoch_s"] * time_calibration_loop() / authors["calibration_s"]
        yield row | {
            "ratio": authors["ratio"] * row["gain"],
            "sweep_ratio": authors["ratio"] * row["sweep_gain"],
            "train_ratio": authors["ratio"] * row["gain"] * authors["train_s"] / authors["epoch_s"],
            "calibrated_ratio": 1e3 * calibrated_seconds / row["ms"],
        }


def time_untuned_sizes(seconds: float, store: Store) -> Iterator[Row]:
    """The same methods on sizes that the paper lacks."""
    instances = [(domain, n) for domain, sizes in UNTUNED_SIZES.items() for n in sizes]
    rows = ({"domain": domain, "n": n, "method": method} for (domain, n), method in product(instances, TIMED_METHODS))
    return _time_against_baseline("sizes", seconds, rows)


def time_other_methods(seconds: float, store: Store) -> Iterator[Row]:
    """What the other variant, η, operators and strategies change."""
    changes: list[Row] = [{}, {"variant": "paper"}, {"eta": 1 / 2}]
    changes += [{"operator": name} for name in OPERATORS[:-1]] + [{"assignment": name} for name in RULE_ASSIGNMENTS]
    for domain, n in paper.LARGE_INSTANCES:
        for change in changes:
            if DOMAINS[domain].has_positions or change.get("assignment") != "spatial":
                yield _time_config("methods", seconds, domain=domain, n=n, **change)


def time_vast_methods(seconds: float, store: Store) -> Iterator[Row]:
    """Claim 13: the start of each VAST run of the figures, seed by seed. Interleaved, against timing drift."""
    from vastlib.trainer import train

    vast_curves = [(instance, method) for instance, method in paper.list_curves() if method.method == "vast"]
    for instance, method in vast_curves:
        train(method.build_config(instance, epochs=1), progress=False)  # loads the compiled code
    for seed, variant, (instance, method) in product(range(MIN_SEEDS), VARIANTS, vast_curves):
        epochs = math.ceil(seconds * DOMAINS[instance.domain].epochs / 100)
        run = train(method.build_config(instance, variant=variant, seed=seed, epochs=epochs), progress=False)
        labels = instance._asdict() | {"method": str(method), "variant": variant, "seed": seed}
        yield {"part": "claim", **labels, "ms": 1e3 * run.cpu_seconds / epochs}


def time_ppo(seconds: float, store: Store) -> Iterator[Row]:
    """MAPPO beside the paper's VAST."""
    for domain, n in paper.SMALL_INSTANCES + paper.LARGE_INSTANCES:
        for method in ("vast", "mappo"):
            yield _time_config("ppo", seconds, domain=domain, n=n, method=method)


def time_trained_battle(seconds: float, store: Store) -> Iterator[Row]:
    """Battle[80] under a stored policy, whose episodes are longer."""
    path = store.path(Config("battle", 80))
    if not path.with_suffix(".weights.npz").exists():
        print(f"Skipped: {path} is not stored with its weights.")
        return
    changes: list[Row] = [{"assignment": "spatial"}, *({"method": method} for method in TIMED_METHODS)]
    yield from _time_against_baseline(
        "trained", seconds, ({"domain": "battle", "n": 80} | x for x in changes), str(path)
    )


def time_scaling(seconds: float, store: Store) -> Iterator[Row]:
    """Ten times the agents at a fixed K: from the paper's largest instances, and from sizes that it lacks."""
    for domain, n, k in [*((*large, large.n // 4) for large in paper.LARGE_INSTANCES), *EXTRA_SIZES]:
        for agents in (n, 10 * n):
            yield _time_config("scaling", seconds, domain=domain, n=agents, eta=k / agents)


def time_gpu(seconds: float, store: Store) -> Iterator[Row]:
    """Every timed row of the authors' code on a GPU, alone and in a batch of seeds, and Figure 8 at 30 seeds."""
    if not gpu_timing.check_gpu():
        return
    for authors in _load_authors_rows():
        settings = TIMED_SETTINGS | authors["settings"]
        single = gpu_timing.time_seeds(settings, seconds / 4, seed_count=1)
        batch = gpu_timing.time_seeds(settings, seconds / 4, gpu_timing.MAX_TIMED_SEEDS)
        ratios = {
            "ratio": 1e3 * authors["authors_s"] / single["ms"],
            "sweep_ratio": 1e3 * authors["authors_s"] / batch["ms"],
        }
        yield (
            _label_row("gpu", settings) | single | {"sweep_ms": batch["ms"], "batch_size": batch["batch_size"]} | ratios
        )
    for instance, method in product(paper.INSTANCES, paper.FIGURES[8].methods):
        settings = TIMED_SETTINGS | instance._asdict() | method._asdict()
        row = gpu_timing.time_seeds(settings, seconds / 4, PAPER_SEED_COUNT)
        training_seconds = PAPER_SEED_COUNT * DOMAINS[instance.domain].epochs * row["ms"] / 1e3
        yield _label_row("gpu_figure", settings) | row | {"total_s": row["setup_s"] + training_seconds}


def time_strategies(seconds: float, store: Store) -> Iterator[Row]:
    """Table 1: the time that each strategy takes to assign one agent at one step of Battle[N], with η = ¼."""
    from vastlib.training.loop import Training
    from vastlib.training.process import use_training_settings

    for name in ("metagrad", *RULE_ASSIGNMENTS):
        for n in (20, 40, 80, 160, 320, 640, 1280):
            training = Training(Config("battle", n, assignment=name, variant="released", episodes=2))
            engine = training.engine
            assert engine.learner.strategy
            with use_training_settings():
                engine.collect_rollouts(0)
                ms = 1e3 * time_fastest_call(partial(engine.learner.strategy, engine.batch, engine.rng), 3)
            labels = {"part": "strategies", "domain": "battle", "n": n, "method": name}
            yield labels | {"ms": ms, "agent_steps": engine.batch.alive.sum()}


def time_adapter(seconds: float, store: Store) -> Iterator[Row]:
    """The PettingZoo adapter's time, as a percentage on top of the environment's and the networks'."""
    from magent2.environments import battle_v4
    from mpe2 import simple_spread_v4

    from vastlib.training.loop import Training

    def add_timer(owner: Any, name: str, elapsed: list[float]) -> None:
        call = getattr(owner, name)

        def call_timed(*args: Any, **options: Any) -> Any:
            elapsed[0] -= time.perf_counter()
            result = call(*args, **options)
            elapsed[0] += time.perf_counter()
            return result

        setattr(owner, name, call_timed)

    def make_timed_environment(make_environment: Callable[[], Any], elapsed: list[float]) -> Any:
        environment = make_environment()
        for name in ("reset", "step", "state"):
            add_timer(environment, name, elapsed)
        return environment

    environments = {f"simple_spread, N = {n}": partial(simple_spread_v4.parallel_env, N=n) for n in (3, 12)}
    for side in (20, 45):
        environments[f"MAgent2 battle, side {side}"] = partial(battle_v4.parallel_env, map_size=side, max_cycles=50)
    for name, make_environment in environments.items():
        Training(Config(make_environment, epochs=1)).run()
        total_time, domain_time, environment_time = [0.0], [0.0], [0.0]
        training = Training(Config(partial(make_timed_environment, make_environment, environment_time), epochs=4))
        environment_time[0] = 0.0  # excludes the resets during construction
        add_timer(training, "run", total_time)
        for call in ("reset", "step"):
            add_timer(training.engine.domain, call, domain_time)
        training.run()
        adapter_time = domain_time[0] - environment_time[0]
        yield {
            "part": "bridge",
            "method": name,
            "ms": 1e3 * total_time[0] / 4,
            "overhead": 100 * adapter_time / (total_time[0] - adapter_time),
        }


def time_processes(seconds: float, store: Store) -> Iterator[Row]:
    """Wall time of starting up, and of a sweep of two runs on one worker and on two."""
    first_epoch = "import vastlib; vastlib.train('warehouse', n=16, epochs=1, progress=False)"
    for name, code in (("import torch", "import torch"), ("import and first epoch", first_epoch)):
        ms = 1e3 * time_fastest_call(partial(subprocess.run, [sys.executable, "-c", code], check=True), 5)
        yield {"part": "processes", "method": name, "ms": ms}
    for workers in (1, 2):
        with tempfile.TemporaryDirectory() as directory:
            config = Config("warehouse", 16, epochs=round(1000 * seconds))
            ms = 1e3 * time_fastest_call(
                partial(sweep, config, 2, runs_dir=directory, workers=workers, progress=False), 1
            )
        yield {"part": "processes", "method": f"two runs, workers={workers}", "ms": ms}


PARTS = {
    "authors": time_against_authors,
    "sizes": time_untuned_sizes,
    "methods": time_other_methods,
    "claim": time_vast_methods,
    "ppo": time_ppo,
    "trained": time_trained_battle,
    "scaling": time_scaling,
    "gpu": time_gpu,
    "strategies": time_strategies,
    "bridge": time_adapter,
    "processes": time_processes,
}


def measure_part(part: str, store: Store, seconds: float = 1.0) -> pd.DataFrame:
    """Return the rows of `part`, a key of `PARTS`, each timed for about `seconds`."""
    import torch

    rows = pd.DataFrame(PARTS[part](seconds, store))
    if "agent_steps" in rows:
        rows["ns_per_agent_step"] = 1e6 * rows.ms / rows.agent_steps
    if "products_ms" in rows:
        rows["over_products"] = rows.ms / rows.products_ms
    cpu = f"{torch.cpu.get_capabilities().get('cpu_name')}, {torch.backends.cpu.get_cpu_capability()}"
    return rows.assign(cpu=cpu, date=time.strftime("%Y-%m-%d"))


def run_benchmark(store: Store, parts: Iterable[str] = PARTS, seconds: float = 1.0) -> None:
    """Measure and print `parts`, and save them in `store`."""
    store.check_disk_space(0)
    for part in parts:
        print(f"\n{PARTS[part].__doc__}", flush=True)
        rows = measure_part(part, store, seconds)
        for name, part_rows in () if rows.empty else rows.groupby("part", sort=False):
            print(format_rows(part_rows).to_string(index=False), summarize_rows(part_rows), sep="\n", flush=True)
            if name == "scaling":
                print(format_scaling_factors(part_rows).to_string(index=False))
            save_rows(store, part_rows)
