"""Loops over records and windows are compiled: one source brings too few of them a poll for NumPy to pay."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

# A NumPy structured array, or one row of it. Compiled code reads its fields as attributes.
Table = NDArray[np.void]
Row = Any


# Numba's cache watches a function's own file only, and these loops call into each other's. With a digest of
# them all in its name, no function is ever loaded with a stale part.
_DIGEST = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("features/*.py")))))


def compiled(function: Function) -> Function:
    function.__qualname__ += f"_{_DIGEST:08x}"
    return cast(Function, numba.njit(cache=True, error_model="numpy", forceinline=True)(function))
