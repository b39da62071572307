"""What release 0.1.0 stored stays usable: the fixtures in format1/, and the committed runs."""

import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from environments import Echo
from run_helpers import assert_same_run
from torch import nn

import vastlib
from vastlib import Config, Store
from vastlib.storage import files
from vastlib.sweeps.checkpointing import complete_runs

FIXTURES, COMMITTED = Path(__file__).parent / "format1", Path(__file__).parents[2] / "runs"


class Weighted(vastlib.Operator):
    def __init__(self, m, state, hidden):
        super().__init__(m, state, hidden)
        self.weights = nn.Linear(state, m)

    def forward(self, values):
        return (self.weights(values.state).exp() * values.taken).sum(1)


create_config = partial(Config, epochs=3, episodes=2, agent_hidden=4, central_hidden=4)
SQUEEZE = create_config("squeeze", 4, mu=9, eta=0.5)
CONFIGS = {
    "squeeze": SQUEEZE,
    "mappo": Config.create(SQUEEZE, method="mappo"),
    "weighted": Config.create(SQUEEZE, operator=Weighted, name="weighted", code_version="weighted"),
    "warehouse": create_config("warehouse", method="il", variant="released"),
    "echo": create_config(partial(Echo, masks="infos"), eta=1, name="echo", code_version="echo"),
}


@pytest.fixture
def store(tmp_path):
    shutil.copytree(FIXTURES / "store", tmp_path, dirs_exist_ok=True, copy_function=shutil.copy)
    shutil.copytree(FIXTURES / "checkpoints", tmp_path / ".work")
    return Store(tmp_path)


def assert_close_run(actual, expected, ignored_weights=()):
    """The fixtures come from another processor and other kernels, so their rounding differs."""
    np.testing.assert_allclose(actual.scores, expected.scores, rtol=1e-5)
    for name, weight in expected.read_weights().items():
        if name not in ignored_weights:
            np.testing.assert_allclose(actual.read_weights()[name], weight, atol=2e-4, err_msg=name)


def test_format1_runs_load_with_weights(store):
    paths = {store.path(config) for config in CONFIGS.values()}
    assert {store.path(run.config) for run in store.runs()} == paths and len(paths) == 5
    assert all(store.get(config).has_weights for config in CONFIGS.values())


def test_saved_runs_return_valid_actions():
    for name, env in (("echo", Echo(masks="infos")), ("squeeze", vastlib.parallel_env("squeeze", n=4))):
        actions = vastlib.load(FIXTURES / f"saved_{name}.npz").act(*env.reset(seed=0))
        assert list(actions) == env.agents
        assert all(action in env.action_space(agent) for agent, action in actions.items())


def test_saving_again_keeps_the_weights_and_the_digest(store, tmp_path):
    run = store.get(SQUEEZE)
    run.save(tmp_path / "copy")
    assert_same_run(copy := vastlib.load(tmp_path / "copy"), run)
    assert copy.digest == run.digest


@pytest.mark.parametrize("name", ["squeeze", "weighted", "warehouse", "echo"])
def test_extended_format1_run_matches_direct_training(store, name):
    config, reported_epochs = Config.create(CONFIGS[name], epochs=5), []
    complete_runs(store, config, [config.seed], reported_epochs.append)
    assert reported_epochs == [4, 5]
    assert_close_run(store.get(config), vastlib.train(config, progress=False))


def test_format1_checkpoint_resumes_at_saved_epoch(store):
    config, reported_epochs = Config.create(SQUEEZE, learner="ppo", seed=1, epochs=4), []
    complete_runs(store, config, [config.seed], reported_epochs.append)
    assert reported_epochs == [3, 4]
    # Entries of these biases have an exact gradient of 0 in the first epochs, where Adam follows rounding errors.
    ignored_weights = ("strategy.hidden2.bias", "strategy.output.bias")
    assert_close_run(store.get(config), vastlib.train(config, progress=False), ignored_weights)


def test_missing_code_version_is_reported(store):
    config = Config.create(CONFIGS["echo"], code_version=None)
    assert store.get(config) is None
    assert "pass code_version='echo'" in store.describe_code_changes([config])[0]


def test_override_infers_derived_defaults(store):
    config = vastlib.load(store.path(CONFIGS["mappo"])).config
    assert Config.create(config, method="vast") == SQUEEZE
    config = vastlib.load(store.path(CONFIGS["warehouse"])).config
    assert Config.create(config, domain="battle", method="vast") == create_config("battle", variant="released")


def test_older_weights_of_another_training_are_not_used(store):
    weights_path = store.get(SQUEEZE).weights
    files.write_arrays(weights_path, vastlib.train(SQUEEZE, seed=5, progress=False).read_weights())
    os.utime(weights_path, (0, 0))  # as after a pull, which replaces only the run file
    assert not store.get(SQUEEZE).has_weights
    assert store.find_resume_points(Config.create(SQUEEZE, epochs=5), [SQUEEZE.seed]) == {}


def test_old_weights_are_used_if_they_reproduce_the_score_but_old_moments_are_not(store):
    for config in CONFIGS.values():
        os.utime(store.get(config).weights, (0, 0))
        assert store.get(config).has_weights
    assert store.find_resume_points(Config.create(SQUEEZE, epochs=5), [SQUEEZE.seed]) == {}


def test_copied_weights_with_an_implausible_score_are_not_used(tmp_path):
    (weights_path,) = COMMITTED.glob("warehouse4_*.weights.npz")
    run = vastlib.load(shutil.copy(str(weights_path).replace(".weights", ""), tmp_path))
    files.write_arrays(run.weights, vastlib.train(run.config, epochs=0, progress=False).read_weights())
    assert not run.has_weights


@pytest.mark.slow
def test_committed_runs_are_found_with_their_weights():
    store = Store(COMMITTED)
    runs, weights_paths = store.runs(), set(COMMITTED.glob("*.weights.npz"))
    sidecar_paths = weights_paths | set(COMMITTED.glob("*.adam.npz"))
    assert {store.path(run.config) for run in runs} == set(COMMITTED.glob("*.npz")) - sidecar_paths
    assert len(runs) >= 2045 and len(weights_paths) >= 10
    assert {run.weights for run in runs if run.has_weights} == weights_paths
