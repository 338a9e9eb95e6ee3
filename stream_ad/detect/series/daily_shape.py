"""Slow telemetry's daily shape, and departures from it, such as a daily peak that fails to come."""

import math
from typing import NamedTuple

import numpy as np

from stream_ad.detect.leading import rank
from stream_ad.detect.series import wording
from stream_ad.detect.series.tracking import Look, Monitor, Tracked
from stream_ad.features.extractor import NEVER, Extractor
from stream_ad.features.fitting import quantile
from stream_ad.features.history import KEPT_WINDOWS, SAMPLE
from stream_ad.features.kinds import FLOW
from stream_ad.features.limits import WORSE
from stream_ad.features.summary import START
from stream_ad.records import Flags, Floats

_HOUR_S, _HOURS = 3600.0, 24
_FASTEST_S = 60.0  # between windows; the history must hold an hour
_DAYS, _LEAST_DAYS = 14, 7  # that are kept, and a whole week, so that a weekend is no surprise
# In shares of the daily swing. A departure must be plain to the eye:
_REGULAR, _MOST_HOURS = 0.15, 0.8  # a channel has a daily shape if most hours lie this close to it
_DEPARTURE = 0.25  # beyond all that the kept days showed
_LEAST_HOURS = 2  # in a row, to open and to close


class _Usual(NamedTuple):
    """Each channel at one hour of the day."""

    level: Floats
    low: Floats  # of all the kept days, at that hour or one beside it
    high: Floats
    swing: Floats  # over the day; NaN if it has no daily shape

    def departures(self, levels: Floats) -> Floats:
        """Over the least that alerts."""
        beyond = np.maximum(0, np.maximum(levels - self.high, self.low - levels))
        return np.nan_to_num(beyond / (_DEPARTURE * self.swing))


class Departure(Tracked, kw_only=True):
    calm_hours: int = 0


