"""Which channels an episode names, and their curves as it carries them."""

import math

import numpy as np

from stream_ad.compiled import compiled
from stream_ad.records import Floats

MOST_CHANNELS = 12
TRACED_CHANNELS = 3
_NAMED_SHARE = 0.3  # of the leading channel's weight; below it a channel is a bystander
_DIGITS = 7  # that single precision holds


def rank(weights: Floats) -> list[int]:
    """The channels that matter, most responsible first."""
    order = np.argsort(-weights, kind="stable")[:MOST_CHANNELS]
    ranked: list[int] = order[weights[order] >= _NAMED_SHARE * weights[order[0]]].tolist()
    return ranked


@compiled
def _round(curves: Floats) -> bool:
    """Returns whether all values are finite."""
    whole = True
    for curve in curves:
        largest = 1e-30
        for value in curve:
            whole &= math.isfinite(value)
            largest = max(largest, abs(value)) if math.isfinite(value) else largest
        digits = _DIGITS - 1 - math.floor(math.log10(largest))
        unit = 10.0 ** float(abs(digits))
        for index, value in enumerate(curve):
            curve[index] = np.rint(value * unit) / unit if digits >= 0 else np.rint(value / unit) * unit
    return whole


def printable(curves: np.ndarray) -> list[list[float | None]]:
    """Each row rounded so that it prints short, with None for what is missing."""
    rounded = curves.astype(np.float64, order="C")
    return (rounded if _round(rounded) else np.where(np.isfinite(rounded), rounded, None)).tolist()  # type: ignore[no-any-return,call-overload]
