"""Stamps that name no zone, and the hour that comes twice when summer time ends."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from stream_ad.errors import UserError
from stream_ad.records import Flags, Floats

# Gives each row's series, or nothing if there is one. It is called only near a change of the clocks.
Series = Callable[[], Iterable[Hashable]]

_ZONE_STEP_S = 900  # every zone changes its clocks on a quarter of an hour
_HOUR_S = 3600
# Clocks go back on a weekend's night: in autumn, north or south of the equator.
_MONTHS_OF_CHANGE = (3, 4, 9, 10, 11)


@dataclass
class _Passes:
    """One series' way through the repeated hour, which it passes twice in either direction."""

    last: float = np.nan
    direction: int = 0
    is_second: bool = False

    def follow(self, seconds: Floats, is_twice: Flags) -> Flags:
        """Which rows are the second pass, in the order of the file."""
        steps = np.diff(seconds, prepend=self.last)
        self.direction = self.direction or int(np.sign(np.nansum(np.sign(steps))))
        was_twice = np.append(True, is_twice[:-1])
        # Hourly stamps do not turn: the same one comes again.
        is_hourly = np.nanmedian(np.abs(np.append(steps, _HOUR_S))) >= _HOUR_S
        turns = is_twice & was_twice & (steps * (self.direction or 1) <= (0 if is_hourly else -_ZONE_STEP_S))
        rows = np.arange(1, len(seconds) + 1)
        turned, left = (np.maximum.accumulate(np.where(it, rows, 0)) for it in (turns, ~is_twice))
        is_second = is_twice & ((turned > left) | (self.is_second & (left == 0)))
        self.last, self.is_second = seconds[-1], bool(is_second[-1])
        return np.asarray(is_second)


def _could_be_twice(moment: datetime) -> bool:
    is_night = (moment.weekday() == 6 and moment.hour < 4) or (moment.weekday() == 5 and moment.hour == 23)
    return is_night and moment.month in _MONTHS_OF_CHANGE


class LocalTime:
    def __init__(self, zone: str | None) -> None:
        self._zone = ZoneInfo(zone) if zone else None
        self._passes: defaultdict[Hashable, _Passes] = defaultdict(_Passes)

    def offsets(self, seconds: Floats, series: Series) -> Floats:
        """Seconds east of UTC, for a file's rows in their order."""
        first, last = seconds.min() // _ZONE_STEP_S, seconds.max() // _ZONE_STEP_S
        if last - first < len(seconds):
            quarters, places = np.arange(first, last + 1), (seconds // _ZONE_STEP_S - first).astype(np.int64)
        else:
            quarters, places = np.unique(seconds // _ZONE_STEP_S, return_inverse=True)
        start = datetime(1970, 1, 1, tzinfo=self._zone or UTC)
        moments = [start + timedelta(seconds=it * _ZONE_STEP_S) for it in quarters]
        is_suspect = np.array([*map(_could_be_twice, moments)])
        if not (self._zone or is_suspect.any()):
            return np.zeros(len(seconds))
        earlier, later = (
            np.array([(it.replace(fold=fold).utcoffset() or timedelta()).total_seconds() for it in moments])[
                places
            ]
            for fold in (0, 1)
        )
        is_twice = earlier > later if self._zone else is_suspect[places]
        if not is_twice.any():
            return np.asarray(earlier)
        rows_by_series: defaultdict[Hashable, list[int]] = defaultdict(list)
        for row, key in enumerate(series()):
            rows_by_series[key].append(row)
        is_later = np.zeros(len(seconds), bool)
        for key, rows in rows_by_series.items() or [((), slice(None))]:
            passes = self._passes[key]
            if not self._zone:
                _refuse_repeated_hour(passes, seconds[rows], is_twice[rows])
            else:
                is_second = passes.follow(seconds[rows], is_twice[rows])
                is_later[rows] = is_twice[rows] & (is_second != (passes.direction < 0))
        return np.asarray(np.where(is_later, later, earlier))


def _refuse_repeated_hour(passes: _Passes, seconds: Floats, is_twice: Flags) -> None:
    """With no zone given: a series whose clock goes back by an hour, less its usual step, on such a night."""
    steps = np.diff(seconds, prepend=passes.last)
    passes.last, usual = seconds[-1], np.nanmedian(np.append(steps, 0))
    turns = (
        is_twice
        & (np.abs(np.abs(steps - usual) - _HOUR_S) <= 1 + abs(usual) / 2)
        & (steps * (usual or 1) < 0)
    )
    if turns.any():
        day = datetime.fromtimestamp(seconds[turns.argmax()], UTC).date()
        raise UserError(
            f"an hour of {day} comes twice, as when summer time ends; "
            "give the stamps' zone, such as --timezone Europe/Rome, or --timezone UTC if it is no such thing"
        )
