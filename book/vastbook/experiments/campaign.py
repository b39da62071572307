"""The runs behind the verdict, in the order of their importance."""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any, NamedTuple

from vastbook.experiments.battles import BATTLE_SUMMARY
from vastbook.experiments.claims import BATTLE_20, BATTLE_80, SPATIAL, SQUEEZE_800, WAREHOUSE_16, check_headline
from vastbook.experiments.control import build_control_config
from vastbook.experiments.evidence import MIN_SEEDS, UNDECIDED, Evidence, decide_claim
from vastbook.experiments.first_step import FIRST_STEP
from vastbook.experiments.measurements import Measurement, measure_run
from vastbook.experiments.padding import PADDED_METHODS, build_padded_config
from vastbook.experiments.published import HEADLINE_INSTANCES, PAPER_SEED_COUNT
from vastbook.experiments.search import SEARCH_INSTANCES, SEARCH_METHODS, build_search_configs
from vastlib.config import VARIANTS, Config, parsing
from vastlib.storage.store import Store
from vastlib.sweeps import paper
from vastlib.sweeps.paper import IL, MAIN_METHODS, QMIX, QTRAN, VAST_QUARTER, Instance, Method
from vastlib.sweeps.runner import expand_seeds, sweep

ADDITIONAL_SEEDS_STAGE = "further"  # the last stage, whose runs depend on the results of the others

# Each switch is set to `paper` alone in `released`, for VAST(¼) and the flat method that it affects most.
SWITCH_ABLATIONS: dict[str, list[tuple[Instance, Method]]] = {
    "first_step": list(product((WAREHOUSE_16, BATTLE_80), MAIN_METHODS)),
    "qtran_target": [(WAREHOUSE_16, VAST_QUARTER), (WAREHOUSE_16, QTRAN)],
    "qtran_penalties": [(WAREHOUSE_16, VAST_QUARTER), (WAREHOUSE_16, QTRAN)],
    "il_critic": [(WAREHOUSE_16, IL)],
    "clipping": [(WAREHOUSE_16, VAST_QUARTER), (WAREHOUSE_16, QTRAN)],
    "battle_healing": [(BATTLE_20, VAST_QUARTER), (BATTLE_20, QTRAN)],
    "battle_gamma": [(BATTLE_20, VAST_QUARTER), (BATTLE_20, QTRAN)],
    "dead_agents": [(BATTLE_20, VAST_QUARTER), (BATTLE_20, QMIX)],
    "spatial_clusters": [(WAREHOUSE_16, SPATIAL)],
}


def build_ablation_config(switch: str, instance: Instance, method: Method, **settings: Any) -> Config:
    """Return `method` on `instance` under `released`, with `switch` alone set to `paper`."""
    return method.build_config(instance, variant="released", **{switch: "paper"}, **settings)


class Stage(NamedTuple):
    """One sweep of the campaign."""

    description: str
    configs: list[Config]
    seed_count: int = MIN_SEEDS
    keep_weights: bool = False  # for the measurements


def build_stages(**settings: Any) -> dict[str, Stage]:
    """Return the stages by name. `settings`, such as `epochs`, apply to every configuration."""

    def build_grid(instances: Iterable[Instance], methods: Iterable[Method]) -> list[Config]:
        grid = product(instances, VARIANTS[::-1], methods)
        return [method.build_config(instance, variant=variant, **settings) for instance, variant, method in grid]

    first_step, *other_switches = (
        [build_ablation_config(switch, *curve, **settings) for curve in curves]
        for switch, curves in SWITCH_ABLATIONS.items()
    )
    headline = build_grid((WAREHOUSE_16, BATTLE_80), MAIN_METHODS)
    search = [build_search_configs(base).values() for base in build_grid(SEARCH_INSTANCES, SEARCH_METHODS)]
    controls = [
        build_control_config(VAST_QUARTER.build_config(instance, variant="released", **settings))
        for instance in paper.LARGE_INSTANCES
    ]
    padded = [build_padded_config(method, **settings) for method in PADDED_METHODS]
    return {
        "headline": Stage("Warehouse[16] and Battle[80] of Figure 8", headline, 10, keep_weights=True),
        "figures": Stage("All 62 configurations", paper.build_configs(**settings)),
        "first_step": Stage("The first step fixed alone", first_step, keep_weights=True),
        "switches": Stage("Each other difference alone", [config for group in other_switches for config in group]),
        "search": Stage("The search of Table 2", [config for group in search for config in group]),
        "control": Stage("MetaGrad with nothing to learn", controls, keep_weights=True),
        "squeeze": Stage("GaussianSqueeze[800] of Figure 8", build_grid([SQUEEZE_800], MAIN_METHODS), 10),
        "padding": Stage("Warehouse's state padded with zeros", padded, 10),
    }


