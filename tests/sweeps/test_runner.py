import dataclasses
import functools
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from run_helpers import SMALL, assert_same_run
from sweep_helpers import SlowStore

import vastlib
from vastlib import Config, Store
from vastlib.sweeps import fresh
from vastlib.sweeps.checkpointing import complete_runs

QMIX = SMALL.get_settings() | {"method": "qmix"}


def start_script(directory, source):
    """Start a script that has no `__main__` guard, in its own process group."""
    (directory / "script.py").write_text(source)
    return subprocess.Popen(
        [sys.executable, "script.py"],
        cwd=directory,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def test_sweep_orders_by_seed_and_loads_stored_runs(tmp_path, capsys, in_process_pool):
    vastlib.sweep([SMALL, QMIX], [0], runs_dir=tmp_path)
    modification_times = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.npz")}
    assert len(vastlib.sweep([SMALL, QMIX], 2, runs_dir=tmp_path, dry_run=True)) == 2
    assert re.search(r"battle6_qmix_paper .* seeds 1\n2 of 4 runs are missing", capsys.readouterr().out)
    runs = vastlib.sweep([SMALL, QMIX], "2", runs_dir=tmp_path)
    assert [(run.config.seed, run.config.method) for run in runs] == [
        (0, "vast"),
        (0, "qmix"),
        (1, "vast"),
        (1, "qmix"),
    ]
    assert "Loaded 2 runs and trained 2" in capsys.readouterr().out
    assert_same_run(vastlib.sweep(SMALL, runs_dir=tmp_path, fresh=True)[0], runs[0])
    assert "Loaded 0 runs and trained 1" in capsys.readouterr().out
    assert {path: path.stat().st_mtime_ns for path in modification_times} == modification_times


def test_run_that_exceeds_memory_stops_the_sweep_before_any_work(tmp_path):
    with pytest.raises(MemoryError):
        vastlib.sweep([SMALL, Config("squeeze", 20_000, "qmix", central_hidden=8192)], runs_dir=tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("restart", [False, True], ids=["same kernel", "new process"])
def test_fresh_sweeps_resume_until_all_have_completed(tmp_path, capsys, in_process_pool, monkeypatch, restart):
    def run_notebook():
        if restart:
            monkeypatch.setattr(fresh, "_completed_directories", {})
        capsys.readouterr()
        for config in (SMALL, QMIX):
            vastlib.sweep(config, 2, runs_dir=tmp_path, fresh=True)
        return re.findall(r"trained (\d)", capsys.readouterr().out)

    in_process_pool.job_limit = 3
    with pytest.raises(KeyboardInterrupt):
        run_notebook()
    in_process_pool.job_limit = 100
    assert len(vastlib.sweep(QMIX, 2, runs_dir=tmp_path, fresh=True, dry_run=True)) == 1
    assert run_notebook() == ["0", "1"]
    assert run_notebook() == ["2", "2"]
    assert len(list((tmp_path / "fresh").iterdir())) == 4


def test_interrupted_fresh_sweep_resumes_after_another_has_completed(tmp_path, capsys, in_process_pool):
    in_process_pool.job_limit = 1
    with pytest.raises(KeyboardInterrupt):
        vastlib.sweep(SMALL, 2, runs_dir=tmp_path, fresh=True)
    in_process_pool.job_limit = 100
    for config in (QMIX, SMALL):
        vastlib.sweep(config, 2, runs_dir=tmp_path, fresh=True)
    assert re.findall(r"trained (\d)", capsys.readouterr().out) == ["2", "1"]


def test_fresh_dry_run_reports_the_hours_of_all_runs(tmp_path, capsys):
    store = Store(tmp_path)
    store.check_disk_space(0)
    store.write_run(SMALL, dataclasses.replace(vastlib.train(SMALL, progress=False), cpu_seconds=5400), {})
    assert vastlib.sweep(SMALL, 2, runs_dir=store, fresh=True, dry_run=True, workers=4) == []
    assert "2 of 2 runs are missing: about 3.0 CPU hours, or 1.5 hours on 4 workers" in capsys.readouterr().out
    assert not (tmp_path / "fresh").exists()


def test_change_of_code_is_explained_and_trained(tmp_path, capsys, in_process_pool, user_environments):
    settings = {"domain": user_environments.Constant, "epochs": 1, "episodes": 1}
    assert vastlib.sweep(settings, runs_dir=tmp_path / "runs")[0].scores[0] == 2
    user_environments.SCALE = 10.0
    capsys.readouterr()
    vastlib.sweep(settings, runs_dir=tmp_path / "runs", dry_run=True)
    assert "SCALE" in capsys.readouterr().out
    assert vastlib.sweep(settings, runs_dir=tmp_path / "runs")[0].scores[0] == 20
    assert "SCALE" in capsys.readouterr().out


@pytest.mark.parametrize("difference", [{}, {"seed": 1}, {"epochs": 2}])
def test_different_code_under_one_code_version_is_refused(tmp_path, user_environments, difference):
    def create_environment(reward):
        environment = user_environments.Constant()
        environment.reward = reward
        return environment

    def build_settings(reward):
        return {"domain": functools.partial(create_environment, reward), "code_version": "v1", "epochs": 1}

    assert vastlib.sweep([build_settings(1), build_settings(1) | difference], runs_dir=tmp_path, dry_run=True) == []
    with pytest.raises(ValueError, match="code_version='v1'"):
        vastlib.sweep([build_settings(1), build_settings(2) | difference], runs_dir=tmp_path)


def test_object_that_cannot_be_pickled_is_refused(tmp_path, user_environments):
    domain = functools.partial(lambda lock: user_environments.Constant(), threading.Lock())
    with pytest.raises(ValueError, match=r"No run was trained.*lock"):
        vastlib.sweep({"domain": domain, "code_version": "v1", "epochs": 1}, runs_dir=tmp_path)


@pytest.mark.slow
def test_source_edited_after_import_is_refused_before_training(tmp_path, user_environments):
    path = Path(user_environments.__file__)
    path.write_text(path.read_text().replace("SCALE * self.reward", "-SCALE * self.reward"))
    settings = {"domain": user_environments.Constant, "code_version": "v1", "epochs": 1}
    with pytest.raises(ValueError, match=r"No run was trained.*Constant.*restart"):
        vastlib.sweep([SMALL, settings], runs_dir=tmp_path / "runs", workers=1)
    assert Store(tmp_path / "runs").runs() == []


@pytest.mark.slow
def test_worker_trains_the_code_of_the_calling_script(tmp_path, user_environments):
    source = """
import functools, vastlib, user_environments
from gymnasium.spaces import Discrete

class Cached(user_environments.Constant):
    @functools.lru_cache(maxsize=None)
    def action_space(self, agent):
        return Discrete(3)

user_environments.SCALE, user_environments.Constant.reward = 10.0, 3.0
print([float(run.scores[0]) for run in vastlib.sweep({"domain": Cached, "epochs": 1}, 2, workers=1, progress=False)])
"""
    assert start_script(tmp_path, source).communicate()[0] == "[60.0, 60.0]\n"


@pytest.mark.slow
def test_failed_run_is_reported_with_its_settings_and_the_others_are_stored(tmp_path):
    with pytest.raises(vastlib.SweepError, match=r"(?s)1 of 2 runs failed.*'learning_rate': 1e\+20.*FloatingPoint"):
        vastlib.sweep([dataclasses.replace(SMALL, learning_rate=1e20), SMALL], runs_dir=tmp_path, workers=1)
    assert_same_run(Store(tmp_path).get(SMALL), vastlib.train(SMALL, progress=False))


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_interrupted_sweep_resumes_from_its_checkpoint(tmp_path, capsys, in_process_pool, signal_number):
    source = """
import signal, vastlib, sweep_helpers

signal.signal(signal.SIGINT, signal.default_int_handler)  # as in a terminal, even if the tests run in the background
store = sweep_helpers.SlowStore("runs")
store.delay_seconds = 0.5
vastlib.sweep(dict(domain="battle", n=6, epochs=30, episodes=2, agent_hidden=8, central_hidden=8), runs_dir=store)
"""
    script = start_script(tmp_path, source)
    assert script.stdout.readline() == "epoch 1\n"
    os.killpg(script.pid, signal_number)
    script.communicate()  # returns when the worker has closed its stdout too
    config = dataclasses.replace(SMALL, epochs=30)
    (run,) = vastlib.sweep(config, runs_dir=SlowStore(tmp_path / "runs"))
    output = capsys.readouterr().out
    assert "epoch 1\n" not in output and "epoch 30\n" in output
    assert_same_run(run, vastlib.train(config, progress=False))


def test_run_that_another_sweep_stored_meanwhile_is_not_trained_again(tmp_path):
    store, reported_epochs = Store(tmp_path), []
    store.check_disk_space(0)
    for _ in range(2):
        complete_runs(store, SMALL, [SMALL.seed], reported_epochs.append)
    assert reported_epochs == [1, 2, 3, 4]


def test_checkpoint_is_written_when_the_parent_has_exited(tmp_path):
    def report_to_closed_pipe(epochs):
        raise BrokenPipeError

    store, reported_epochs = Store(tmp_path), []
    store.check_disk_space(0)
    with pytest.raises(BrokenPipeError):
        complete_runs(store, SMALL, [SMALL.seed], report_to_closed_pipe)
    complete_runs(store, SMALL, [SMALL.seed], reported_epochs.append)
    assert reported_epochs == [2, 3, 4]
