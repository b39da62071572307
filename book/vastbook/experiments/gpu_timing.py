"""Test and time batches of seeds on a GPU."""

import gc
import math
import subprocess
import sys
import time
from pathlib import Path

import vastlib
from vastbook.experiments.epoch_timer import create_training, time_training
from vastbook.experiments.timing import Row
from vastlib.config import Config

MAX_TIMED_SEEDS = 256
_TEST_DIRECTORIES = [f"tests/{name}" for name in ("backends", "method", "training", "sweeps")]


def check_gpu() -> bool:
    """Return whether there is a GPU to time. If so, run its tests first, and raise an error if one fails."""
    import torch

    from vastlib.training.engines import uses_device_engine

    if not torch.cuda.is_available():
        print("Skipped: torch finds no GPU here.")
        return False
    if not uses_device_engine(Config("squeeze", device="cuda")):
        raise RuntimeError('Seed batches on a GPU need numba-cuda: pip install ".[cuda]"')
    command = [sys.executable, "-m", "pytest", "--quiet", "-k", "cuda or gpu or graph_replay", *_TEST_DIRECTORIES]
    if subprocess.run(command, cwd=Path(vastlib.__file__).parents[1]).returncode:
        raise RuntimeError("The tests of the GPU failed, so it is not timed.")
    return True


def time_seeds(settings: Row, seconds: float, seed_count: int) -> Row:
    """Time one of the even batches in which `seed_count` seeds fit on the GPU.

    Returns:
        `ms` per epoch and seed, the `batch_size`, `setup_s` for creating and capturing all batches, and the `gpu`.
    """
    import torch

    from vastlib.training import cost

    gc.collect()
    torch.cuda.empty_cache()
    config = Config(**settings, device="cuda")
    batch_count = math.ceil(seed_count / cost.choose_max_batch_size(config, cost.estimate_cost(config)))
    batch_size, start_time = seed_count // batch_count, time.perf_counter()
    training = create_training(settings | {"device": "cuda"}, seed_count=batch_size)
    epoch_seconds = time_training(training, seconds)
    setup_seconds = time.perf_counter() - start_time - training.completed_epochs * epoch_seconds
    timings = {"ms": 1e3 * epoch_seconds / batch_size, "setup_s": batch_count * setup_seconds}
    return timings | {"batch_size": batch_size, "gpu": torch.cuda.get_device_name()}
