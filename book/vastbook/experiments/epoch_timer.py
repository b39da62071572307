"""Time training epochs. As a script, it trains on request, so that several processes can take turns.

The script also runs with the library of the baseline commit, and so uses only what both versions offer.
"""

import json
import statistics
import sys
import time
from contextlib import suppress
from typing import Any

import numpy as np

from vastlib.config import Config


def create_training(settings: dict[str, Any], trained_path: str | None = None, seed_count: int = 1) -> Any:
    """Return a `Training` of `seed_count` seeds, with the policy of the run at `trained_path` if that is given."""
    import vastlib
    from vastlib.training.loop import Training

    training: Any = Training(Config(**settings), range(seed_count)) if seed_count > 1 else Training(Config(**settings))
    if trained_path:
        learner = getattr(training, "engine", training).learner
        learner.policy.load_state_dict(vastlib.load(trained_path).policy.state_dict())
    return training


def time_training(training: Any, seconds: float) -> float:
    """Train for about `seconds`, and return the seconds per epoch after three epochs of warm-up.

    They are CPU seconds on the CPU, and wall-clock seconds on a GPU.
    """
    clock = time.process_time if training.config.device == "cpu" else time.perf_counter
    times: list[float] = []

    def record_time() -> None:
        times.append(clock())
        if len(times) >= 7 and times[-1] - times[2] > seconds:
            raise StopIteration

    with suppress(StopIteration):
        training.run(record_time)
    return statistics.fmean(np.diff(times[2:]))


def serve_turns(arguments: dict[str, Any]) -> None:
    """Train `create_training(**arguments)` in turns.

    Each line of input gives a turn's seconds, and is answered with its CPU seconds per epoch and seed. An empty line
    ends the training. A turn's first epoch only refills the cache.
    """
    training, times = create_training(**arguments), []
    turn_seconds = float(input())

    def record_time() -> None:
        nonlocal turn_seconds
        times.append(time.process_time())
        if times[-1] - times[0] > turn_seconds:
            print(np.diff(times).mean() / arguments["seed_count"], flush=True)
            times.clear()
            if not (line := input()):
                raise StopIteration
            turn_seconds = float(line)

    with suppress(StopIteration):
        training.run(record_time)


if __name__ == "__main__":
    if sys.argv[1:] == ["worker"]:
        from vastlib.sweeps.allocator import tune_allocator

        tune_allocator()
    for request in sys.stdin:
        serve_turns(json.loads(request))
