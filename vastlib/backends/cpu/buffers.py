"""Reuse the memory of large temporary arrays.

The C allocator returns large blocks to the system, so that each epoch would fault their pages in again.
"""

import math
import weakref

import numpy as np
import torch

MIN_POOLED_SIZE = 2**14  # float32 values


class BufferPool:
    """Allocates uninitialized float32 arrays, and takes their memory back once no view of them is left."""

    def __init__(self) -> None:
        self.free_buffers: list[memoryview] = []

    def allocate_array(self, *shape: int) -> np.ndarray:
        size = math.prod(shape)
        if size < MIN_POOLED_SIZE:
            return np.empty(shape, np.float32)
        # The most recently freed buffer is the likeliest to be in the cache.
        for index in reversed(range(len(self.free_buffers))):
            if size <= len(self.free_buffers[index]) <= 2 * size:
                buffer = self.free_buffers.pop(index)
                break
        else:
            self.free_buffers[:] = [x for x in self.free_buffers if not size / 2 <= len(x) < size]  # drop outgrown ones
            buffer = torch.empty(size + size // 2).numpy().data  # torch aligns to a cache line, and numpy does not
        array = np.frombuffer(buffer, np.float32, size)  # the base of all its views
        weakref.finalize(array, self.free_buffers.append, buffer).atexit = False
        return array.reshape(shape)
