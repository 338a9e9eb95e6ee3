"""One PMU's recent samples, in the quantities that a diagnosis needs."""

from dataclasses import dataclass, field, replace

import numpy as np

from stream_ad.findings import Position
from stream_ad.records import Floats

_LEAST_KNOWN = 0.7  # of a signal's samples


@dataclass(frozen=True)
class LineSamples:
    """The flow that leaves the PMU on one line. What is not measured is NaN."""

    name: str
    to: str
    active: Floats
    reactive: Floats
    current: Floats

    def scaled(self, factor: float) -> "LineSamples":
        return replace(self, active=self.active * factor, reactive=self.reactive * factor)


@dataclass(frozen=True)
class PmuSamples:
    """Every array has one value for each of `times`, and NaN where it is not known."""

    pmu: str
    times: Floats  # the middle of each sample
    step_s: float
    voltage: Floats
    angle: Floats  # of the voltage, in radians against the nominal frequency, and not wrapped
    hz: Floats
    lines: list[LineSamples] = field(default_factory=list)
    in_mw: bool = False
    position: Position | None = None
    averaged: bool = True  # a sample is the mean of several records

    def until(self, time: float) -> "PmuSamples":
        end = int(np.searchsorted(self.times, time))
        lines = [
            LineSamples(it.name, it.to, it.active[:end], it.reactive[:end], it.current[:end])
            for it in self.lines
        ]
        arrays = self.times[:end], self.voltage[:end], self.angle[:end], self.hz[:end]
        return replace(self, times=arrays[0], voltage=arrays[1], angle=arrays[2], hz=arrays[3], lines=lines)


def known(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def mean(values: Floats) -> float:
    """Of those that are known, or NaN."""
    values = values[np.isfinite(values)]
    return float(values.mean()) if len(values) else np.nan


def filled(signals: Floats) -> Floats:
    """(signals, samples) with straight lines over the holes. A signal that is largely unknown becomes 0."""
    signals = signals.copy()
    for row in np.flatnonzero(~np.isfinite(signals).all(axis=1)):
        there = np.flatnonzero(np.isfinite(signals[row]))
        enough = len(there) >= _LEAST_KNOWN * signals.shape[1]
        signals[row] = np.interp(np.arange(signals.shape[1]), there, signals[row, there]) if enough else 0
    return signals
