"""The files beside a run file that hold its weights and Adam's moments. Each carries the digest of its run."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vastlib.config import CustomComponent
from vastlib.storage import files, naming
from vastlib.storage.files import Arrays, StoreError

if TYPE_CHECKING:
    from vastlib.storage.run import Run

_DIGEST_KEY = "run_digest"
_MAX_WRITE_SECONDS = 60  # between the modification times of files that were written or copied together
_replay_results: dict[tuple[object, ...], bool] = {}


def write_sidecar(path: Path, run: Run, arrays: Arrays) -> None:
    """Write `arrays` to `path` with the digest of `run`."""
    files.write_arrays(path, arrays | {_DIGEST_KEY: np.array(run.digest)}, compress=False)


def read_sidecar(path: Path) -> Arrays:
    """Return the arrays at `path`, without the digest."""
    with files.read_arrays(path) as arrays:
        arrays.pop(_DIGEST_KEY, None)
        return arrays


def _read_digest(path: Path) -> str | None:
    with files.read_arrays(path, [_DIGEST_KEY]) as arrays:
        return arrays[_DIGEST_KEY].item() if arrays else None


def _were_written_together(*paths: Path) -> bool:
    times = [path.stat().st_mtime for path in paths if path.exists()]
    return max(times) - min(times) <= _MAX_WRITE_SECONDS


def weights_match_run(path: Path, run: Run) -> bool:
    """Return whether the file at `path` exists and holds the weights of exactly `run`."""
    try:
        if (digest := _read_digest(path)) == run.digest:
            return True
        weights = read_sidecar(path)
    except (FileNotFoundError, StoreError):
        return False
    weights_digest = files.compute_array_digest(weights)
    if run.weights_digest is not None:
        return digest is None and weights_digest == run.weights_digest
    if digest is not None:  # the run file has no digest, and the run was trained again
        return digest == dataclasses.replace(run, weights_digest=weights_digest).digest
    config = run.config
    if run.outdated or not config.epochs or (isinstance(config.domain, CustomComponent) and not config.domain.is_known):
        return True  # neither file has a digest, and the last episodes cannot be replayed
    # A pull or a second training separates the modification times. An external environment may ignore its seed.
    exact = not config.has_external_environment and not _were_written_together(path, naming.get_run_path(path))
    key = (run.digest, weights_digest, config.seed, exact)
    if key not in _replay_results:
        from vastlib.storage.replay import reproduces_score  # imports torch

        _replay_results[key] = reproduces_score(config, run.sizes, weights, float(run.scores[-1]), exact)
    return _replay_results[key]


def moments_match_weights(moments_path: Path, weights_path: Path) -> bool:
    """Return whether both files exist and come from the same training."""
    try:
        digest = _read_digest(moments_path)
        return digest == _read_digest(weights_path) and bool(
            digest or _were_written_together(moments_path, weights_path)
        )
    except (FileNotFoundError, StoreError):
        return False
