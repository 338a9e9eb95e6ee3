"""Process-wide settings that suit a worker."""

import ctypes
import gc
import platform
import sys

from threadpoolctl import threadpool_limits

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def tune_process() -> None:
    """Call it once the libraries are loaded."""
    threadpool_limits(1)  # the matrices are small, so more threads would only spin
    sys.setswitchinterval(0.001)  # an alert passes through several threads, each of which waits this long
    gc.freeze()
    gc.set_threshold(50_000)  # a poll makes many short-lived objects, and none in cycles
    if platform.libc_ver()[0] == "glibc":  # reuse each fetch's buffers, instead of faulting in new pages
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)
