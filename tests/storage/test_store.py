import dataclasses
import json
import shutil
from functools import partial
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest
from environments import Echo
from run_helpers import SMALL, assert_same_run

import vastlib
from vastlib import Config, Run, Store
from vastlib.storage import files, tables
from vastlib.storage.files import StoreError
from vastlib.sweeps.checkpointing import complete_runs


def train_into(store, config, report=lambda epochs: None):
    store.check_disk_space(0)
    complete_runs(store, config, [config.seed], report)
    return store.get(config)


def test_run_file_names_are_stable():
    """Stored runs are found by these names. A new setting, at its default, must leave them as they are."""
    assert (
        Store().path(Config("battle", epochs=20)).name
        == "battle20_vast-qtran-metagrad-k5_paper_s0_1eb8220b60_e20_r1.npz"
    )


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ({"eta": "1/4"}, {"eta": 0.25}),
        ({"eta": 0.24}, {"eta": 0.25}),
        ({"method": "QMIX", "eta": 0.5, "assignment": "fixed"}, {"method": "qmix"}),
        ({"gamma": 0.95, "first_step": "paper", "name": "mine"}, {}),
        ({"method": "qmix", "qtran_target": "released"}, {"method": "qmix"}),
        ({"variant": "released"}, dict.fromkeys(SMALL.get_switches(), "released")),
    ],
)
def test_ineffective_settings_keep_run_path(a, b):
    assert Store().path(Config("battle", **a)) == Store().path(Config("battle", **b))


def test_effective_settings_change_run_path():
    changes = {"n": 21, "method": "vdn", "operator": "qmix", "assignment": "fixed", "eta": 0.5, "variant": "released"}
    changes |= dict.fromkeys(["epochs", "seed", "episodes", "clip", "history", "agent_hidden", "central_hidden"], 3)
    changes |= {"learning_rate": 0.5, "gamma": 0.5, "trace_decay": 0.5, "device": "cuda", "learner": "ppo"}
    changes |= dict.fromkeys(SMALL.get_switches(), "released")
    ppo = {"learner": "ppo"}
    special = {
        "layout": ("warehouse", "S1234", {}),
        "mu": ("squeeze", 1, {}),
        "sigma": ("squeeze", 1, {}),
        "il_critic": ("battle", "released", {"method": "il"}),
        "spatial_clusters": ("battle", "released", {"assignment": "spatial"}),
        **dict.fromkeys(
            ["passes", "minibatches", "ratio_clip", "entropy", "gae_lambda", "policy_boost", "bonus_epochs"],
            ("battle", 1, ppo),
        ),
        "decay_epochs": ("battle", 9000, ppo),
        **{
            setting: (dict, value, {"n": 2, "name": "a", "assignment": "spatial", "positions": min})
            for setting, value in {
                "name": "b",
                "team_reward": "sum",
                "max_steps": 3,
                "positions": max,
                "code_version": 2,
            }.items()
        },
    }
    for setting in SMALL.get_settings().keys() - {"domain"}:
        domain, value, base = special.get(setting) or ("battle", changes[setting], {})
        assert Store().path(Config(domain, **base)) != Store().path(Config(domain, **base | {setting: value})), setting


def test_run_file_loads_with_numpy_alone(tmp_path):
    run = train_into(Store(tmp_path), dataclasses.replace(SMALL, clip="inf"))
    with np.load(Store(tmp_path).path(run.config), allow_pickle=False) as file:
        about = json.loads(file["about"].item(), parse_constant=pytest.fail)
        assert np.array_equal(file["scores"], run.scores)
    assert (about["format"], about["precision"], about["versions"]["torch"]) == (2, "float32", version("torch"))
    assert Config(**about["settings"]) == run.config and about["cpu_seconds"] > 0


