"""Time the library in turns with its baseline commit, whose speed against the authors' code was measured directly."""

import io
import json
import math
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import vastlib
from vastbook.experiments import epoch_timer
from vastlib.config import Config

BASELINE_COMMIT = "2b3e8b9"
SWEEP_SEED_COUNT, ROUND_COUNT = 8, 15


def _extract_baseline(directory: str) -> None:
    command = ["git", "archive", BASELINE_COMMIT, "vastlib"]
    archive = subprocess.run(command, cwd=Path(vastlib.__file__).parents[1], capture_output=True)
    if archive.returncode:
        raise RuntimeError(f"This part needs a git clone with commit {BASELINE_COMMIT}: {archive.stderr.decode()}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(directory, filter="data")


def _choose_batch_size(config: Config) -> int:
    """Return the size of the even batches in which a sweep trains `SWEEP_SEED_COUNT` seeds on one worker."""
    from vastlib.training import cost

    batch_count = math.ceil(SWEEP_SEED_COUNT / cost.choose_max_batch_size(config, cost.estimate_cost(config)))
    return SWEEP_SEED_COUNT // batch_count


@contextmanager
def start_timers() -> Iterator[Callable[..., dict[str, float]]]:
    """Start three processes, and yield a function `(settings, seconds, trained_path=None)` that times them in turns.

    It returns the median milliseconds per epoch and seed: `baseline_ms` of the baseline commit, `ms` of a single run
    in the caller's kind of process, and `sweep_ms` of a batch of seeds in a sweep worker's. `gain` and
    `sweep_gain` are the median ratios of the first to the other two.
    """
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        _extract_baseline(directory)

        def start_process(*arguments: str, **variables: str) -> Any:
            command = [sys.executable, "-P", epoch_timer.__file__, *arguments]
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            return stack.enter_context(subprocess.Popen(command, env=os.environ | variables, text=True, **pipes))

        processes = {"baseline_ms": start_process(PYTHONPATH=directory), "ms": start_process()}
        processes["sweep_ms"] = start_process("worker")
        yield partial(_time_in_turns, processes)


def _time_in_turns(
    processes: dict[str, Any], settings: dict[str, Any], seconds: float, trained_path: str | None = None
) -> dict[str, float]:
    seed_counts = {"sweep_ms": _choose_batch_size(Config(**settings))}
    samples: dict[str, list[float]] = {name: [] for name in processes}
    for name, process in processes.items():
        request = {"settings": settings, "trained_path": trained_path, "seed_count": seed_counts.get(name, 1)}
        print(json.dumps(request), file=process.stdin, flush=True)
    for _ in range(1 + ROUND_COUNT):
        for name, process in processes.items():
            print(seconds / ROUND_COUNT, file=process.stdin, flush=True)
            samples[name].append(1e3 * float(process.stdout.readline()))
    for process in processes.values():
        print(file=process.stdin, flush=True)
    times = {name: np.array(values[1:]) for name, values in samples.items()}  # the first round warms up
    # A machine's speed drifts, so each ratio is taken within a round.
    gains = {"gain": times["baseline_ms"] / times["ms"], "sweep_gain": times["baseline_ms"] / times["sweep_ms"]}
    return {name: float(np.median(values)) for name, values in (times | gains).items()}
