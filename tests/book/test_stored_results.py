"""The book's plans find the committed runs, and those runs support the advice and the README."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from book_helpers import ROOT, execute_cells

from vastbook.experiments import benchmark_report, campaign, measurements
from vastbook.experiments.claims import BATTLE_80, VAST_METHODS, WAREHOUSE_16
from vastbook.experiments.evidence import Evidence
from vastbook.experiments.metrics import compute_metric_per_run
from vastbook.experiments.planted_groups import GROUP_RECOVERY, PLANTED_INSTANCE, build_planted_configs
from vastbook.experiments.ppo_experiments import MAPPO, build_assignment_configs, build_short_config
from vastbook.experiments.published import compute_best_published_score, compute_published_score
from vastlib import Config, Store
from vastlib.sweeps.paper import BASELINES, IL, LARGE_INSTANCES, QTRAN, Instance, make_vast_method
from vastlib.sweeps.pool import WorkerPool

STORE = Store(ROOT / "runs")


@pytest.mark.slow
def test_plans_find_all_stored_custom_runs_and_measurements(monkeypatch):
    read_paths, read_arrays = set(), measurements.files.read_arrays

    def record_read(path, *arguments):
        read_paths.add(path)
        return read_arrays(path, *arguments)

    monkeypatch.setattr(measurements.files, "read_arrays", record_read)
    monkeypatch.setattr(measurements.files, "write_arrays", lambda path, arrays: pytest.fail(f"{path} is missing"))
    monkeypatch.setattr(WorkerPool, "run_jobs", lambda *arguments: pytest.fail("a run is missing"))

    plan = campaign.merge_stages(STORE, campaign.build_stages().values())
    assert campaign.count_progress(STORE, plan) == (1275, 1275)
    for config in plan:
        if (measurement := campaign.select_measurement(config)) or config.has_custom_components:
            for run in STORE.seeds(config):
                if measurement:
                    measurements.measure_run(run, measurement._replace(compute=lambda run: {}))
    for name in ("assignment", "environments"):
        execute_cells(name, runs_dir=STORE.directory)

    custom_runs = {
        path
        for path in STORE.directory.glob("*_r1.npz")
        if path.name.startswith(("control-", "padded-", "oracle-", "simple_spread", "magent2"))
    }
    measured = set((STORE.directory / "measured").iterdir())
    assert len(custom_runs) > 70 and custom_runs <= read_paths
    assert len(measured) > 200 and measured - read_paths == set()


def read_advice_configs():
    calls = re.findall(r"^\|.*?\| `(.*?)` \|", (ROOT / "book/advice.md").read_text(), re.M)
    return [eval(call, {"vastlib": SimpleNamespace(train=Config.create)}) for call in calls]


def test_advice_calls_are_the_stored_experiments():
    experiments = [
        MAPPO.build_config(WAREHOUSE_16, variant="released"),
        build_short_config(MAPPO, Instance("warehouse", 160)),
        build_short_config(QTRAN, WAREHOUSE_16),
        build_short_config(make_vast_method(1 / 8), WAREHOUSE_16),
        build_assignment_configs(WAREHOUSE_16, "qmix")["Random"],
        build_planted_configs(PLANTED_INSTANCE, "qmix")["Synergy"],
        IL.build_config(WAREHOUSE_16),
    ]
    paths = list(map(STORE.path, read_advice_configs()))
    assert paths == list(map(STORE.path, experiments)) and all(path.exists() for path in paths)


def test_advised_synergy_call_recovers_planted_groups():
    (config,) = (config for config in read_advice_configs() if config.assignment == "synergy")
    measured = measurements.measure_seeds(STORE.seeds(config), GROUP_RECOVERY)
    assert np.mean([arrays["index"] for arrays in measured]) > 0.4


def test_battle_intervals_exclude_the_published_leads():
    best_baseline_score = max(compute_published_score(BATTLE_80, method) for method in BASELINES)
    evidence = Evidence(STORE, "released")
    for method in VAST_METHODS:
        lead = evidence.expect_lead_over_best(BATTLE_80, method, BASELINES).estimate
        assert lead.high < compute_published_score(BATTLE_80, method) - best_baseline_score


def test_mappo_more_than_doubles_the_best_published_scores():
    for instance in LARGE_INSTANCES:
        scores = compute_metric_per_run(STORE.seeds(MAPPO.build_config(instance, variant="released")))
        assert scores.mean() > 2 * compute_best_published_score(instance)


def test_readme_states_the_stored_speedups():
    readme, machines = (ROOT / "README.md").read_text(), benchmark_report.load_rows_per_machine(STORE, "authors")
    assert machines
    for rows in machines:
        for ratios in (rows.ratio, rows.sweep_ratio, rows.train_ratio):
            assert f" {np.exp(np.log(ratios).mean()):.0f} times" in readme
