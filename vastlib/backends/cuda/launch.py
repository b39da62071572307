"""Run one Python function over a grid of indices: as a CUDA kernel on a GPU, and as a compiled loop on the CPU."""

import warnings
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
from numba import njit

from vastlib.compilation import compile_kernel, hash_sources

MAX_BLOCK_SIZE = 128
MIN_BLOCK_COUNT = 2048  # about 16 per multiprocessor of an H100

# The two templates read these as globals, which `_instantiate_template` replaces.
body: Any = None
cuda: Any = None


class Kernel:
    """Decorator for a function `(seed, episode, index, *arguments)` that numba can compile and that allocates nothing.

    Calls for different indices may run concurrently, so none may write what another one reads or writes.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        self._dispatchers: dict[str, Any] = {}

    def launch_grid(self, shape: tuple[int, int, int], *arguments: torch.Tensor | float) -> None:
        """Call the function for each (seed, episode, index) below `shape`, on the device of the first argument.

        On a GPU this only enqueues a kernel on torch's current stream, so `torch.cuda.graph` can capture it. The first
        launch with new argument types compiles, and must come before the capture.

        Args:
            shape: The number of seeds, of episodes, and of indices per episode.
            arguments: Numbers and tensors, of which the first is a tensor. Tensors may be strided views, and arrive as
                arrays that share their memory.
        """
        assert isinstance(arguments[0], torch.Tensor)
        device = arguments[0].device
        if device.type not in self._dispatchers:
            self._dispatchers[device.type] = _create_dispatcher(self._function, device.type)
        if device.type == "cuda":
            _launch_on_gpu(self._dispatchers["cuda"], device, shape, arguments)
        else:
            arrays = tuple(value.numpy() if isinstance(value, torch.Tensor) else value for value in arguments)
            self._dispatchers["cpu"](shape, arrays)


def choose_block_shape(shape: tuple[int, int, int]) -> tuple[int, int]:
    """Return how many indices and how many episodes one block of threads covers, for a grid of this `shape`.

    Episodes take different branches, which a warp runs one after another. So they share a block only once there are
    enough blocks to occupy the GPU.
    """
    seed_count, episode_count, index_count = shape
    block_indices = min(index_count, MAX_BLOCK_SIZE)
    block_episodes = min(seed_count * episode_count // MIN_BLOCK_COUNT, MAX_BLOCK_SIZE // block_indices, episode_count)
    return block_indices, max(block_episodes, 1)


def _launch_on_gpu(dispatcher: Any, device: torch.device, shape: tuple[int, int, int], arguments: tuple) -> None:
    from numba import cuda  # provided by the optional package numba-cuda

    block_indices, block_episodes = choose_block_shape(shape)
    block_counts = (-(-shape[2] // block_indices), -(-shape[1] // block_episodes), shape[0])
    with cuda.gpus[device.index], warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")  # small batches are intended
        stream = cuda.external_stream(torch.cuda.current_stream(device).cuda_stream)
        arrays = tuple(
            cuda.as_cuda_array(value, sync=False) if isinstance(value, torch.Tensor) else value for value in arguments
        )
        dispatcher[block_counts, (block_indices, block_episodes, 1), stream](shape, arrays)


def _run_loop(shape: tuple[int, int, int], arguments: tuple) -> None:
    for seed in range(shape[0]):
        for episode in range(shape[1]):
            for index in range(shape[2]):
                body(seed, episode, index, *arguments)


def _run_thread(shape: tuple[int, int, int], arguments: tuple) -> None:
    index, episode, seed = cuda.grid(3)
    if index < shape[2] and episode < shape[1]:
        body(seed, episode, index, *arguments)


def _create_dispatcher(function: Callable[..., None], device_type: str) -> Any:
    # numba-cuda compiles a CPU dispatcher that a kernel calls as a device function.
    compiled_body = njit(forceinline=True)(function)
    if device_type == "cpu":
        return compile_kernel()(_instantiate_template(_run_loop, function, body=compiled_body))
    from numba import cuda

    kernel = _instantiate_template(_run_thread, function, body=compiled_body, cuda=cuda)
    try:
        return cuda.jit(cache=True)(kernel)
    except RuntimeError:  # numba found no writable cache directory
        return cuda.jit(kernel)


def _instantiate_template(template: Any, function: Callable[..., None], **template_globals: Any) -> FunctionType:
    """Return a copy of `template` with other globals, under a name that is unique to `function` and its source.

    numba's disk cache never finds a closure over a dispatcher again, and ignores changes to other source files. It
    does tell functions apart by name.
    """
    instance = FunctionType(template.__code__, globals() | template_globals)
    source_digest = hash_sources(Path(__file__).parent) + hash_sources(Path(__file__).parents[2] / "domains")
    instance.__qualname__ = f"{template.__name__}_{function.__name__}_{source_digest}"
    return instance
