"""Tune glibc's allocator for training."""

import ctypes
import platform

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX = 1, -1, -4  # from glibc's malloc.h


def tune_allocator() -> None:
    """Make glibc keep freed memory, so that each epoch does not fault the pages of its large arrays in again.

    Call this only in a process that vastlib owns: `mallopt` disables the dynamic mmap threshold until the process
    exits. With another C library it does nothing.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MXFAST, 0)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
