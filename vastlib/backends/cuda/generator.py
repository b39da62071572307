"""Random numbers for a batch of seeds, from a counter-based generator that CUDA graphs can replay."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vastlib.backends.cuda.launch import Kernel
from vastlib.compilation import compile_kernel

_SIGNIFICAND_BITS = {"float64": 53, "float32": 24}
_MAX_INTEGER_COUNT = 2**32


class SeedBatchGenerator:
    """One independent random stream per seed, by SplitMix64 (Steele, Lea and Flood, 2014).

    A number depends only on its seed, the epoch, the number of draws since `start_epoch`, and its flat position in
    that seed's part of the draw. It is the same in any batch of seeds, and on any device.

    Args:
        seeds: The seeds, each a non-negative integer.
        device: The torch device of the results.
    """

    def __init__(self, seeds: Sequence[int], device: str) -> None:
        keys = np.array([np.random.SeedSequence(seed).generate_state(1, np.uint64)[0] for seed in seeds])
        self._keys = torch.from_numpy(keys.view(np.int64)).to(device)
        self.start_epoch(torch.zeros((), dtype=torch.int64, device=device))

    def start_epoch(self, epoch: Tensor) -> None:
        """Restart the count of draws, and draw for `epoch` from now on.

        Args:
            epoch: A 0-d int64 tensor on the device. The kernels read it when they run, so a replayed CUDA graph draws
                new numbers after the tensor has been changed in place.
        """
        self._epoch = epoch.view(1)
        self._draw_count = 0

    def random(self, size: Sequence[int], dtype: str = "float64") -> Tensor:
        """Return uniform numbers in [0, 1) of shape `size`, whose first axis is the seeds, as float64 or float32."""
        if dtype not in _SIGNIFICAND_BITS:
            raise ValueError(f"dtype must be 'float64' or 'float32'; got {dtype!r}.")
        return self._draw_numbers(size, getattr(torch, dtype), _SIGNIFICAND_BITS[dtype], 1)

    def integers(self, high: int, size: Sequence[int]) -> Tensor:
        """Return uniform int64 numbers in [0, high) of shape `size`, whose first axis is the seeds."""
        if not 1 <= high <= _MAX_INTEGER_COUNT:
            raise ValueError(f"high must be from 1 to {_MAX_INTEGER_COUNT}; got {high}.")
        return self._draw_numbers(size, torch.int64, _SIGNIFICAND_BITS["float64"], high)

    def permutation(self, count: int) -> Tensor:
        """Return a random order of `range(count)` for each seed, of shape (seeds, count)."""
        return self.random((len(self._keys), count)).argsort(-1)

    def _draw_numbers(self, size: Sequence[int], dtype: torch.dtype, bit_count: int, high: int) -> Tensor:
        seed_count, count_per_seed = len(self._keys), math.prod(size[1:])
        if size[0] != seed_count:
            raise ValueError(f"size[0] must be the number of seeds, {seed_count}; got size={tuple(size)}.")
        out = torch.empty((seed_count, count_per_seed), dtype=dtype, device=self._keys.device)
        if count_per_seed:
            arguments = (self._keys, self._epoch, self._draw_count, bit_count, high / 2**bit_count, out)
            _write_uniforms.launch_grid((seed_count, 1, count_per_seed), *arguments)
        self._draw_count += 1
        return out.view(*size)


@compile_kernel(forceinline=True)
def compute_splitmix64(state: int, index: int) -> np.uint64:
    """Return output number `index`, from 0, of the SplitMix64 generator that starts from `state`."""
    bits = np.uint64(state) + np.uint64(index + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@Kernel
def _write_uniforms(
    seed: int,
    _: int,
    position: int,
    keys: np.ndarray,
    epoch: np.ndarray,
    draw_index: int,
    bit_count: int,
    scale: float,
    out: np.ndarray,
) -> None:
    bits = compute_splitmix64(compute_splitmix64(compute_splitmix64(keys[seed], epoch[0]), draw_index), position)
    out[seed, position] = (bits >> np.uint64(64 - bit_count)) * scale  # an integer `out` rounds down
