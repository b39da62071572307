"""The process-wide settings that training changes and then restores."""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

# The settings and the global generators are shared by all threads, so that threads must train in turns.
_SETTINGS_LOCK = threading.RLock()


@contextmanager
def _override_attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    previous = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, previous)


@contextmanager
def _use_float32_products() -> Iterator[None]:
    """Disable TF32 and bfloat16 products. From torch 2.9 on, only the per-backend settings can always be read."""
    if torch.__version__ >= "2.9":
        cpu_settings = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
        with (
            _override_attribute(cpu_settings, "fp32_precision", "ieee"),
            _override_attribute(torch.backends.cuda.matmul, "fp32_precision", "ieee"),
        ):
            yield
        return
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(precision)


@contextmanager
def _use_deterministic_gpu() -> Iterator[None]:
    """Fix the order of a GPU's sums, and restore its generator afterwards."""
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(mode or "warn")  # a custom operation may have no deterministic kernel
    try:
        with torch.random.fork_rng(devices=[torch.cuda.current_device()]):
            yield
    finally:
        torch.set_deterministic_debug_mode(mode)


@contextmanager
def use_training_settings(device: str = "cpu") -> Iterator[None]:
    """Use one thread and float32 with gradients, whatever the caller has set, so that a seed gives one result."""
    with _SETTINGS_LOCK:
        thread_count, dtype = torch.get_num_threads(), torch.get_default_dtype()
        flushes_denormals = sys.float_info.min / 2 == 0
        python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
        torch.set_num_threads(1)
        torch.set_default_dtype(torch.float32)
        torch.set_flush_denormal(True)  # Adam's moments of unused weights decay into denormals, which are slow
        try:
            with (
                threadpool_limits(1, "blas"),
                np.errstate(all="ignore"),  # a non-finite loss is reported by name
                _use_float32_products(),
                _use_deterministic_gpu() if device == "cuda" else torch.random.fork_rng(devices=[]),
                torch.device("cpu") if torch.get_default_device().type != "cpu" else nullcontext(),
                torch.inference_mode(False),
                torch.enable_grad(),
                torch.autograd.set_multithreading_enabled(False),
            ):
                yield
        finally:
            torch.set_flush_denormal(flushes_denormals)
            torch.set_default_dtype(dtype)
            torch.set_num_threads(thread_count)
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002


def seed_global_generators(seed: int, device: str = "cpu") -> None:
    """Seed the generators of the initial weights, and those that custom code may draw from."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch.default_generator.manual_seed(seed)
    if device == "cuda":
        torch.cuda.manual_seed(seed)
