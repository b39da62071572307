"""Replay a function's GPU work as one CUDA graph, without its Python overhead."""

from collections.abc import Callable
from typing import Generic, TypeVar

import torch

Result = TypeVar("Result")


class GraphedFunction(Generic[Result]):
    """Runs `function` directly in the first call, which loads its kernels, and from then on as a CUDA graph.

    The function must read its inputs from tensors that stay in place, and must not synchronize with the host. From the
    second call on, each call returns the same tensors and overwrites them.
    """

    def __init__(self, function: Callable[[], Result]) -> None:
        self.function, self.stream, self.is_warm = function, torch.cuda.Stream(), False
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> Result:
        if not self.is_warm:
            torch.cuda.synchronize()
            with torch.cuda.stream(self.stream):  # the stream of the capture, so that cuBLAS prepares its workspace
                result, self.is_warm = self.function(), True
            torch.cuda.synchronize()
            return result
        if self.graph is None:
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.result = self.function()
        self.graph.replay()
        return self.result