def test_save_and_load_round_trip_to_table(tmp_path):
    runs = [vastlib.train(SMALL, method=method, progress=False) for method in ("vast", "il")]
    runs[0].save(tmp_path / "mine")
    assert_same_run(vastlib.load(tmp_path / "mine"), runs[0])
    vastlib.table(runs, per_epoch=True).to_csv(tmp_path / "runs.csv")
    table = pd.read_csv(tmp_path / "runs.csv")
    assert table.epoch.tolist() == [1, 2, 3, 4] * 2
    assert table[table.method == "il"].score.tolist() == runs[1].scores.tolist()
    assert vastlib.table(runs).final_score.tolist() == [run.scores[-1] for run in runs]


def test_loading_executes_nothing(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "executed"), "w")

    np.savez(tmp_path / "payload.npz", about=np.array(Payload()))
    with pytest.raises(StoreError, match=r"payload\.npz"):
        vastlib.load(tmp_path / "payload.npz")
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize(
    "changes", [{"variant": "released", "history": 2}, pytest.param({"assignment": "spatial"}, marks=pytest.mark.slow)]
)
def test_resumed_and_extended_runs_match_direct_training(tmp_path, changes):
    store, config, reported_epochs = Store(tmp_path), dataclasses.replace(SMALL, **changes), []
    store.checkpoint_seconds = 0
    with pytest.raises(ZeroDivisionError):
        train_into(store, config, lambda epochs: 1 / (epochs - 2))
    assert store.get(config) is None
    assert_same_run(train_into(store, config, reported_epochs.append), vastlib.train(config, progress=False))
    longer = dataclasses.replace(config, epochs=6)
    assert_same_run(train_into(store, longer, reported_epochs.append), vastlib.train(longer, progress=False))
    assert reported_epochs == [3, 4, 5, 6]
    assert list(store.work_directory.glob("*.npz")) == []


def test_outdated_run_loads_but_is_retrained(tmp_path):
    store, run = Store(tmp_path), dataclasses.replace(vastlib.train(SMALL, progress=False), results_version=0)
    old = tmp_path / store.path(SMALL).name.replace("_r1", "_r0")
    files.write_arrays(old, run.to_arrays({}))
    with pytest.warns(UserWarning, match="results version 0"):
        assert np.array_equal(vastlib.load(old).scores, run.scores)
    assert store.get(SMALL) is None and store.count_outdated([SMALL]) == 1
    assert not train_into(store, SMALL).outdated
    assert vastlib.table(store.runs()).outdated.tolist() == [True, False]


@pytest.mark.parametrize("damage", ["truncated", "empty", "foreign", "renamed"])
def test_invalid_file_is_reported_and_unchanged(tmp_path, damage):
    store, other = Store(tmp_path), dataclasses.replace(SMALL, seed=1)
    train_into(store, SMALL)
    original = store.path(SMALL).read_bytes()
    content = {"truncated": original[:-30], "empty": b"", "foreign": b"my notes", "renamed": original}[damage]
    store.path(other).write_bytes(content)
    with pytest.raises(StoreError, match=store.path(other).name):
        store.seeds(SMALL)
    if damage != "renamed":
        with pytest.warns(UserWarning, match=store.path(other).name):
            assert len(store.runs()) == 1
    assert store.path(other).read_bytes() == content


