"""The batches of a sweep's missing runs, and their estimated time, memory and disk space."""

import dataclasses
import math
import statistics
from collections.abc import Iterable, Sequence

import loky
import psutil

from vastlib.config import Config
from vastlib.storage.batches import compute_even_size
from vastlib.storage.naming import build_description, build_run_prefix
from vastlib.storage.store import Store
from vastlib.sweeps.slurm import Slurm

DEFAULT_SLURM_WORKERS = 256
STATE_BYTES_PER_WEIGHT = 12  # the weight and Adam's two moments, in float32
CUDA_PROCESS_BYTES = 1.2e9  # of host memory
SHARED_UPDATE_SECONDS = 1e-3  # the part of `Cost.seconds` per update that a batch spends only once


class SweepPlan:
    """How to train `configs`, and at what cost. Where `store` has other seeds, their CPU time is the estimate.

    Attributes:
        batches: The indices in `configs` of each job's runs, in the order of training. A worker divides a batch
            further if its GPU's memory requires that.
        seconds: The estimated time of each run, which is its share of its batch's time.
        exclusive_indices: The runs that take turns on the local GPU. Only an explicit `workers` lets others share it,
            and only those that cannot be batched.
    """

    def __init__(
        self, store: Store, configs: Sequence[Config], workers: int | None = None, slurm: Slurm | None = None
    ) -> None:
        from vastlib.training import cost  # imports torch

        self.store, self.configs, self.slurm = store, configs, slurm
        self.groups = {indices[0]: indices for indices in group_by_settings(configs)}
        self.costs: dict[int, cost.Cost] = {}  # by a group's key, which is its first index
        self.uncalibrated_keys: set[int] = set()  # the groups without a stored run
        self.host_bytes: dict[int, float] = {}  # for a batch of one seed
        self.exclusive_indices: set[int] = set()
        max_sizes, worker_bytes = {}, 1.0
        memory_limit = slurm.memory_gb * 2**30 if slurm else psutil.virtual_memory().total / 2
        for key in self.groups:
            config, estimate = configs[key], cost.estimate_cost(configs[key])
            if stored_seconds := [run.cpu_seconds for run in store.seeds(config)]:
                estimate = estimate._replace(seconds=statistics.mean(stored_seconds))
            else:
                self.uncalibrated_keys.add(key)
            max_size = cost.choose_max_batch_size(config, estimate, gpu_bytes=1e18)  # only a worker knows its GPU
            process_bytes, seed_bytes = cost.PROCESS_BYTES, estimate.memory - cost.PROCESS_BYTES
            if config.device == "cuda" and max_size > 1:  # the host only holds a checkpoint
                process_bytes, seed_bytes = CUDA_PROCESS_BYTES, 1.5 * STATE_BYTES_PER_WEIGHT * estimate.weights
            max_sizes[key] = max(1, min(max_size, int((memory_limit - process_bytes) / seed_bytes)))
            self.costs[key], self.host_bytes[key] = estimate, process_bytes + seed_bytes
            if config.device == "cpu":
                worker_bytes = max(worker_bytes, process_bytes + seed_bytes * min(max_size, len(self.groups[key])))
            elif not slurm and (max_size > 1 or workers is None):
                self.exclusive_indices.update(self.groups[key])
        fitting_count = max(1, int(psutil.virtual_memory().available / worker_bytes))
        default_count = DEFAULT_SLURM_WORKERS if slurm else min(loky.cpu_count(only_physical_cores=True), fitting_count)
        self.worker_count = workers or default_count
        self._divide_groups(max_sizes)

    def _divide_groups(self, max_sizes: dict[int, int]) -> None:
        """Set `batches` and `seconds`. No CPU batch is longer than one worker's share of the sweep."""
        cpu_keys = {key for key in self.groups if self.configs[key].device == "cpu"}
        cpu_worker_count = max(1, self.worker_count - (len(cpu_keys) < len(self.groups)))
        share_seconds = sum(self.costs[key].seconds * len(self.groups[key]) for key in cpu_keys) / cpu_worker_count
        self.batches: list[list[int]] = []
        self.seconds = [0.0] * len(self.configs)
        for key, indices in self.groups.items():
            config, seconds, max_size, shared_seconds = self.configs[key], self.costs[key].seconds, max_sizes[key], 0.0
            if key in cpu_keys and seconds:
                max_size = min(max_size, max(1, math.ceil(round(share_seconds / seconds, 6))))
            if key in cpu_keys & self.uncalibrated_keys:
                shared_seconds = (
                    SHARED_UPDATE_SECONDS * config.epochs * (config.passes if config.learner == "ppo" else 1)
                )
            while indices:
                size = compute_even_size(len(indices), max_size)
                self.batches.append(indices[:size])
                for index in indices[:size]:
                    self.seconds[index] = seconds - shared_seconds * (1 - 1 / size)
                indices = indices[size:]
        self.batches.sort()  # by the first run, so that no configuration falls behind in a partial sweep

    def estimate_disk_bytes(self) -> float:
        """Return the size of the series, the checkpoints and the kept weights with their moments."""
        weight_counts = {index: self.costs[key].weights for key, indices in self.groups.items() for index in indices}
        state_sizes = sorted(STATE_BYTES_PER_WEIGHT * weight_counts[batch[0]] * len(batch) for batch in self.batches)
        series_size = sum(8 * config.epochs + 10_000 for config in self.configs)
        concurrent_count = 1 if len(self.exclusive_indices) == len(self.configs) else self.worker_count
        checkpoint_size = 2 * sum(state_sizes[-concurrent_count:])
        return series_size + checkpoint_size + sum(state_sizes) * self.store.keep_weights

    def check_resources(self) -> None:
        """Raise if a run does not fit this machine or, on Slurm, the requested memory."""
        from vastlib.training import cost  # imports torch

        for key, estimate in self.costs.items():
            if self.slurm is None:
                cost.check_resources(self.configs[key], estimate)
            elif (memory_gb := self.host_bytes[key] / 2**30) > self.slurm.memory_gb:
                description = build_description(self.configs[key])
                raise ValueError(f"{description} may need {memory_gb:.1f} GB; memory_gb is {self.slurm.memory_gb:g}.")

    def format_summary(self, run_count: int) -> str:
        """Return a line per configuration, and the totals for a sweep of `run_count` runs."""
        lines = []
        for key, indices in self.groups.items():
            seeds = " ".join(str(self.configs[index].seed) for index in indices)
            hours = self._sum_hours(indices)
            lines.append(f"{build_description(self.configs[key]):<50} {hours:6.2f} h  seeds {seeds}")
        cpu_hours = sum(self.seconds) / 3600
        serial_hours = self._sum_hours(self.exclusive_indices)
        wall_hours = max(cpu_hours / self.worker_count, serial_hours, *map(self._sum_hours, self.batches))
        lines.append(
            f"{len(self.configs)} of {run_count} runs are missing: about {cpu_hours:.1f} CPU hours, "
            f"or {wall_hours:.1f} hours on {self.worker_count} workers, "
            f"and {self.estimate_disk_bytes() / 1e9:.1f} GB of disk."
        )
        if count := sum(self.configs[key].device == "cuda" for key in self.uncalibrated_keys):
            lines.append(f"{count} GPU configurations have no stored run, so their hours are an estimate for a CPU.")
        return "\n".join(lines)

    def _sum_hours(self, indices: Iterable[int]) -> float:
        return sum(self.seconds[index] for index in indices) / 3600


def group_by_settings(configs: Sequence[Config]) -> list[list[int]]:
    """Return the indices of `configs`, grouped so that the members of a group differ only in their seed."""
    groups: dict[tuple[str, int], list[int]] = {}
    for index, config in enumerate(configs):
        key = build_run_prefix(dataclasses.replace(config, seed=0)), config.epochs
        groups.setdefault(key, []).append(index)
    return list(groups.values())