def plan_additional_seeds(store: Store, **settings: Any) -> list[Config]:
    """Return the missing runs of five more seeds, up to 30, of each instance that leaves the headline undecided."""
    configs = []
    for variant in VARIANTS:
        tests = check_headline(Evidence(store, variant, **settings))
        if decide_claim(tests) != UNDECIDED:
            continue
        for instance in HEADLINE_INSTANCES:
            instance_tests = [test for test in tests if test.instance == instance]
            if any(test.decide_outcome(len(tests)) == UNDECIDED for test in instance_tests):
                stored_count = min(test.seed_count for test in instance_tests)
                curves = [method.build_config(instance, variant=variant, **settings) for method in MAIN_METHODS]
                configs += expand_seeds(curves, min((stored_count // 5 + 1) * 5, PAPER_SEED_COUNT))
    return [config for config in configs if not store.path(config).exists()]


def select_measurement(config: Config) -> Measurement | None:
    """Return what the book needs of the weights of a run of `config`, if anything."""
    instance = Instance(config.domain, config.n)
    if instance == WAREHOUSE_16 and not config.has_custom_components:
        return FIRST_STEP
    return BATTLE_SUMMARY if instance == BATTLE_80 and config.is_vast and config.eta == VAST_QUARTER.eta else None


def run_campaign(runs_dir: str, stage_names: Iterable[str], settings: Mapping[str, Any], **options: Any) -> None:
    """Train and measure the runs that the store in `runs_dir` lacks.

    Args:
        runs_dir: The store's directory.
        stage_names: The stages to train, or none for all.
        settings: Settings of every configuration, such as `epochs`.
        options: Keywords for `sweep`.
    """
    stages, is_dry_run = build_stages(**settings), options.get("dry_run")
    all_names = [*stages, ADDITIONAL_SEEDS_STAGE]
    for name in [parsing.parse_name("stage", name, all_names) for name in stage_names] or all_names:
        if name == ADDITIONAL_SEEDS_STAGE:
            store = Store(runs_dir, keep_weights=False)
            while configs := plan_additional_seeds(store, **settings):
                print(f"{name}: more seeds where the headline claim is undecided")
                sweep(configs, runs_dir=store, **options)
                if is_dry_run:
                    break
            continue
        stage = stages[name]
        print(f"{name}: {stage.description}, {stage.seed_count} seeds")
        for run in sweep(stage.configs, stage.seed_count, runs_dir=Store(runs_dir, stage.keep_weights), **options):
            if stage.keep_weights and not is_dry_run and (measurement := select_measurement(run.config)):
                measure_run(run, measurement, save=True)


def merge_stages(store: Store, stages: Iterable[Stage]) -> dict[Config, int]:
    """Return each configuration's seed count. Configurations that share their file in `store` count once."""
    by_path: dict[Any, tuple[Config, int]] = {}
    for stage in stages:
        for config in stage.configs:
            path = store.path(config)
            by_path[path] = config, max(stage.seed_count, by_path.get(path, (config, 0))[1])
    return dict(by_path.values())


def count_progress(store: Store, plan: Mapping[Config, int]) -> tuple[int, int]:
    """Return the numbers of stored and of planned runs, given each configuration's seed count in `plan`."""
    return sum(min(store.count_seeds(config), count) for config, count in plan.items()), sum(plan.values())


def sum_cpu_hours(store: Store, configs: Iterable[Config]) -> float:
    """Return the CPU time of all stored seeds of `configs`."""
    return sum(run.cpu_seconds for config in configs for run in store.seeds(config)) / 3600