class DailyShape(Monitor):
    open: list[Departure] = []
    aside: list[Departure] = []
    next_look: int = 0
    taken: int = 0  # windows
    hour: int = 0  # since the epoch; the first that is not in `means`
    unfinished: np.ndarray | None = None  # (2, channels): that hour's totals and counts so far
    means: np.ndarray | None = None  # (hours of the kept days, channels), as a ring
    shape: np.ndarray | None = None  # (hours of a day, channels); NaN for a channel that has none
    odd_hours: int = 0

    @property
    def due(self) -> int:
        return self.next_look

    def inspect(self, look: Look) -> None:
        extractor, history = look.extractor, look.extractor.history
        if not _FASTEST_S <= round(extractor.shape.window_s) <= _HOUR_S:
            self.next_look = NEVER
            return
        unseen = history.last(min(extractor.window - self.taken, KEPT_WINDOWS))
        self.taken = extractor.window
        for time, levels in zip(history.meta[unseen, START], history.levels[unseen, SAMPLE], strict=True):
            if math.isfinite(time):
                self._take(look, int(time // _HOUR_S), levels)
        hours = _HOURS / 4 if self.shape is None and not self.open else 1
        self.next_look = self.taken + min(
            KEPT_WINDOWS, math.ceil(hours * _HOUR_S / extractor.shape.window_s - 1e-6)
        )

    def _take(self, look: Look, hour: int, levels: Floats) -> None:
        if self.means is None or self.unfinished is None or not 0 <= hour - self.hour < len(self.means):
            self.means = np.full((_DAYS * _HOURS, len(levels)), np.nan, np.float32)
            self.hour, self.unfinished, self.shape = hour, np.zeros((2, len(levels))), None
        if hour > self.hour:
            with np.errstate(invalid="ignore"):
                self._judge(look, self.unfinished[0] / self.unfinished[1])
            self.means[np.arange(self.hour + 1, hour) % len(self.means)] = np.nan
            if hour // _HOURS > self.hour // _HOURS:
                self._learn(look.extractor)
            self.hour, self.unfinished[:] = hour, 0
        self.unfinished += [np.nan_to_num(levels), np.isfinite(levels)]

    def _learn(self, extractor: Extractor) -> None:
        assert self.means is not None
        days, baselines = self.means.reshape(_DAYS, _HOURS, -1), extractor.baselines
        shape = quantile(days, 0.5)
        swing = np.fmax.reduce(shape) - np.fmin.reduce(shape)
        scatter = quantile(np.abs(days - shape).reshape(self.means.shape), _MOST_HOURS)
        has_shape = (scatter < _REGULAR * swing) & (np.isfinite(days).any(axis=1).sum(axis=0) >= _LEAST_DAYS)
        has_shape &= (baselines["relative"] > 0) & (extractor.unknown | (baselines["group"] == FLOW))
        self.shape = np.where(has_shape, shape, np.nan) if has_shape.any() else None

    def _usual(self, hour: int) -> _Usual:
        assert self.means is not None and self.shape is not None
        # Today proves nothing, so these hours are those of the days before.
        hours = np.arange(hour - 1, hour + 2) - _HOURS * np.arange(1, _DAYS)[:, None]
        around = self.means[hours.ravel() % len(self.means)]
        swing = np.fmax.reduce(self.shape) - np.fmin.reduce(self.shape)
        return _Usual(self.shape[hour % _HOURS], np.fmin.reduce(around), np.fmax.reduce(around), swing)

    def expected_changes(self, extractor: Extractor) -> Flags:
        """Which channels are making, in the newest window, a change that they make at this hour every day."""
        if self.shape is None:
            return np.zeros(len(extractor.channels), bool)
        history = extractor.history
        usual = self._usual(int(history.newest[START] // _HOUR_S))
        changing: Flags = usual.high - usual.low > _DEPARTURE * usual.swing
        return changing & (usual.departures(history.levels[history.end - 1, SAMPLE]) < 1)

    def _judge(self, look: Look, means: Floats) -> None:
        assert self.means is not None
        sizes, usual = np.zeros(len(means)), means
        if self.shape is not None:
            expected = self._usual(self.hour)
            sizes, usual = expected.departures(means) / look.context.settings.strictness, expected.level
        departed = sizes >= 1
        self.means[self.hour % len(self.means)] = np.where(departed, np.nan, means)
        self.odd_hours = self.odd_hours + 1 if departed.any() else 0
        for departure in [*self.open, *self.accepted()]:
            own = np.isin(np.arange(len(means)), departure.channels) & departed
            departed &= ~own
            self._follow(look, departure, np.where(own, sizes, 0), usual, means)
        if departed.any() and self.odd_hours >= _LEAST_HOURS:
            self._begin(look, np.where(departed, sizes, 0), usual, means)

    def _begin(self, look: Look, sizes: Floats, usual: Floats, means: Floats) -> None:
        extractor, channels = look.extractor, rank(sizes)
        start = (self.hour + 1 - _LEAST_HOURS) * _HOUR_S
        episode = look.new_episode(
            "unexplained",
            start,
            f"daily {channels[0]}",
            cause="daily shape",
            condition=True,
            severity=0.0,
            location=look.location(channels),
        )
        age = round((_LEAST_HOURS + 1) * _HOUR_S / extractor.shape.window_s)
        self.open.append(
            Departure(episode=episode, channels=np.flatnonzero(sizes).tolist(), onset=extractor.window - age)
        )
        self._follow(look, self.open[-1], sizes, usual, means)

    def _follow(self, look: Look, departure: Departure, sizes: Floats, usual: Floats, means: Floats) -> None:
        assert self.means is not None
        departure.calm_hours = 0 if sizes.any() else departure.calm_hours + 1
        if departure.aside_for:  # what was accepted is learnt
            self.means[self.hour % len(self.means), departure.channels] = means[departure.channels]
        if departure.calm_hours >= _LEAST_HOURS:
            self.drop_aside(departure) if departure.aside_for else self.close(departure, look)
        if departure.aside_for or not sizes.any():
            return
        departure.revise(end=(self.hour + 1) * _HOUR_S)
        worse, ranked = sizes.max() >= WORSE * departure.episode.severity, rank(sizes)
        if worse:
            measured = wording.measured(look.extractor, ranked[0], usual[ranked[0]], means[ranked[0]])
            level, expected = wording.pair(measured.extreme, measured.before or 0.0, measured.unit)
            summary = f"{look.source}: {measured.channel} is {level}, and usually {expected} at this hour."
            departure.revise(
                channels=look.names(ranked), measured=measured, severity=float(sizes.max()), summary=summary
            )
        if worse or look.extractor.window >= departure.due:
            departure.trace(look, ranked)
            departure.send(look)
