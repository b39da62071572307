"""Train jobs as Slurm job arrays, through submitit."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import submitit
from filelock import Timeout

from vastlib.sweeps.allocator import tune_allocator
from vastlib.sweeps.job import Job
from vastlib.sweeps.progress import ProgressCallback
from vastlib.sweeps.slurm import RESERVED_OPTIONS, Slurm, build_sbatch_options

JOB_NAME = "vastlib"
MIN_POLL_SECONDS, MAX_POLL_SECONDS = 1.0, 30.0
SQUEUE_RETRY_SECONDS = 600.0
COMMAND_TIMEOUT_SECONDS = 120.0
LOCK_RETRY_SECONDS = 5.0

# sbatch reads the option `--a-b` from `SBATCH_A_B`, with these exceptions.
_VARIABLES_BY_OPTION = {"time": "SBATCH_TIMELIMIT", "mem": "SBATCH_MEM_PER_NODE", "array": "SBATCH_ARRAY_INX"}
_CLIENT_VARIABLE_PREFIXES = ("SBATCH_", "SLURM_CONF", "SLURM_JWT")


def run_slurm_jobs(
    slurm: Slurm, jobs: Sequence[Job], worker_count: int, log_directory: Path, report_progress: ProgressCallback
) -> dict[int, str]:
    """Submit the runs of `jobs` that are not queued, with `worker_count` running at once per array, and wait for all.

    Return the error message of each failed run, by index.
    """
    if shutil.which("sbatch") is None:
        raise ValueError("slurm is set, but sbatch is not on PATH. Run the sweep on the cluster's login node.")
    if re.search(r"[%\\\n\r]", str(log_directory)):  # Slurm interprets them in the path of a log
        raise ValueError(f"On Slurm, runs_dir cannot contain '%', '\\' or a line break; got {str(log_directory)!r}.")
    queued_ids = _list_queued_ids()
    runs = {index: run for job in jobs for index, run in job.runs.items()}
    # The ids are per run, since the same command divides the seeds differently once some are stored.
    queued = {index for index, run in runs.items() if run.id_path.exists() and run.id_path.read_text() in queued_ids}
    unsubmitted = [job.select_runs(index for index in job.runs if index not in queued) for job in jobs]
    for needs_gpu in (False, True):
        if group := [job for job in unsubmitted if job.runs and job.needs_gpu == needs_gpu]:
            _submit_arrays(group, build_sbatch_options(slurm, needs_gpu), worker_count, log_directory)

    pending_ids = {index: run.id_path.read_text() for index, run in runs.items()}
    failures = {}
    polls = _poll_queued_ids()
    while pending_ids:
        queued_ids = next(polls)
        for index in [index for index, job_id in pending_ids.items() if job_id not in queued_ids]:
            log_path = log_directory / f"{pending_ids.pop(index)}_0_log.out"
            runs[index].id_path.unlink(missing_ok=True)
            report_progress([index], 1.0)
            if not runs[index].path.exists():
                failures[index] = _describe_failure(log_path, runs[index].seed)
    return failures


def _submit_arrays(jobs: Sequence[Job], options: dict[str, Any], worker_count: int, log_directory: Path) -> None:
    # submitit quotes each value for a shell, but sbatch also removes backslashes between single quotes.
    escaped = {name: value is True or str(value).replace("\\", "\\\\") for name, value in options.items()}
    executor = submitit.SlurmExecutor(log_directory, max_num_timeout=1000)
    executor.update_parameters(
        job_name=JOB_NAME,
        time=int(escaped.pop("time")),
        wckey=None,
        signal_delay_s=30,
        array_parallelism=worker_count,
        stderr_to_stdout=True,
        additional_parameters=escaped,
        setup=[f"export PYTHONPATH={shlex.quote(os.pathsep.join(str(Path(path).absolute()) for path in sys.path))}"],
        srun_args=["--export=ALL"],  # or srun would inherit a restrictive --export from sbatch
    )
    array_size = _read_max_array_size()
    with _hide_slurm_variables([*options, *RESERVED_OPTIONS]):
        for start in range(0, len(jobs), array_size):
            array = jobs[start : start + array_size]
            for job, submitted in zip(array, executor.map_array(_SlurmTask(options["time"]), array)):
                for run in job.runs.values():
                    run.id_path.write_text(submitted.job_id)


@contextmanager
def _hide_slurm_variables(option_names: Sequence[str]) -> Iterator[None]:
    """Hide the variables of an enclosing Slurm job, and those that would override the script's `option_names`."""
    overriding = {_VARIABLES_BY_OPTION.get(name, f"SBATCH_{name.upper().replace('-', '_')}") for name in option_names}
    kept = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_CLIENT_VARIABLE_PREFIXES) and name not in overriding
    }
    with submitit.helpers.clean_env():  # restores all variables on exit
        os.environ.update(kept)
        yield


