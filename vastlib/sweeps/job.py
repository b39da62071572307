"""A job: the unit of work that a pool worker or a Slurm task receives. It trains seeds of one configuration."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from vastlib.config import Config
from vastlib.storage.fingerprint import Fingerprint, compute_code_fingerprint, list_changed_parts
from vastlib.storage.store import Store
from vastlib.sweeps.plan import group_by_settings
from vastlib.sweeps.serialization import deserialize, serialize


class WorkerMismatchError(RuntimeError):
    """A worker cannot reproduce the caller's code."""


class JobRun(NamedTuple):
    """One of a job's runs."""

    seed: int
    path: Path
    id_path: Path  # holds the Slurm job id while the job is queued


@dataclasses.dataclass(frozen=True)
class Job:
    """A snapshot of all that a worker needs to train some runs. Unpickling it executes none of the user's code."""

    serialized_config: bytes  # the store, the configuration and the module state, shared by all seeds
    fingerprint: Fingerprint  # of the user's code in the caller; empty if none takes part
    needs_gpu: bool
    runs: dict[int, JobRun]  # by the index in the list that `create_jobs` received
    is_exclusive: bool = False  # whether it needs the GPU to itself

    def select_runs(self, indices: Iterable[int]) -> "Job":
        """Return the job that trains only the runs with these `indices`."""
        return dataclasses.replace(self, runs={index: self.runs[index] for index in indices})

    def restore_config(self) -> tuple[Store, Config]:
        """In a worker, return the store and the configuration, or raise `WorkerMismatchError`."""
        try:
            store, config = deserialize(self.serialized_config)
        except Exception as error:
            raise WorkerMismatchError(
                f"A worker process cannot load your code ({type(error).__name__}: {error}). "
                "Its modules must be importable from sys.path, and unchanged since this process imported them."
            ) from error
        if parts := list_changed_parts(self.fingerprint, compute_code_fingerprint(config)):
            raise WorkerMismatchError(
                f"A worker process would train other code than the caller's. These parts differ: {'; '.join(parts)}. "
                "If you edited a source file after importing it, restart Python or the kernel. "
                "Otherwise, set that state in the function that creates the environment."
            )
        return store, config

    def verify_environment(self) -> None:
        """In a worker, restore the configuration and create its environment and networks, without training."""
        from vastlib.training import cost  # imports torch

        cost.estimate_cost(self.restore_config()[1])

    def run(self, report_progress: Callable[[float], None], max_checkpoint_seconds: float = math.inf) -> dict[int, str]:
        """In a worker, train and store the runs, and return the error message of each failed one, by index.

        Call `report_progress(completed_fraction)` after each epoch. If another process is training the remaining runs,
        raise `filelock.Timeout`.
        """
        from vastlib.sweeps.checkpointing import complete_runs  # imports torch

        store, config = self.restore_config()
        seeds = [run.seed for run in self.runs.values()]
        failures = complete_runs(
            store, config, seeds, lambda epochs: report_progress(epochs / config.epochs), max_checkpoint_seconds
        )
        if any(run.seed not in failures and not run.path.exists() for run in self.runs.values()):
            raise WorkerMismatchError(
                "Training changed values that identify your code, so the run was stored under another name, "
                "where no sweep finds it. Keep that state in the environment's instance, or set code_version."
            )
        return {index: failures[run.seed] for index, run in self.runs.items() if run.seed in failures}


def create_jobs(store: Store, configs: Sequence[Config]) -> list[Job]:
    """Return the jobs that train `configs` into `store`: one per configuration, with all of its seeds."""
    jobs = []
    for indices in group_by_settings(configs):
        first = configs[indices[0]]
        try:
            serialized_config = serialize((store, first))
        except Exception as error:
            raise ValueError(
                f"No run was trained. Your code cannot be sent to a worker process ({type(error).__name__}: {error}). "
                "Create that object in the function that creates the environment."
            ) from error
        runs = {
            index: JobRun(configs[index].seed, store.path(configs[index]), store.get_work_path(configs[index], ".job"))
            for index in indices
        }
        jobs.append(Job(serialized_config, compute_code_fingerprint(first), first.device == "cuda", runs))
    return jobs
