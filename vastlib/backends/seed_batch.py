"""Train several seeds at once, as a leading axis of every weight and every tensor."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

Module = TypeVar("Module", bound=nn.Module)


def stack_modules(modules: Sequence[Module]) -> Module:
    """Give the first of `modules` the parameters and buffers of all, stacked on a new leading axis, and return it."""
    for submodules in zip(*(module.modules() for module in modules)):
        first = submodules[0]
        for name, _ in [*first.named_parameters(recurse=False), *first.named_buffers(recurse=False)]:
            stacked = torch.stack([getattr(submodule, name).detach() for submodule in submodules])
            setattr(first, name, nn.Parameter(stacked) if isinstance(getattr(first, name), nn.Parameter) else stacked)
    return modules[0]


class GeneratorStack:
    """Draws each seed's part of an array, along the leading axis, from that seed's own numpy generator."""

    def __init__(self, generators: Sequence[np.random.Generator]) -> None:
        self.generators = generators

    def random(self, size: Any, dtype: Any) -> np.ndarray:
        return np.array([generator.random(size[1:], dtype) for generator in self.generators])

    def integers(self, high: int, *, size: Any) -> np.ndarray:
        return np.array([generator.integers(high, size=size[1:]) for generator in self.generators])

    def permutation(self, count: int) -> np.ndarray:
        return np.array([generator.permutation(count) for generator in self.generators])
