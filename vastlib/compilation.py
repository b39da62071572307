"""Compile functions with numba."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit


@cache
def hash_sources(directory: Path) -> str:
    """Return a digest of the Python files in `directory`."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(directory.glob("*.py")))).hexdigest()[:12]


def compile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return `numba.njit(**options)` as a decorator that caches on disk where a cache directory is writable."""

    def decorate(function: Callable[..., Any]) -> Any:
        # Numba's cache would not notice a change to a kernel that this one calls in a neighboring file. It does tell
        # functions apart by name.
        function.__qualname__ += f"_{hash_sources(Path(function.__code__.co_filename).parent)}"
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # numba found no writable cache directory
            return njit(**options)(function)

    return decorate
