"""The memory of one configuration's epochs, and lower bounds on their time."""

import statistics
import sys
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from vastbook.experiments.epoch_timer import create_training, time_training

Row = dict[str, Any]


def time_calibration_loop() -> float:
    """Return the seconds for 100,000 small torch calls, as in `data/timings.csv`."""
    import torch

    a, b = torch.ones(8), torch.ones(8)
    return 10 * statistics.median(timeit.repeat(lambda: torch.add(a, b), number=10_000, repeat=7))


def time_fastest_call(function: Callable[[], object], repeat_count: int = 10) -> float:
    """Return the seconds of the fastest of `repeat_count` calls of `function`."""
    return min(timeit.repeat(function, number=1, repeat=repeat_count))


def _get_peak_bytes() -> int:
    if sys.platform == "linux":  # there, ru_maxrss starts from the parent process's peak
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure_epochs(settings: Row, seconds: float) -> Row:
    """Return the time, the memory and the size of an epoch. Call it in a new process, whose peak memory it reads."""
    create_training(settings | {"n": min(settings["n"], 8), "eta": 1, "epochs": 1}).run()  # loads the compiled code
    initial_bytes, training = psutil.Process().memory_info().rss, create_training(settings)
    ms = 1e3 * time_training(training, seconds)
    peak_bytes = _get_peak_bytes()
    memory = {"peak_mb": peak_bytes / 1e6, "added_mb": (peak_bytes - initial_bytes) / 1e6}
    return {"ms": ms, **memory, **measure_size(settings)}


def measure_size(settings: Row, trained_path: str | None = None) -> Row:
    """Return an epoch's steps and living agent-steps, and the time of its dense products at this core's peak rate."""
    import torch

    from vastlib.training.process import use_training_settings

    engine, flop_counts = create_training(settings, trained_path).engine, []
    apply_layers = engine.learner.kernels.apply_layers

    def apply_and_count(inputs: Any, layers: Sequence[Any]) -> torch.Tensor:
        outputs = apply_layers(inputs, layers)
        dense_layers = layers if isinstance(inputs, torch.Tensor) else layers[1:]
        forward_flops = 2 * outputs[..., 0].numel() * sum(layer.weight.numel() for layer in dense_layers)
        flop_counts.append(forward_flops * (3 if outputs.requires_grad else 1))
        return outputs

    engine.learner.kernels.apply_layers = apply_and_count
    with use_training_settings():
        engine.collect_rollouts(0)
        engine.update_networks()
        square = np.ones((768, 768), np.float32)
        seconds_per_flop = time_fastest_call(partial(np.matmul, square, square)) / (2 * len(square) ** 3)
    alive = engine.batch.alive
    return {"steps": len(alive), "agent_steps": alive.sum(), "products_ms": 1e3 * sum(flop_counts) * seconds_per_flop}
