"""The directories of `sweep(fresh=True)`.

A fresh sweep trains into its own directory under `fresh/`. A marker file stays there until the sweep completes, and
the same sweep resumes a marked directory. A script or notebook that is run again repeats its earlier sweep calls too,
so their directories are marked for as long as a later one is incomplete.
"""

import hashlib
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vastlib.config import Config
from vastlib.storage.store import Store

_MARKER_NAME = ".incomplete"
# The fresh sweeps that this process completed, by the store's directory and then by the sweep's digest.
_completed_directories: dict[Path, dict[str, Path]] = {}


def find_fresh_store(store: Store, configs: Iterable[Config]) -> Store:
    """Return the store of the incomplete fresh sweep of `configs`, or else an empty one. Write nothing."""
    digest, parent = _compute_sweep_digest(store, configs), store.directory / "fresh"
    if markers := list(parent.glob(f"*_{digest}_*/{_MARKER_NAME}")):
        return Store(max(markers).parent, store.keep_weights)
    return Store(parent / f"{time.strftime('%Y-%m-%d_%H%M')}_{digest}_{secrets.token_hex(4)}", store.keep_weights)


@contextmanager
def mark_incomplete(store: Store, fresh_store: Store) -> Iterator[None]:
    """Mark `fresh_store` and this process's completed fresh stores in `store`, until the block succeeds."""
    fresh_store.check_disk_space(0)  # creates the directory
    completed = _completed_directories.setdefault(store.directory, {})
    digest = fresh_store.directory.name.split("_")[-2]
    completed.pop(digest, None)
    markers = [directory / _MARKER_NAME for directory in (fresh_store.directory, *completed.values())]
    for marker in markers:
        with suppress(FileNotFoundError):  # the user deleted an earlier directory
            marker.touch()
    yield
    completed[digest] = fresh_store.directory
    for marker in markers:
        marker.unlink(missing_ok=True)


def _compute_sweep_digest(store: Store, configs: Iterable[Config]) -> str:
    file_names = sorted({store.path(config).name for config in configs})
    return hashlib.sha256(repr((file_names, store.keep_weights)).encode()).hexdigest()[:10]
