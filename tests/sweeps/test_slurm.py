"""Tests against fake Slurm commands. test_slurm_cluster.py uses a real cluster."""

import argparse
import dataclasses
import os
import sys

import pytest
from run_helpers import SMALL

import vastlib
from vastlib import Slurm
from vastlib.__main__ import main
from vastlib.sweeps import job_arrays
from vastlib.sweeps.arguments import add_sweep_arguments, parse_sweep_options, run_command

# sbatch records each script and its variables. squeue runs the next line of the file `responses` as a shell command.
COMMANDS = {
    "sbatch": 'id=$(ls | grep -c "script$"); cp "$1" $id.script; env >$id.variables; echo "Submitted batch job $id"',
    "squeue": 'env >squeue.variables; response=$(head -1 responses); sed -i 1d responses; eval "$response"',
    "scontrol": "echo 'MaxArraySize = 3'",
    "srun": 'log=$3; shift 4; "$@" >"${log/\\%j_\\%t/0_0}" 2>&1',
}


@pytest.fixture
def cluster(tmp_path, monkeypatch, in_process_pool):
    directory = tmp_path / "cluster"
    directory.mkdir()
    (directory / "responses").touch()
    for name, body in COMMANDS.items():
        (directory / name).write_text(f'#!/bin/bash\ncd "$(dirname "$0")"\n{body}\n')
        (directory / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(job_arrays, "MIN_POLL_SECONDS", 0)
    return directory


def submit_jobs(cluster, configs=SMALL, seeds=None, **request):
    """Submit jobs that never run, and return the sbatch options of each script."""
    with pytest.raises(vastlib.SweepError, match="ended before it wrote its log"):
        vastlib.sweep(configs, seeds, runs_dir=cluster.parent / "runs", slurm=Slurm(**request), progress=False)
    scripts = [path.read_text().splitlines() for path in sorted(cluster.glob("*.script"))]
    return [{line.removeprefix("#SBATCH ") for line in script if line.startswith("#SBATCH")} for script in scripts]


def test_request_is_written_as_sbatch_options(cluster):
    options = {"--Mail_Type": "END", "exclusive": True, "hold": False, "cpus-per-task": 2, "comment": "a $(b) \\c"}
    request = {"partition": " a, b ", "minutes": "90", "memory_gb": 1.5, "account": "lab", "qos": "long"}
    first, second = submit_jobs(cluster, seeds=5, **request, options=options)
    expected = "--partition=a,b --time=90 --mem=1536MB --account=lab --qos=long --mail-type=END --exclusive"
    assert {*expected.split(), "--cpus-per-task=2", "--comment='a $(b) \\\\c'"} <= first & second
    assert "--array=0-2%3" in first and "--array=0-1%2" in second
    assert not any(option.startswith(("--hold", "--gres", "--cpus-per-task=1")) for option in first)


@pytest.mark.parametrize(
    ("slurm_request", "expected"),
    [
        ({}, [set(), {"--gres=gpu:1"}]),
        ({"gpus": 2}, [{"--gres=gpu:2"}] * 2),
        ({"gpus": " A100 "}, [{"--gres=gpu:A100:1"}] * 2),
        ({"gpus": "2080ti:2"}, [{"--gres=gpu:2080ti:2"}] * 2),
        ({"options": {"gpus-per-node": 1}}, [{"--gpus-per-node=1"}] * 2),
    ],
)
def test_gpu_request_sets_sbatch_options(cluster, slurm_request, expected):
    scripts = submit_jobs(cluster, [SMALL, dataclasses.replace(SMALL, device="cuda")], **slurm_request)
    assert [{option for option in script if option.startswith("--g")} for script in scripts] == expected


@pytest.mark.parametrize("is_stored", [False, True])
def test_queued_batch_is_not_submitted_again(cluster, is_stored):
    config = vastlib.Config("squeeze", 4, epochs=2)
    store = vastlib.Store(cluster.parent / "runs")
    (cluster / "responses").write_text("true\nfalse\n")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(RuntimeError, match="squeue failed"):
        patch.setattr(job_arrays, "SQUEUE_RETRY_SECONDS", 0)
        vastlib.sweep(config, 4, runs_dir=store, workers=1, slurm=Slurm())
    if is_stored:
        store.write_run(config, vastlib.train(config, progress=False), {})
    (cluster / "responses").write_text("echo 0\n")
    assert len(submit_jobs(cluster, config, 4)) == 1  # although 256 workers would divide the seeds differently


def test_memory_per_cpu_replaces_memory_per_node(cluster):
    (script,) = submit_jobs(cluster, options={"mem-per-cpu": "4G"})
    assert {option for option in script if option.startswith("--mem")} == {"--mem-per-cpu=4G"}


@pytest.mark.parametrize(
    ("slurm_request", "message"),
    [
        ({"account": "lab\necho text"}, "account must be one line"),
        ({"options": {"comment": "a\nb"}}, "comment.* must be one line"),
        ({"options": {"comment=a b": True}}, "long name"),
        ({"options": {"job": "x"}}, "The sweep depends on it"),
        ({"options": {"time": 5}}, "Use minutes"),
        ({"gpus": 0}, "positive count"),
        ({"gpus": 1, "options": {"gres": "gpu:1"}}, "conflicts"),
    ],
)
def test_invalid_request_is_refused(slurm_request, message):
    with pytest.raises(ValueError, match=message):
        Slurm(**slurm_request)


def test_runs_dir_with_a_filename_pattern_is_refused(cluster, tmp_path):
    with pytest.raises(ValueError, match="runs_dir cannot contain '%'"):
        vastlib.sweep(SMALL, runs_dir=tmp_path / "100%j", slurm=Slurm())


def test_variables_of_an_enclosing_job_are_not_passed_on(cluster, monkeypatch):
    kept = {"SLURM_CONF", "SBATCH_ACCOUNT"}
    hidden = {"SLURM_JOB_ID", "SLURM_MEM_PER_CPU", "SBATCH_JOB_NAME", "SBATCH_PARTITION", "SBATCH_TIMELIMIT"}
    for name in (*kept, *hidden, "SQUEUE_STATES"):
        monkeypatch.setenv(name, "1")
    variables_before = dict(os.environ)
    submit_jobs(cluster, partition="cpu")
    received = {line.partition("=")[0] for line in (cluster / "0.variables").read_text().splitlines()}
    assert received & (kept | hidden) == kept
    assert "SQUEUE_STATES" not in (cluster / "squeue.variables").read_text()
    assert dict(os.environ) == variables_before


def test_failing_squeue_is_retried_for_a_bounded_time(cluster, monkeypatch):
    failure = "echo Socket timed out >&2; false\n"
    (cluster / "responses").write_text("true\n" + failure)
    with monkeypatch.context() as patch:
        patch.setattr(job_arrays, "SQUEUE_RETRY_SECONDS", 0)
        with pytest.raises(RuntimeError, match=r"(?s)squeue failed: Socket timed out.*run the same command"):
            vastlib.sweep(SMALL, runs_dir=cluster.parent / "runs", slurm=Slurm())
    (cluster / "responses").write_text("echo 0\n" + failure * 2 + "echo 0\n")
    assert len(submit_jobs(cluster)) == 1  # job 0 was still queued, and was not submitted again
    assert (cluster / "responses").read_text() == ""


@pytest.mark.slow
def test_submitted_script_trains_the_callers_code(cluster, user_environments):
    (cluster / "responses").write_text("true\nSLURM_JOB_ID=0 bash 0.script\n")
    user_environments.SCALE = 10.0
    settings = {"domain": user_environments.Constant, "epochs": 1}
    (run,) = vastlib.sweep(settings, runs_dir=cluster.parent / "user's runs", slurm=Slurm())
    assert run.scores[0] == 20


def test_command_line_options_imply_slurm():
    parser = argparse.ArgumentParser()
    add_sweep_arguments(parser)
    assert parse_sweep_options(parser.parse_args([]))["slurm"] is None
    words = ["--account", "lab", "--qos", "long", "--gpus", "a100", "--sbatch", "comment=a=b", "--sbatch", "exclusive"]
    expected = Slurm(account="lab", qos="long", gpus="a100", options={"comment": "a=b", "exclusive": True})
    assert parse_sweep_options(parser.parse_args(words))["slurm"] == expected


def test_command_line_reports_an_invalid_device_without_a_traceback(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["vastlib", "runs", "--seeds", "1", "--dry-run", "--device", "tpu"])
    with pytest.raises(SystemExit, match="error: Unknown device 'tpu'"):
        run_command(main)
