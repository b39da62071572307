"""Stored measurements of runs. Git holds few weights, so what the book needs of them is stored beside the runs."""

import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from vastlib.storage import files
from vastlib.storage.files import Arrays
from vastlib.storage.run import Run

MEASUREMENT_DIRECTORY = "measured"


class Measurement(NamedTuple):
    """A function of a run whose result can be stored."""

    storage_key: str  # part of the file name: change it whenever `compute` changes its result
    compute: Callable[[Run], Arrays]
    needs_weights: bool = True


def measure_run(run: Run, measurement: Measurement, save: bool = False) -> Arrays | None:
    """Load the stored `run`'s measurement, or else compute it and optionally `save` it.

    Returns None if it is not stored and the weights that it needs are missing.
    """
    assert isinstance(run.weights, Path)
    # The same settings can give another run. A run that is stored without a weights digest is keyed by its scores.
    digest = run.digest[:16] if run.weights_digest else f"{zlib.crc32(run.scores.tobytes()):08x}"
    name = run.weights.name.replace(".weights.", f".{digest}.{measurement.storage_key}.")
    path = run.weights.parent / MEASUREMENT_DIRECTORY / name
    if path.exists():
        with files.read_arrays(path) as arrays:
            return arrays
    if measurement.needs_weights and not run.has_weights:
        return None
    arrays = measurement.compute(run)
    if save:
        path.parent.mkdir(exist_ok=True)
        files.write_arrays(path, arrays)
    return arrays


def measure_seeds(runs: Iterable[Run], measurement: Measurement, save: bool = False) -> list[Arrays]:
    """Return `measure_run` of each run, up to the first that cannot be measured, so that no seed is selected."""
    results = []
    for run in runs:
        if (arrays := measure_run(run, measurement, save)) is None:
            break
        results.append(arrays)
    return results
