"""Claim batches of seeds in a store, so that each run is trained once, and an interrupted batch keeps its seeds.

A batch has a manifest that lists its seeds, a lock that its process holds, and possibly a checkpoint. Manifests and
batch locks are created, acquired and deleted only under the configuration's lock, so no two manifests share a seed.
"""

import dataclasses
import hashlib
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from vastlib.config import Config
from vastlib.storage import files
from vastlib.storage.store import Store


class SeedBatch:
    """The `seeds` of one configuration that train together. Creating it acquires its lock, or raises `Timeout`."""

    def __init__(self, manifest_path: Path, seeds: list[int], config_lock: FileLock) -> None:
        self.manifest_path, self.seeds, self.config_lock = manifest_path, seeds, config_lock
        self.checkpoint_path = manifest_path.with_suffix(".npz")
        self.lock = FileLock(manifest_path.with_suffix(".lock"), blocking=False)  # released when its holder exits
        self.lock.acquire()

    def close(self) -> None:
        """Release the lock. Unless the batch was deleted, the next claim of any of its seeds resumes it."""
        self.lock.release()

    def delete(self) -> None:
        """Delete the batch's files, which frees its seeds for other batches."""
        with self.config_lock:
            self.close()
            paths = self.manifest_path, self.checkpoint_path, files.get_partial_path(self.checkpoint_path)
            for path in (*paths, Path(self.lock.lock_file)):
                path.unlink(missing_ok=True)


def claim_batch(store: Store, config: Config, start_epochs: Mapping[int, int], max_size: int) -> SeedBatch:
    """Return an interrupted batch that has one of the requested seeds, or else a new batch of some of them.

    Args:
        start_epochs: By requested seed, the epoch from which it would resume. A new batch shares one.
        max_size: The most seeds in a new batch.

    Raises:
        filelock.Timeout: Other processes are training all requested seeds, or have just stored them.
    """
    base_path = store.get_work_path(dataclasses.replace(config, seed=0), "")
    with FileLock(base_path.with_suffix(".batches")) as config_lock:
        busy_seeds = set()
        for path in sorted(store.work_directory.glob(f"{base_path.name}.*.seeds")):
            with files.read_arrays(path) as arrays:
                seeds = arrays["seeds"].tolist()
            if not start_epochs.keys().isdisjoint(seeds):
                try:
                    return SeedBatch(path, seeds, config_lock)
                except Timeout:
                    busy_seeds.update(seeds)
        if not (seeds := store.list_missing_seeds(config, [seed for seed in start_epochs if seed not in busy_seeds])):
            raise Timeout(str(base_path))
        seeds = [seed for seed in seeds if start_epochs[seed] == start_epochs[seeds[0]]]
        seeds = seeds[: compute_even_size(len(seeds), max_size)]
        path = base_path.with_suffix(f".{hashlib.sha256(str(seeds).encode()).hexdigest()[:10]}.seeds")
        files.write_arrays(path, {"seeds": np.array(seeds)})
        return SeedBatch(path, seeds, config_lock)


def compute_even_size(seed_count: int, max_size: int) -> int:
    """Return the size of the first batch, if `seed_count` seeds form the fewest even batches of at most `max_size`."""
    return math.ceil(seed_count / math.ceil(seed_count / max_size))