class _SlurmTask(submitit.helpers.Checkpointable):
    """submitit requeues this task unchanged at the time limit or on preemption. The store holds its checkpoint."""

    def __init__(self, minutes: int) -> None:
        self.max_checkpoint_seconds = minutes * 60 / 4  # or a large batch could be requeued forever

    def __call__(self, job: Job) -> None:
        tune_allocator()
        while True:
            try:
                failures = job.run(lambda fraction: None, self.max_checkpoint_seconds)
                break
            except Timeout:
                time.sleep(LOCK_RETRY_SECONDS)
        if failures:
            raise RuntimeError("".join(f"\nSeed {job.runs[index].seed}: {text}" for index, text in failures.items()))


def _poll_queued_ids() -> Iterator[set[str]]:
    """Yield the queued job ids at growing intervals. Retry a failing squeue for `SQUEUE_RETRY_SECONDS`."""
    start_time = success_time = time.monotonic()
    while True:
        time.sleep(min(MAX_POLL_SECONDS, MIN_POLL_SECONDS + (time.monotonic() - start_time) / 20))
        try:
            queued_ids = _list_queued_ids()
        except RuntimeError as error:  # a busy controller times out occasionally
            if time.monotonic() - success_time > SQUEUE_RETRY_SECONDS:
                raise RuntimeError(
                    f"{error}\nsqueue has failed for {SQUEUE_RETRY_SECONDS:g} seconds. The submitted jobs were not "
                    "cancelled: run the same command to wait for them again."
                ) from None
        else:
            success_time = time.monotonic()
            yield queued_ids


def _list_queued_ids() -> set[str]:
    """Return the ids of the unfinished jobs. submitit would call sacct, which needs a cluster with accounting."""
    return set(
        _run_slurm_command("squeue", "--noheader", "--all", "--array", "--format=%i", f"--name={JOB_NAME}").split()
    )


def _read_max_array_size() -> int:
    """Return the most tasks in one array: MaxArraySize (0 forbids arrays), or a lower max_array_tasks."""
    settings = _run_slurm_command("scontrol", "show", "config")
    return max(1, min(map(int, re.findall(r"(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", settings))))


def _run_slurm_command(*command: str) -> str:
    # SQUEUE_* variables filter the queue, and a job that is filtered out would count as finished.
    hidden = ("SQUEUE_", "SLURM_CLUSTERS")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    try:
        result = subprocess.run(command, capture_output=True, text=True, env=variables, timeout=COMMAND_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise RuntimeError(f"{command[0]} timed out after {COMMAND_TIMEOUT_SECONDS:g} seconds.") from None
    if result.returncode:
        raise RuntimeError(f"{command[0]} failed: {result.stderr.strip()}")
    return result.stdout


def _describe_failure(log_path: Path, seed: int) -> str:
    if not log_path.exists():
        return f"The Slurm job ended before it wrote its log, {log_path}."
    lines = log_path.read_text(errors="replace").splitlines()
    excerpt = [line for line in lines if line.startswith(f"Seed {seed}: ")][-1:] or lines[-8:]
    return "\n".join([f"The Slurm job ended without storing the run. From {log_path}:", *excerpt])
