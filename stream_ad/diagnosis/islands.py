"""Which PMUs have parted from which."""

import math
from collections.abc import Sequence

import numpy as np

from stream_ad.findings import EventReading

_PARTED_CYCLES = 0.5  # PMUs that slip further apart than this cannot be on one grid
_PARTED_HZ, _PARTED_S = 0.02, 2  # a clock's jump may add half a cycle too, but within one second
_SAME_GRID_HZ = 0.02  # before the onset; PMUs differ by less, even in a swing
_ODD_SHARE = 0.1  # of the PMUs may be late or cut short, without narrowing the seconds that are compared


def find_islands(readings: Sequence[EventReading]) -> list[list[EventReading]]:
    """The groups that ran together before and have slipped apart since, the largest first. Empty if none."""
    seen = [it for it in readings if it.before_hz is not None and len(it.course_hz) >= _PARTED_S]
    if len(seen) < 2:
        return []
    before_hz = np.array([it.before_hz for it in seen], float)
    firsts = np.array([math.ceil(it.onset) for it in seen])
    ends = firsts + [len(it.course_hz) for it in seen]
    first = int(np.quantile(firsts, 1 - _ODD_SHARE, method="higher"))
    end = int(np.quantile(ends, _ODD_SHARE, method="lower"))
    together = abs(before_hz - np.median(before_hz)) <= _SAME_GRID_HZ
    whole = np.flatnonzero(together & (firsts <= first) & (ends >= end))
    if end - first < _PARTED_S or len(whole) < 2:
        return []
    skips = zip(whole.tolist(), (first - firsts[whole]).tolist(), strict=True)
    courses = (
        np.array([seen[at].course_hz[skip : skip + end - first] for at, skip in skips])
        - before_hz[whole, None]
    )
    # An island's frequency may swing back through the others', so take the moment of the widest slip.
    slips = courses.cumsum(axis=1)
    widest = slips[:, np.argmax(np.ptp(slips, axis=0))]
    order = np.argsort(widest)
    lasting = (np.diff(courses[order], axis=0) > _PARTED_HZ).sum(axis=1) >= _PARTED_S
    cuts = 1 + np.flatnonzero((np.diff(widest[order]) > _PARTED_CYCLES) & lasting)
    groups = np.split(whole[order], cuts) if len(cuts) else []
    return sorted(([seen[at] for at in group] for group in groups), key=len, reverse=True)
