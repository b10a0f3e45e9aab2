"""Tuning of malloc and the garbage collector, and anonymous memory files. Mostly glibc only."""

import ctypes
import gc
import os
import platform
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# From <malloc.h> and <sys/mman.h>.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_MFD_CLOEXEC = 1


def configure_malloc() -> None:
    """Limit the number of malloc arenas. Call this only in a process that this package controls.

    Each thread's arena retains the memory that it frees, and gRPC starts many threads.
    """
    if libc := _load_glibc():
        libc.mallopt(_M_ARENA_MAX, 2)
        # Reuse the buffers of one read for the next, which avoids page faults.
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)


def reduce_gc_frequency() -> None:
    """Collect garbage less often, because a scan allocates millions of objects.

    Call this only in a process that this package controls.
    """
    gc.freeze()
    gc.set_threshold(20_000)


def release_free_memory() -> None:
    """Return freed memory to the operating system."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    if libc := _load_glibc():
        libc.malloc_trim(0)


def allocate_array(size: int, dtype: "np.dtype[Any]") -> "NDArray[Any]":
    """Return an uninitialized 1-D array from Arrow's pool, whose huge pages fault less often."""
    import numpy as np
    import pyarrow as pa

    return np.frombuffer(pa.allocate_buffer(size * dtype.itemsize), dtype)


def copy_array(array: "NDArray[Any]") -> "NDArray[Any]":
    """Return a copy of the 1-D `array` in memory from `allocate_array`."""
    copy = allocate_array(array.size, array.dtype)
    copy[:] = array
    return copy


def supports_memfd() -> bool:
    """Return whether `create_memfd` is available, which requires glibc."""
    return _load_glibc() is not None


def create_memfd(name: str) -> int:
    """Create an anonymous file in memory, and return its descriptor."""
    # conda's Python has no `os.memfd_create`.
    libc = _load_glibc()
    assert libc is not None
    if (descriptor := libc.memfd_create(name.encode(), _MFD_CLOEXEC)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(descriptor)


@cache
def _load_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None, use_errno=True) if platform.libc_ver()[0] == "glibc" else None
