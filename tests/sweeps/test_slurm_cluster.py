"""Tests against the real cluster of `scripts/with-slurm`, whose MaxArraySize is 3."""

import dataclasses
import functools
import subprocess

import pytest
from gymnasium.spaces import Discrete
from run_helpers import SMALL, assert_same_run
from sweep_helpers import SlowStore

import vastlib

pytestmark = pytest.mark.slurm
CLUSTER = vastlib.Slurm(partition="main", minutes=3, memory_gb=1)


def test_sweep_larger_than_an_array_reports_its_one_failure(tmp_path):
    diverging = dataclasses.replace(SMALL, learning_rate=1e20)
    configs = [dataclasses.replace(SMALL, seed=seed) for seed in range(3)]
    store = vastlib.Store(tmp_path / "a directory's name")
    with pytest.raises(vastlib.SweepError, match=r"(?s)1 of 4 runs failed.*1e\+20.*log\.out.*FloatingPointError"):
        vastlib.sweep([diverging, *configs], runs_dir=store, slurm=CLUSTER)
    for config in configs:
        assert_same_run(store.get(config), vastlib.train(config, progress=False))
    array_ids = {log.name.split("_")[0] for log in (store.work_directory / "slurm").glob("*_log.out")}
    assert len(array_ids) == 2


def test_tasks_train_batches_of_seeds(tmp_path):
    config = vastlib.Config("squeeze", 4, epochs=3)
    for run in vastlib.sweep(config, 6, runs_dir=tmp_path, workers=2, slurm=CLUSTER):
        assert_same_run(run, vastlib.train(run.config, progress=False))
    assert len(list((tmp_path / ".work/slurm").glob("*_log.out"))) == 2


def test_options_and_user_code_reach_a_job_submitted_from_another_job(tmp_path, monkeypatch, user_environments):
    class Cached(user_environments.Constant):
        @functools.cache  # noqa: B019
        def action_space(self, agent):
            return Discrete(3)

    user_environments.SCALE = 10.0
    enclosing = {"SLURM_JOB_ID": "999", "SLURM_MEM_PER_CPU": "9999", "SLURM_CPU_BIND": "mask_cpu:0x100"}
    for name, value in (enclosing | {"SBATCH_PARTITION": "absent", "SBATCH_EXPORT": "SLURM_CONF"}).items():
        monkeypatch.setenv(name, value)
    comment = 'it\'s "a" $(b) `c` # d\\e --hold'
    slurm = dataclasses.replace(CLUSTER, account="lab", options={"comment": comment})
    (run,) = vastlib.sweep({"domain": Cached, "epochs": 1}, runs_dir=tmp_path / "runs", slurm=slurm)
    assert run.scores[0] == 20
    jobs = subprocess.check_output(["squeue", "--noheader", "--states=all", "--format=%a %k"], text=True)
    assert f"lab {comment}" in jobs.splitlines()


def test_job_is_requeued_at_its_time_limit_and_resumes(tmp_path):
    store = SlowStore(tmp_path)
    store.delay_seconds = 1
    for run in vastlib.sweep(dataclasses.replace(SMALL, epochs=170), 2, runs_dir=store, slurm=CLUSTER):
        assert_same_run(run, vastlib.train(run.config, progress=False))
    logs = [log.read_text() for log in (tmp_path / ".work/slurm").glob("*_log.out")]
    assert [("Requeued job" in log, log.count("epoch 1\n")) for log in logs] == [(True, 1)] * 2
