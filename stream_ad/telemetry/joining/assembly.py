"""One source's measurements, put together as records."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from stream_ad.records import Floats, Frame, Ints, Layout
from stream_ad.telemetry.joining.timing import Timing, measure_timing, probe_length
from stream_ad.telemetry.messages import MAX_CHANNELS
from stream_ad.telemetry.recording import unique_names

# The columns of a table of measurements. A status word is -1 where there is none.
TIME, CODE, VALUE, STAT = range(4)

# A channel's measurements may be out of order by this much, as a source's records may by default.
GRACE_S = 1.0
# How long, in the data's time, a record waits for a channel: at first, and after late ones have taught it.
_PATIENCE_S = (2.0, 120.0)
# After this many steps with no change at all, a source that reports on change has a gap.
_MOST_HELD_STEPS = 600
_MOST_WAITING = 1 << 21  # measurements, for a clock that stands still


def _no_measurements() -> Floats:
    return np.empty((0, 4))


def _codes(table: Floats) -> Ints:
    return table[:, CODE].astype(np.int64)


def _record_numbers(times: Floats, codes: Ints, timing: Timing) -> Ints:
    """For measurements in time order. Under a coarse stamp, a channel's second value is a second record's."""
    instants = np.cumsum(np.diff(times, prepend=times[:1]) > timing.skew_s, dtype=np.int64)
    if not timing.is_coarse or not len(times):
        return np.asarray(instants, np.int64)
    keys = instants * MAX_CHANNELS + codes
    order = np.argsort(keys, kind="stable")
    repeats = np.empty(len(keys), np.int64)
    repeats[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    records = np.maximum.reduceat(repeats, np.flatnonzero(np.diff(instants, prepend=-1))) + 1
    return np.asarray((np.cumsum(records) - records)[instants] + repeats)


@dataclass
class Assembly:
    """Stored in snapshots. If nothing comes late, its records do not depend on how the input is cut."""

    source: str
    codes: dict[str, int] = field(default_factory=dict)  # by channel
    timing: Timing | None = None
    probe: Floats = field(default_factory=_no_measurements)  # all so far, until the timing is known
    waiting: Floats = field(default_factory=_no_measurements)
    newest: Floats = field(default_factory=lambda: np.empty(0))  # each channel's stamp
    held: Floats = field(default_factory=lambda: np.empty((0, 2)))  # each channel's last stamp and value
    closed: float = -math.inf  # records up to here have been given out
    patience_s: float = _PATIENCE_S[0]
    has_stat: bool = False
    dropped: int = 0  # measurements that came too late, or for a channel past the limit

    def expect(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self.codes and len(self.codes) < MAX_CHANNELS:
                self.codes[name] = len(self.codes)
        if more := len(self.codes) - len(self.newest):
            self.newest = np.append(self.newest, np.full(more, -math.inf))
            self.held = np.vstack([self.held, np.full((more, 2), np.nan)])
            if self.timing:
                self.timing.hold_s += [math.inf if any(self.timing.hold_s) else 0.0] * more

    def add(self, frames: Sequence[Frame]) -> list[Frame]:
        """Takes frames in the long form, and gives the records that are complete."""
        names = [name for it in frames if it.text is not None for name in it.text[:, 0].tolist()]
        if not self.codes.keys() >= set(names):
            self.expect(list(dict.fromkeys(names)))
        table = np.empty((len(names), 4))
        table[:, TIME] = np.concatenate([it.times for it in frames])
        table[:, CODE] = [self.codes.get(name, -1) for name in names]
        table[:, VALUE] = np.concatenate([it.values[:, 0] for it in frames])
        table[:, STAT] = np.concatenate(
            [np.full(len(it), -1) if it.stat is None else it.stat for it in frames]
        )
        if len(self.codes) == MAX_CHANNELS:
            table = table[table[:, CODE] >= 0]
            self.dropped += len(names) - len(table)
        return self.add_table(table)

    def add_table(self, table: Floats) -> list[Frame]:
        """Takes (measurements, 4) of channels that are expected."""
        self.has_stat = self.has_stat or bool((table[:, STAT] >= 0).any())
        if self.timing is None:
            self.probe, self.waiting = (np.concatenate([it, table]) for it in (self.probe, self.waiting))
            if (length := probe_length(self.probe[:, TIME], _codes(self.probe))) is None:
                return []
            times, codes = self.probe[:length, TIME], _codes(self.probe[:length])
            self.timing = measure_timing(times, codes, self.probe[:length, VALUE], len(self.codes))
            self._learn_patience(float((np.maximum.accumulate(times) - times).max()))
            table, self.probe, self.waiting = self.waiting, _no_measurements(), _no_measurements()
        return self._advance(table, self.timing)

    def flush(self) -> list[Frame]:
        """Stop waiting. A timing that is not yet known is taken from what there is, for this once."""
        if not len(self.waiting):
            return []
        timing = self.timing or measure_timing(
            self.probe[:, TIME], _codes(self.probe), self.probe[:, VALUE], len(self.codes)
        )
        return self._records(timing, math.inf)

    def _learn_patience(self, late_s: float) -> None:
        self.patience_s = min(max(self.patience_s, 2 * late_s), _PATIENCE_S[1])

    def _steady_count(self, table: Floats) -> int:
        """How many measurements come before a channel's clock first goes back."""
        times, codes = table[:, TIME], _codes(table)
        if (
            times.min() >= self.newest.max() - GRACE_S
            and (np.maximum.accumulate(times) - times).max() <= GRACE_S
        ):
            return len(table)
        order = np.argsort(codes, kind="stable")
        is_first = np.diff(codes[order], prepend=-1) > 0
        before = np.where(is_first, self.newest[codes[order]], np.roll(times[order], 1))
        return int(order[times[order] < before - GRACE_S].min(initial=len(table)))

    def _advance(self, table: Floats, timing: Timing) -> list[Frame]:
        frames, reach = [], len(table)
        while len(table):
            steady = self._steady_count(table[:reach])
            np.maximum.at(self.newest, _codes(table[:steady]), table[:steady, TIME])
            self.waiting = np.concatenate([self.waiting, table[:steady]])
            if steady < len(table[:reach]):
                frames += self._records(timing, math.inf)
                self.newest[:], self.closed = -math.inf, -math.inf
            # Looking only a little further than last time keeps many jumps from costing their square.
            table, reach = table[steady:], 2 * steady + 64
        return frames + self._records(timing, self._complete_until(timing))

    def _complete_until(self, timing: Timing) -> float:
        if len(self.waiting) > _MOST_WAITING:
            return math.inf
        front = self.newest.max(initial=-math.inf)
        patience_s = max(self.patience_s, 1.5 * timing.step_s)
        awaited = self.newest[(np.array(timing.hold_s) == 0) & (self.newest >= front - patience_s)]
        # A slow source's record need not wait for the next one.
        is_slow = len(awaited) and timing.step_s > 2 * GRACE_S and not timing.is_coarse
        return float(awaited.min(initial=front) + (timing.step_s / 2 if is_slow else -GRACE_S))

    def _grid(self, table: Floats, step_s: float, until: float) -> Floats:
        """The multiples of the step from the last record on, each within reach of a measurement."""
        after = math.floor(self.closed / step_s) + 1 if self.closed > -math.inf else -math.inf
        last = np.nanmax(self.held[:, 0], initial=-math.inf) if self.closed > -math.inf else -math.inf
        cells = np.round(np.append(table[:, TIME], [last] if last > -math.inf else []) / step_s)
        starts = np.unique(np.append(cells, max(cells.max(), after) if until == math.inf else []))
        end = min(starts[-1] + 1, np.floor(until / step_s - 0.5))
        ends = np.minimum(np.minimum(np.append(starts[1:], end), end), starts + _MOST_HELD_STEPS)
        starts = np.maximum(starts, after)
        counts = np.maximum(ends - starts, 0).astype(np.int64)
        steps = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
        return np.asarray(steps / (1 / step_s))

    def _records(self, timing: Timing, until: float) -> list[Frame]:
        """The records before `until`."""
        if not len(self.waiting):
            return []
        table, hold_s = (
            self.waiting[np.argsort(self.waiting[:, TIME], kind="stable")],
            np.array(timing.hold_s),
        )
        leads = hold_s[_codes(table)] == 0
        if (late := leads & (table[:, TIME] <= self.closed)).any():
            self._learn_patience(float(self.newest.max() - table[late, TIME].min()))
            self.dropped += int(late.sum())
            table, leads = table[~late], leads[~late]
        rows = np.empty(len(table), np.int64)
        if timing.is_grid or not leads.any():
            # Once its leading channels have stopped, a source goes on with the others.
            is_due = timing.is_grid or until - self.closed > self.patience_s + 2 * timing.step_s
            times = self._grid(table, timing.step_s, until) if is_due and len(table) else np.empty(0)
            reach_s = timing.step_s / 2
        else:
            rows[leads] = numbers = _record_numbers(table[leads, TIME], _codes(table[leads]), timing)
            times, reach_s = np.full(numbers.max() + 1, math.inf), timing.skew_s
            np.minimum.at(times, numbers, table[leads, TIME])
            times = times[times + reach_s < until]
        rows[~leads] = np.searchsorted(times + reach_s, table[~leads, TIME])
        is_used = rows < len(times)
        self.waiting = table[~is_used]
        if not len(times):
            return []
        self.closed = float(times[-1] + reach_s)
        return [self._frame(times, table[is_used], rows[is_used], hold_s)]

    def _frame(self, times: Floats, table: Floats, rows: Ints, hold_s: Floats) -> Frame:
        codes = _codes(table)
        values = np.full((len(times), len(self.codes)), np.nan)
        values[rows, codes] = table[:, VALUE]
        if len(held := np.flatnonzero(hold_s)):
            # Each cell's place among the values that are held from before, followed by the new ones.
            known = np.vstack([self.held, table[:, [TIME, VALUE]]])
            places = np.tile(np.arange(len(self.codes)), (len(times), 1))
            places[rows, codes] = len(self.held) + np.arange(len(table))
            found = known[np.maximum.accumulate(places[:, held])]
            values[:, held] = np.where(times[:, None] - found[..., 0] > hold_s[held], np.nan, found[..., 1])
            self.held[held] = found[-1]
        names, stat = list(self.codes), np.zeros(len(times), np.int64)
        if self.has_stat:
            np.bitwise_or.at(stat, rows, table[:, STAT].clip(0).astype(np.int64))
        # A feed of single measurements sends the status word as one of them.
        if has_word := "stat" in self.codes and len(names) > 1:
            stat |= np.nan_to_num(values[:, self.codes["stat"]]).clip(0, 2**32 - 1).astype(np.int64)
            values = np.delete(values, names.index("stat"), axis=1)
            names.remove("stat")
        layout = Layout(tuple(unique_names([name or "value" for name in names])))
        return Frame(self.source, layout, times, values, stat=stat if self.has_stat or has_word else None)
