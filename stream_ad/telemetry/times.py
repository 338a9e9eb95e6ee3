"""Times as messages and files write them, in Unix seconds."""

import re
from datetime import UTC, datetime
from typing import Any

import numpy as np

from stream_ad.records import Floats

MAX_EPOCH = 1e20
TICKS_AT_EPOCH = 621_355_968_000_000_000
# .NET ticks from 1997 to 2060. As nanoseconds they would lie in 1990, before any synchrophasor.
TICKS_RANGE = (6.3e17, 6.5e17)
# Unix time has no leap second, so that second's stamps are fitted, in order, into the millisecond before it.
LEAP_SECOND_S = 0.001
_ORIGINS, _PER_SECOND = np.array([[0, 0, 0, 0, TICKS_AT_EPOCH, 0], [1, 1e3, 1e6, 1e9, 1e7, 1e9]])
_LEAP_SECOND = re.compile(r"(?<=\d\d:\d\d:)60")


def epoch_seconds(stamps: Floats) -> Floats:
    """Epoch seconds stay below 1e11 until the year 5138, and each finer unit is a thousand times larger."""
    sizes = np.searchsorted([1e11, 1e14, 1e17, *TICKS_RANGE], np.abs(stamps), side="right")
    if not sizes.any():
        return stamps.copy()
    return np.asarray((stamps - _ORIGINS[sizes]) / _PER_SECOND[sizes])


def in_leap_second(fractions: Any) -> Any:
    """The fraction of second 59 that stands for a fraction of second 60."""
    return 1 - LEAP_SECOND_S * (1 - fractions)


def _iso_seconds(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        if not _LEAP_SECOND.search(text):
            raise
        whole, fraction = divmod(_iso_seconds(_LEAP_SECOND.sub("59", text, count=1)), 1)
        return float(whole + in_leap_second(fraction))
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def message_time(value: Any) -> float:
    """ISO 8601 text in seconds, or an epoch in its own unit."""
    try:
        if isinstance(value, str) and not value.replace(".", "", 1).isdigit():
            return _iso_seconds(value)
        if not isinstance(value, bool) and abs(float(value)) < MAX_EPOCH:
            return float(value)
    except (ValueError, TypeError, OverflowError):
        pass
    raise ValueError(f"the time is neither an epoch nor ISO 8601 text: {value!r:.40}")
