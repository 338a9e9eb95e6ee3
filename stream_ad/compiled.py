"""Loops over records and windows are compiled: one source brings too few of them a poll for NumPy to pay."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

# A NumPy structured array, or one row of it. Compiled code reads its fields as attributes.
Table = NDArray[np.void]
Row = Any


def compiled(function: Function) -> Function:
    return cast(Function, numba.njit(cache=True, error_model="numpy")(function))
