"""Configures when glibc's allocator returns freed memory to the operating system."""

import ctypes
import platform

# The parameters of `mallopt`, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3

_MMAP_THRESHOLD_BYTES = 32 << 20  # the maximum that glibc accepts
_TRIM_THRESHOLD_BYTES = 512 << 20


def retain_freed_memory() -> None:
    """Keep freed memory in the process.

    By default glibc unmaps each large block, and the resulting page faults take up to half of a training step.
    """
    if _is_glibc():
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)


def release_freed_memory() -> None:
    """Return all freed memory to the operating system."""
    if _is_glibc():
        ctypes.CDLL(None).malloc_trim(0)


def _is_glibc() -> bool:
    library, _ = platform.libc_ver()
    return library == "glibc"
