"""Loops over records and windows are compiled: one source brings too few of them a poll for NumPy to pay.

This uses two of Numba's internals, so `pyproject.toml` pins its minor version.
"""

import zlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

# A NumPy structured array, or one row of it. Compiled code reads its fields as attributes.
Table = NDArray[np.void]
Row = Any


# Numba's cache watches a function's own file only, and these loops call into each other's. With a digest of
# them all in its name, no function is ever loaded with a stale part.
_DIGEST = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("features/*.py")))))


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba loads its whole compiler before it looks in the cache, which is a quarter of a short scan."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def compiled(function: Function, liberties: Collection[str] = ()) -> Function:
    """It cannot allocate arrays, and in return no slice costs an atomic reference count.

    It keeps the interpreter's lock, so all callers may share their scratch arrays.
    """
    function.__qualname__ += f"_{_DIGEST:08x}"
    options = {"error_model": "numpy", "forceinline": True, "fastmath": {"contract", *liberties}}
    dispatcher = numba.njit(function, no_cfunc_wrapper=True, _nrt=False, **options)
    dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def compiled_sums(function: Function) -> Function:
    """May add up in any order, and so many terms at a time."""
    return compiled(function, ["reassoc"])
