"""Train seeds of one configuration into a store, in batches and with checkpoints."""

import dataclasses
import gc
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import torch

from vastlib.config import Config
from vastlib.storage.batches import SeedBatch, claim_batch
from vastlib.storage.store import Store
from vastlib.trainer import restore_snapshot, take_snapshot
from vastlib.training import cost
from vastlib.training.loop import Training

WRITER_THREAD_COUNT = 4  # hashing and writing release the GIL, and a GPU is idle meanwhile
# These predict the duration of a batch's first checkpoint.
CHECKPOINT_SECONDS_PER_WEIGHT, CHECKPOINT_SECONDS_PER_SEED = 3e-8, 0.005


def complete_runs(
    store: Store,
    config: Config,
    seeds: Sequence[int],
    report_progress: Callable[[float], None],
    max_checkpoint_seconds: float = math.inf,
) -> dict[int, str]:
    """Train and store the missing `seeds` of `config`. Return the error message of each seed with a non-finite loss.

    Args:
        report_progress: Called after each epoch with the completed epochs, averaged over `seeds`.
        max_checkpoint_seconds: The longest interval between checkpoints, however long they take to write.

    Raises:
        filelock.Timeout: Another process is training the remaining seeds.
    """
    failures: dict[int, str] = {}
    missing = store.list_missing_seeds(config, seeds)
    max_size = len(missing)

    def report_epochs(epochs: int) -> None:
        report_progress((config.epochs * (len(seeds) - len(missing)) + epochs * active_count) / len(seeds))

    while missing:
        _release_gpu_memory(config)
        start_epochs = dict.fromkeys(missing, 0)
        if len(missing) > 1:
            max_size = min(max_size, cost.choose_max_batch_size(config, cost.estimate_cost(config)))
            start_epochs |= {seed: epoch for seed, (epoch, _) in store.find_resume_points(config, missing).items()}
        with closing(claim_batch(store, config, start_epochs, max_size)) as batch:
            active_count = len(start_epochs.keys() & batch.seeds)
            try:
                failures |= _train_batch(store, config, batch, report_epochs, max_checkpoint_seconds)
            except torch.OutOfMemoryError:
                if len(batch.seeds) == 1:
                    raise
                max_size = min(max_size, math.ceil(len(batch.seeds) / 2))
                store.split_checkpoint(config, batch.checkpoint_path)
            except _MixedEpochsError:
                pass
            else:
                store.delete_run_checkpoints(config, batch.seeds)
                missing = [seed for seed in missing if seed not in batch.seeds]
            batch.delete()
        missing = store.list_missing_seeds(config, missing)
    _release_gpu_memory(config)
    return failures


class _MixedEpochsError(Exception):
    """The shorter runs that an interrupted batch started from have changed, so its seeds must be regrouped."""


def _release_gpu_memory(config: Config) -> None:
    if config.device == "cuda":
        gc.collect()  # an engine and its CUDA graphs form a reference cycle
        torch.cuda.empty_cache()


def _train_batch(
    store: Store, config: Config, batch: SeedBatch, report_epochs: Callable[[int], None], max_checkpoint_seconds: float
) -> dict[int, str]:
    """Train all seeds of `batch`, since rounding on a GPU depends on their number, and store those that are missing."""
    with closing(Training(dataclasses.replace(config, seed=batch.seeds[0]), batch.seeds)) as training:
        _restore_batch(store, training, batch)
        weight_count = sum(tensor.numel() for tensor in training.get_weights().values())
        write_seconds = len(batch.seeds) * (CHECKPOINT_SECONDS_PER_SEED + CHECKPOINT_SECONDS_PER_WEIGHT * weight_count)
        checkpoint_time = time.monotonic()

        def write_checkpoint() -> None:
            nonlocal checkpoint_time, write_seconds
            start_time = time.monotonic()
            snapshots = [take_snapshot(training, i) for i in range(len(batch.seeds)) if i not in training.failures]
            failures = {batch.seeds[index]: str(error) for index, error in training.failures.items()}
            store.write_checkpoint(batch.checkpoint_path, snapshots, failures)
            checkpoint_time = time.monotonic()
            write_seconds = checkpoint_time - start_time

        def finish_epoch() -> None:
            interval = min(store.checkpoint_seconds * max(1, write_seconds), max_checkpoint_seconds)
            if time.monotonic() - checkpoint_time >= interval:
                write_checkpoint()
            try:
                report_epochs(training.completed_epochs)
            except ConnectionError:  # the parent process has exited
                write_checkpoint()
                raise

        def write_run(index: int) -> None:
            run, moments = take_snapshot(training, index)
            store.write_run(run.config, run, moments)

        try:
            training.run(finish_epoch)
        except FloatingPointError:
            if len(training.failures) < len(batch.seeds):  # custom code raised it
                raise
        missing = set(store.list_missing_seeds(config, batch.seeds))
        indices = [i for i, seed in enumerate(batch.seeds) if seed in missing and i not in training.failures]
        with ThreadPoolExecutor(WRITER_THREAD_COUNT) as executor:
            list(executor.map(write_run, indices))
        return {batch.seeds[index]: f"FloatingPointError: {error}" for index, error in training.failures.items()}


def _restore_batch(store: Store, training: Training, batch: SeedBatch) -> None:
    """Load the batch's checkpoint, or else each seed's own checkpoint or shorter run."""
    if batch.checkpoint_path.exists():
        runs, failures = store.read_checkpoint(batch.checkpoint_path)
        for run in runs:
            restore_snapshot(training, run, run.read_weights(), batch.seeds.index(run.config.seed))
        training.failures = {batch.seeds.index(seed): FloatingPointError(text) for seed, text in failures.items()}
    elif points := store.find_resume_points(training.config, batch.seeds):
        if len(points) < len(batch.seeds) or len({epoch for epoch, _ in points.values()}) > 1:
            raise _MixedEpochsError
        for index, seed in enumerate(batch.seeds):
            restore_snapshot(training, *store.read_resume_state(points[seed][1]), index)
