"""Cuts a source's signals into windows of about half a second, and sums each one up."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from stream_ad.compiled import Row, Table, compiled
from stream_ad.features.clock import NUMBER, WINDOW_S, Run
from stream_ad.features.signals import (
    FINE,
    LONE_ANGLE,
    MISSING,
    RESCALED,
    read_record,
    signal_value,
    survey_signals,
)
from stream_ad.records import Floats, Ints

SAMPLES = 5  # a fast source's window keeps this many averages, so ten a second

# Rows of a window's summary. The samples follow them.
MEAN, ROUGHNESS, SHARE, TURN, DOUBT, FIRST_SAMPLE = range(6)
# A window's times: its first record, its last, and the newest that had been read by then.
# With them goes the highest place in the input of any record so far.
START, END, SEEN, PLACE = range(4)

_SUM = np.dtype(
    [(name, "f8") for name in ("sample", "in_sample", "total", "count", "squares", "turns", "changes")]
    + [(name, "f8") for name in ("doubt", "doubted", "last", "change", "earlier_change")]
)
_CUT = np.dtype(
    [(name, "f8") for name in ("step_s", "per_sample", "phase", "start", "end", "seen", "place", "records")]
    + [("sample", "i8")]
)


class Windows(NamedTuple):
    summaries: Floats  # (windows, FIRST_SAMPLE + samples, channels)
    times: Floats  # (windows, 4)


class Shape(Struct, frozen=True):
    """How records make samples and windows."""

    step_s: float
    per_sample: float
    samples: int

    @classmethod
    def for_rate(cls, step_s: float, window_records: int | None = None) -> "Shape":
        records = window_records or WINDOW_S / step_s
        samples = max(1, min(SAMPLES, round(records)))
        return cls(step_s, max(1.0, records / samples) if samples == SAMPLES else 1.0, samples)

    @property
    def records(self) -> int:
        return round(self.per_sample * self.samples)

    @property
    def sample_s(self) -> float:
        return self.per_sample * self.step_s

    @property
    def window_s(self) -> float:
        return self.sample_s * self.samples


@compiled
def _close_sample(sums: Row, cut: Row, summary: Floats) -> None:
    for channel in range(len(sums)):
        it = sums[channel]
        summary[FIRST_SAMPLE + cut.sample, channel] = it.sample / it.in_sample
        it.total += it.sample
        it.count += it.in_sample
        it.sample = it.in_sample = 0.0
    cut.sample += 1


@compiled
def _close_window(sums: Row, cut: Row, summary: Floats, out: Floats, times: Floats) -> None:
    samples = len(summary) - FIRST_SAMPLE
    while cut.sample < samples:
        _close_sample(sums, cut, summary)
    for channel in range(len(sums)):
        it = sums[channel]
        out[MEAN, channel] = it.total / it.count
        out[ROUGHNESS, channel] = math.sqrt(it.squares / it.changes)
        out[TURN, channel] = it.turns / it.changes
        out[SHARE, channel] = min(1.0, it.count / math.floor(cut.per_sample * samples + 1e-6))
        out[DOUBT, channel] = it.doubt if it.doubted == cut.records or it.doubt == RESCALED else FINE
        for sample in range(FIRST_SAMPLE, len(summary)):
            out[sample, channel] = summary[sample, channel]
        it.total = it.count = it.squares = it.turns = it.changes = it.doubt = it.doubted = 0.0
    times[START], times[END], times[SEEN], times[PLACE] = cut.start, cut.end, cut.seen, cut.place
    cut.sample, cut.records = 0, 0.0


@compiled
def _summarise(
    signals: Row,
    sums: Row,
    cuts: Row,
    summary: Floats,
    times: Floats,
    values: Floats,
    seen: Floats,
    close: bool,
    out: Floats,
    out_times: Floats,
    leads: Ints,
    tally: Floats,
) -> tuple[int, int, int]:
    cut, channels = cuts[0], len(signals)
    samples = len(summary) - FIRST_SAMPLE
    lead_count, pmus = survey_signals(signals, leads)
    leads, tally = leads[:lead_count], tally[:pmus]
    closed = unusable = 0
    for record in range(len(times)):
        reference = read_record(signals, values[record], leads, tally)
        for channel in range(channels):
            it, doubt = sums[channel], signals[channel].doubt
            value = signal_value(signals, signals[channel], reference, cut.step_s)
            if doubt != FINE:
                it.doubted += 1
                it.doubt = max(it.doubt, doubt)
                unusable += doubt >= MISSING
            if not math.isnan(value):
                it.sample += value
                it.in_sample += 1
            change = value - it.last
            if not math.isnan(change):
                it.squares += change * change
                it.changes += 1
                # Over the squares, this is the cosine of a sinusoid's turn from one record to the next.
                turn = it.change * (change + it.earlier_change) / 2
                it.turns += 0.0 if math.isnan(turn) else turn
            it.last, it.change, it.earlier_change = value, change, it.change
        if cut.records == 0:
            cut.start = times[record]
        cut.end, cut.seen = times[record], seen[record]
        if values[record, NUMBER] > cut.place:
            cut.place = values[record, NUMBER]
        cut.records += 1
        cut.phase += 1
        if cut.phase >= cut.per_sample - 1e-6:
            cut.phase -= cut.per_sample
            _close_sample(sums, cut, summary)
            if cut.sample == samples:
                _close_window(sums, cut, summary, out[closed], out_times[closed])
                closed += 1
    if close and cut.records:
        _close_window(sums, cut, summary, out[closed], out_times[closed])
        closed += 1
    return closed, unusable, int(cut.per_sample * samples - cut.records)


@lru_cache(maxsize=64)
def _scratch(channels: int) -> tuple[Ints, Floats]:
    return np.empty(channels, np.int64), np.empty((channels, 5))


class Windower(Struct):
    shape: Shape
    signals: np.ndarray
    sums: np.ndarray
    cut: np.ndarray
    summary: np.ndarray  # of the window that is being filled
    due: int = 0  # records still needed to close it

    @classmethod
    def create(cls, shape: Shape, signals: Table) -> "Windower":
        summary = np.zeros((FIRST_SAMPLE + shape.samples, len(signals)))
        windower = cls(shape, signals, np.zeros(len(signals), _SUM), np.zeros(1, _CUT), summary)
        windower.restart(shape)
        return windower

    def push(self, run: Run, close: bool = False) -> tuple[Windows, int]:
        """The windows that `run` completes, and how many of its values were unusable."""
        most = int(len(run.times) / (self.shape.per_sample * self.shape.samples)) + 2
        summaries, times = np.empty((most, *self.summary.shape)), np.empty((most, 4))
        state, scratch = (self.signals, self.sums, self.cut, self.summary), _scratch(len(self.signals))
        closed, unusable, self.due = _summarise(*state, *run, close, summaries, times, *scratch)
        return Windows(summaries[:closed], times[:closed]), unusable

    def close(self) -> Windows:
        """End the window that is being filled, however short."""
        windows, _ = self.push(Run(np.empty(0), np.empty((0, 1)), np.empty(0)), close=True)
        self.restart(self.shape)
        return windows

    def restart(self, shape: Shape) -> None:
        """The next record does not follow the last one."""
        self.shape = shape
        self.cut["step_s"], self.cut["per_sample"], self.cut["phase"] = shape.step_s, shape.per_sample, 0.0
        self.sums["last"] = np.nan
        self.signals["previous"][self.signals["form"] == LONE_ANGLE] = np.nan