def test_full_or_unwritable_disk_raises_store_error(tmp_path, monkeypatch):
    store, other = Store(tmp_path), dataclasses.replace(SMALL, seed=1)
    train_into(store, SMALL)
    before = {path: path.read_bytes() for path in tmp_path.glob("*.npz")}
    with pytest.raises(StoreError, match="Cannot write to"):
        vastlib.sweep(other, runs_dir=store.path(SMALL) / "below a file")
    usage = shutil.disk_usage(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
        with pytest.raises(StoreError, match="MB are free"):
            vastlib.sweep(other, runs_dir=tmp_path)
        assert len(vastlib.sweep(SMALL, runs_dir=tmp_path)) == 1  # reading needs no free space
    (tmp_path / f".{store.path(other).name}.partial").symlink_to("/dev/full")  # it fills up during the run
    with pytest.raises(StoreError, match="No space left"):
        train_into(Store(tmp_path, keep_weights=False), other)
    assert {path: path.read_bytes() for path in tmp_path.glob("*.npz")} == before


def test_changed_code_is_neither_loaded_nor_extended(tmp_path):
    store, config = Store(tmp_path), Config(partial(Echo, delay=0), epochs=2, episodes=2)
    train_into(store, config)
    assert store.path(vastlib.load(store.path(config)).config) == store.path(config)
    assert store.find_resume_points(Config.create(config, domain=partial(Echo, delay=0), epochs=4), [0])
    changed = Config.create(config, domain=partial(Echo, delay=1))
    assert store.get(changed) is None and store.find_resume_points(Config.create(changed, epochs=4), [0]) == {}
    (sentence,) = store.describe_code_changes([changed, Config.create(config, epochs=4), SMALL])
    assert sentence.endswith("changed: domain: argument delay.")


@pytest.mark.parametrize("suffix", [".weights.npz", ".adam.npz"])
@pytest.mark.parametrize("has_digest", [True, False])
def test_mismatched_sidecar_is_ignored(tmp_path, suffix, has_digest):
    store, other = Store(tmp_path), dataclasses.replace(SMALL, seed=1)
    run = train_into(store, SMALL)
    assert train_into(store, other).digest != run.digest
    arrays = dict(np.load(store.path(other).with_suffix(suffix)))
    if not has_digest:
        del arrays["run_digest"]
    files.write_arrays(store.path(SMALL).with_suffix(suffix), arrays)
    assert store.find_resume_points(dataclasses.replace(SMALL, epochs=6), [0]) == {}
    run.save(tmp_path / "saved")
    assert run.has_weights == vastlib.load(tmp_path / "saved").has_weights == (suffix == ".adam.npz")
    if suffix == ".weights.npz":
        with pytest.raises(FileNotFoundError, match="belongs to another run"):
            run.act({})


def test_save_never_replaces_weights_by_none(tmp_path):
    store = Store(tmp_path)
    run = train_into(store, SMALL)
    run.save(tmp_path / "saved.npz")
    for path in (tmp_path / "saved.npz", store.path(SMALL)):
        with pytest.raises(FileExistsError, match="has weights, and this run has none"):
            dataclasses.replace(run, weights={}).save(path)
        assert_same_run(vastlib.load(path), run)
    with pytest.raises(ValueError, match="must not end in"):
        run.save(run.weights)


def test_runs_skips_copies_and_dangling_links(tmp_path):
    store = Store(tmp_path)
    train_into(store, SMALL).save(tmp_path / "saved.npz")
    shutil.copy(store.path(SMALL), tmp_path / "a copy.npz")
    (tmp_path / "link.npz").symlink_to(tmp_path / "missing")
    with pytest.warns(UserWarning, match=r"Skipped link\.npz"):
        (run,) = store.runs()
    assert run.weights == store.get(SMALL).weights


def test_large_table_keeps_values_in_less_memory(monkeypatch):
    configs = [Config("battle", method=method, epochs=1000) for method in ("vast", "mappo")]
    runs = [Run(config, np.arange(1000, dtype=np.float32), None, 0, {}, {}) for config in configs]
    expected = vastlib.table(runs, per_epoch=True)
    monkeypatch.setattr(tables, "_MAX_PLAIN_ROW_COUNT", 1000)
    compact = vastlib.table(runs, per_epoch=True)
    assert compact.to_csv() == expected.to_csv()
    assert compact.memory_usage().sum() < 100 * len(compact)


def test_object_arrays_are_not_written(tmp_path):
    with pytest.raises(TypeError, match="'values'"):
        files.write_arrays(tmp_path / "run.npz", {"values": np.array([None])})
