"""Short training trajectories that every implementation of one results version must reproduce.

A change that fails here changes what runs learn. If that is intended, increase `RESULTS_VERSION` and record the new
trajectories from the project's root with `PYTHONPATH=tests python tests/training/test_trajectories.py`.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from environments import Echo

import vastlib

OPERATORS = ("il", "vdn", "qmix", "qtran")
ASSIGNMENTS = ("random", "fixed", "spatial", "synergy")
COMMON_SETTINGS = {"n": 8, "eta": 0.5, "epochs": 3, "episodes": 3, "agent_hidden": 16, "central_hidden": 16, "seed": 1}
METHODS = [
    *({"method": method} for method in OPERATORS),
    *({"operator": operator} for operator in OPERATORS),
    *({"assignment": assignment} for assignment in ASSIGNMENTS),
]
CASES = [
    *({"domain": "battle", "variant": variant} | method for variant in ("paper", "released") for method in METHODS),
    *({"domain": "battle", "learner": "ppo"} | method for method in METHODS),
    *({"domain": "battle", "method": method} for method in ("ippo", "mappo")),
    *(
        {"domain": domain, "variant": variant, "method": method}
        for domain in ("warehouse", "squeeze", "planted")
        for variant in ("paper", "released")
        for method in ("vast", "qmix", "il", "mappo")
    ),
    {"domain": "warehouse", "history": 3},
    {"domain": "squeeze", "history": 2},
    {"domain": "battle", "trace_decay": 0.5, "variant": "released"},
    {"domain": "battle", "trace_decay": 0.0, "method": "il", "variant": "released"},
    {"domain": "echo", "n": 2, "eta": 1},
    {"domain": "echo", "n": 2, "method": "mappo"},
]


def format_case_id(case):
    return " ".join(f"{name}={value}" for name, value in case.items())


def get_trajectories_path(results_version):
    return Path(__file__).with_name(f"trajectories_r{results_version}.json")


def train_case(case, **overrides):
    settings = COMMON_SETTINGS | case | overrides
    if settings["domain"] == "echo":
        settings["domain"] = partial(Echo, masks="infos")
    return vastlib.train(**settings, progress=False)


def summarize_trajectory(case):
    """Return the run's series, and per network the length and one projection of the change in its weights."""
    initial_run, run = train_case(case, epochs=0), train_case(case)
    initial_weights, changes = initial_run.read_weights(), {}
    for key, weight in sorted(run.read_weights().items()):
        # Synergy's centring cancels this bias, so that Adam follows rounding errors there.
        if not (key == "strategy.output.bias" and case.get("assignment") == "synergy"):
            changes.setdefault(key.split(".")[0], []).append(np.ravel(weight - initial_weights[key]))
    series = {name: getattr(run, name) for name in ("scores", "diversity", "errors")}
    summary = {name: values.tolist() for name, values in series.items() if values is not None}
    for network, parts in changes.items():
        change = np.concatenate(parts).astype(float)
        summary[f"weights/{network}"] = [np.linalg.norm(change), change @ np.cos(np.arange(len(change)))]
    return run.results_version, summary


@pytest.mark.parametrize("case", CASES, ids=format_case_id)
def test_trajectory_matches_results_version(case):
    results_version, actual = summarize_trajectory(case)
    expected = json.loads(get_trajectories_path(results_version).read_text())[format_case_id(case)]
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        tolerance = 2e-3 * values[0] if name.startswith("weights/") else 0
        assert actual[name] == pytest.approx(values, rel=1e-4, abs=tolerance), name


if __name__ == "__main__":
    versions, summaries = zip(*map(summarize_trajectory, CASES))
    lines = [f"{json.dumps(format_case_id(case))}: {json.dumps(summary)}" for case, summary in zip(CASES, summaries)]
    get_trajectories_path(versions[0]).write_text("{\n" + ",\n".join(lines) + "\n}\n")
