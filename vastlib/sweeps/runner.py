"""`sweep`: load the stored runs of several configurations and seeds, and train the missing ones."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, nullcontext
from os import PathLike
from typing import Any, TextIO

from vastlib.config import Config, parsing
from vastlib.storage.fingerprint import FingerprintError, compute_code_fingerprint
from vastlib.storage.naming import build_run_prefix
from vastlib.storage.run import Run, load
from vastlib.storage.store import Store
from vastlib.sweeps.fresh import find_fresh_store, mark_incomplete
from vastlib.sweeps.job import Job, create_jobs
from vastlib.sweeps.job_arrays import run_slurm_jobs
from vastlib.sweeps.plan import SweepPlan
from vastlib.sweeps.pool import WorkerPool
from vastlib.sweeps.progress import print_status, show_progress
from vastlib.sweeps.slurm import Slurm

MAX_SEEDS, MAX_RUNS, MAX_WORKERS = 10_000, 100_000, 10_000
Settings = Config | Mapping[str, Any]


class SweepError(RuntimeError):
    """Some runs failed. All others are stored."""


def sweep(
    configs: Settings | Iterable[Settings],
    seeds: int | Iterable[int] | None = None,
    *,
    runs_dir: str | PathLike[str] | Store = "runs",
    workers: int | None = None,
    fresh: bool = False,
    dry_run: bool = False,
    slurm: Slurm | None = None,
    progress: bool | TextIO = True,
) -> list[Run]:
    """Return the run of each configuration with each seed, seed by seed. Train those that are not stored.

    :param configs: `Config` objects, or dictionaries of their settings.
    :param seeds: The number of seeds, counted from 0, or a list of seeds. By default each configuration's own.
    :param runs_dir: The store's directory, or a `Store`.
    :param workers: The number of processes that train at once, each a run or a batch of seeds. By default one per
        core, as memory allows, or 256 per Slurm array. Batches take turns on a local GPU.
    :param fresh: Train all runs again, into a new directory under `fresh/`. The stored runs are not changed. An
        interrupted fresh sweep resumes.
    :param dry_run: Only list the missing runs with their time and disk space, and return the stored ones.
    :param slurm: Train on a cluster.
    :param progress: Whether to show the progress bar, or the stream for it.
    """
    requested = expand_seeds(configs, seeds)
    main_store = runs_dir if isinstance(runs_dir, Store) else Store(runs_dir)
    workers = None if workers is None else parsing.parse_integer("workers", workers, 1, MAX_WORKERS)
    fresh, dry_run = parsing.parse_boolean("fresh", fresh), parsing.parse_boolean("dry_run", dry_run)
    if not isinstance(slurm, Slurm | None):
        raise TypeError(f"slurm must be a vastlib.Slurm or None; got {slurm!r}.")
    _check_code_is_unambiguous(requested)

    store = find_fresh_store(main_store, requested) if fresh else main_store
    paths = [store.path(config) for config in requested]
    distinct = dict(zip(paths, requested))
    runs = {path: store.get(config) for path, config in distinct.items()}
    missing = [config for path, config in distinct.items() if runs[path] is None]
    for reason in _explain_retraining(store, missing):
        print_status(reason, progress)
    if dry_run:
        print(SweepPlan(main_store, missing, workers, slurm).format_summary(len(distinct)))
        return [run for run in runs.values() if run]

    with mark_incomplete(main_store, store) if fresh and requested else nullcontext():
        if missing:
            _train_runs(store, missing, main_store, workers, slurm, progress)
    loaded = {path: run or load(path) for path, run in runs.items()}
    if progress:
        summary = f"Loaded {len(distinct) - len(missing)} runs and trained {len(missing)}"
        print_status(summary + (f", in {store.directory}." if missing or fresh else "."), progress)
    return [dataclasses.replace(loaded[path], config=config) for path, config in zip(paths, requested)]


def expand_seeds(configs: Settings | Iterable[Settings], seeds: int | Iterable[int] | None) -> list[Config]:
    """Return each of `configs` with each of `seeds`, seed by seed, so that a partial sweep is balanced."""
    parsed = []
    for item in [configs] if isinstance(configs, Config | Mapping | str) else configs:
        if not isinstance(item, Config | Mapping):
            raise TypeError(f"configs must be Config objects or dictionaries of settings; got {item!r}.")
        parsed.append(item if isinstance(item, Config) else Config.create(**item))
    if seeds is None:
        return parsed
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        seeds = range(parsing.parse_integer("seeds", seeds, 1, MAX_SEEDS))
    seeds = list(seeds)
    if len(seeds) * len(parsed) > MAX_RUNS:
        raise ValueError(f"This sweep has {len(seeds) * len(parsed):,} runs; the limit is {MAX_RUNS:,}.")
    return [dataclasses.replace(config, seed=seed) for seed in seeds for config in parsed]


def _check_code_is_unambiguous(configs: Sequence[Config]) -> None:
    """Refuse different code under one `code_version`: the store would mix their seeds, or extend one with the other."""
    first_by_prefix: dict[str, Config] = {}
    for config in configs:
        if config.has_custom_components and config.code_version is not None:
            first = first_by_prefix.setdefault(build_run_prefix(dataclasses.replace(config, seed=0)), config)
            if not _has_same_code(first, config):
                raise ValueError(
                    f"Two configurations have code_version={config.code_version!r} and the same settings, but "
                    "different code. Give each its own code_version, or leave it out."
                )


def _has_same_code(first: Config, second: Config) -> bool:
    if first.get_custom_objects() == second.get_custom_objects():
        return True
    try:  # with code_version set, a fingerprint would omit the parts that it cannot compare
        fingerprints = [
            compute_code_fingerprint(Config.create(config, code_version=None)) for config in (first, second)
        ]
    except FingerprintError:
        return False
    return fingerprints[0] == fingerprints[1]


def _explain_retraining(store: Store, missing: Sequence[Config]) -> list[str]:
    """Return why the stored runs with the same settings as `missing` are not used."""
    reasons = store.describe_code_changes(missing) if missing else []
    if missing and (count := store.count_outdated(missing)):
        reasons.append(f"{count} stored runs are outdated by a fix to the algorithm, and are trained again.")
    return reasons


def _train_runs(
    store: Store,
    configs: Sequence[Config],
    main_store: Store,
    workers: int | None,
    slurm: Slurm | None,
    progress: bool | TextIO,
) -> None:
    """Train `configs` into `store`. The runs in `main_store` calibrate the estimated time."""
    config_jobs = create_jobs(store, configs)  # first: planning runs the user's code, which may change its state
    plan = SweepPlan(main_store, configs, workers, slurm)
    plan.check_resources()
    store.check_disk_space(plan.estimate_disk_bytes())
    jobs_by_index: dict[int, Job] = {}
    for job in config_jobs:
        is_exclusive = not plan.exclusive_indices.isdisjoint(job.runs)
        jobs_by_index |= dict.fromkeys(job.runs, dataclasses.replace(job, is_exclusive=is_exclusive))
    jobs = [jobs_by_index[indices[0]].select_runs(indices) for indices in plan.batches]

    with closing(WorkerPool(1 if slurm else plan.worker_count)) as pool:
        pool.verify_jobs(config_jobs)
        with show_progress(plan.seconds, progress) as report_progress:
            if slurm:
                pool.close()
                log_directory = store.work_directory / "slurm"
                failures = run_slurm_jobs(slurm, jobs, plan.worker_count, log_directory, report_progress)
            else:
                failures = pool.run_jobs(jobs, report_progress)
    if failures:
        reports = [f"{configs[index].get_identity()}\n{text.strip()}" for index, text in sorted(failures.items())]
        summary = f"{len(failures)} of {len(configs)} runs failed; the others are stored."
        raise SweepError("\n\n".join([summary, *reports]))
