"""A table's time columns as seconds."""

import re
from collections.abc import Hashable
from contextlib import suppress
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_ad.errors import UserError
from stream_ad.records import Floats
from stream_ad.telemetry.read_settings import DateOrder, ReadSettings, TimeUnit
from stream_ad.telemetry.tables.cells import BadCell, column_kind, flags, integers, is_text, texts
from stream_ad.telemetry.tables.columns import ColumnUses
from stream_ad.telemetry.tables.local_time import LocalTime, Series
from stream_ad.telemetry.tables.stamps import DAY_S, Stamps, date_order, dates_in, parse_stamps
from stream_ad.telemetry.tables.table import Table
from stream_ad.telemetry.times import TICKS_AT_EPOCH, TICKS_RANGE

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9, "min": 1 / 60, "h": 1 / 3600}
_UNIT_NAMES: dict[TimeUnit, str] = {
    "ms": "ms|msecs?|millis(ec(onds?)?)?",
    "us": "[uµ]s|usecs?|micros(ec(onds?)?)?",
    "ns": "ns|nsecs?|nanos(ec(onds?)?)?",
    "min": "min|minutes",
    "h": "h|hours",
    "s": "s|secs?|seconds",
}
_EPOCH_SIZES: dict[TimeUnit, float] = {"ns": 1e17, "us": 1e14, "ms": 1e11}
_EXCEL_DAYS_AT_EPOCH = 25569
_COMPACT_DATE = r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{6}(\.\d+)?)?$"
_ROUNDED_EPOCH = r"^\d[.,]?\d{0,5}E\+(09|1\d)$"


def named_unit(name: str) -> TimeUnit | None:
    last_word = "".join(re.findall(r"[A-Z]?[a-zµ]+|[A-Z]+", name)[-1:]).lower()
    return next((unit for unit, names in _UNIT_NAMES.items() if re.fullmatch(names, last_word)), None)


def _guessed_unit(values: Floats, name: str) -> TimeUnit:
    level = np.median(values)
    steps = np.diff(np.unique(values))
    if TICKS_RANGE[0] < level < TICKS_RANGE[1]:  # .NET, as openPDC writes it
        return "ticks"
    named = named_unit(name)
    epoch = next((unit for unit, least in _EPOCH_SIZES.items() if level >= least), None)
    if epoch and _EPOCH_SIZES[epoch] > _EPOCH_SIZES.get(named or "s", 0):
        return epoch
    # Seconds of the day have this size too, but never such small steps.
    is_days = "date" in name.lower() or (len(steps) > 0 and np.median(steps) < 8e-4)
    return named or ("excel" if 30_000 < level < 70_000 and is_days else "s")


def _from_nanoseconds(column: pa.Array, is_utc: bool, period_s: int = 0) -> Stamps:
    seconds, nanoseconds = np.divmod(integers(column), 10**9)
    whole = np.where(flags(column.is_null()), np.nan, seconds)
    return Stamps(whole, nanoseconds / 1e9, np.full(len(column), 0 if is_utc else np.nan), period_s)


class TableClock:
    """Reads the batches of one table in order: midnight and the end of summer time need the past."""

    def __init__(self, table: Table, found: ColumnUses, settings: ReadSettings) -> None:
        columns, fraction = found.time, found.fraction
        self._table, self._columns, self._fraction, self._parts = table, columns, fraction, found.time_parts
        self._last, self._carried_s = np.nan, 0.0
        self._local = LocalTime(settings.timezone)
        self._series = [
            at for at in (found.source, found.packed_tags, found.signal, *found.tags) if at is not None
        ]
        self._order: DateOrder = "ymd"
        self.unit: TimeUnit | None = None
        cells = self._cells(table.sample)
        is_compact = not settings.time_unit and self._is_compact(cells)
        if column_kind(cells) == "number" and not is_compact:
            if is_text(cells) and pc.match_substring_regex(cells, _ROUNDED_EPOCH).true_count == len(cells):
                raise UserError(
                    f"a spreadsheet has rounded its times to the like of {cells[0]}; "
                    "export it again, or give --time-column none and --rate"
                )
            values = self._numbers(table.sample, columns[0])
            name = f"{table.names[columns[0]]} {table.units[columns[0]]}"
            self.unit = settings.time_unit or _guessed_unit(values[np.isfinite(values)], name)
            self.description = {"excel": "spreadsheet days", "ticks": ".NET ticks"}.get(
                self.unit, f"numbers in {self.unit}"
            )
        else:
            self._order = settings.date_order or self._date_order(cells)
            example = cells.drop_null()[:1].cast(pa.string()).to_pylist()
            self.description = f"stamps like {''.join(example).strip()}"
            if re.match(r"stamps like \d\d?[-/.]\d\d?[-/.]", self.description):
                self.description += f", read as {self._order}"
            self.description += f", in {settings.timezone or 'UTC'} unless they name a zone"
        self._fraction_base = 1.0 if fraction is None else self._base_of(fraction)

    @staticmethod
    def _is_compact(cells: pa.Array) -> bool:
        present = cells.drop_null()[:20].cast(pa.string())
        return bool(pc.match_substring_regex(present, _COMPACT_DATE).true_count == len(present))

    def _cells(self, batch: pa.RecordBatch) -> pa.Array:
        if len(self._columns) == 1:
            return batch[self._columns[0]]
        first, *rest = (batch[at].cast(pa.string()) for at in self._columns)
        first = pc.replace_substring_regex(first, r"[ T]00:00:00\S*$", "")
        spaces = pc.replace_substring_regex(first, "^.*$", " ")  # a scalar would import pandas
        return pc.binary_join_element_wise(first, *rest, spaces)

    def _date_order(self, cells: pa.Array) -> DateOrder:
        dates = dates_in(cells) if is_text(cells) else []
        if not dates:
            return "ymd"
        order = date_order(dates) or date_order(
            text for batch in self._table.batches(()) for text in dates_in(self._cells(batch))
        )
        if order is None:
            raise UserError(
                f"day and month cannot be told apart in {dates[0]!r}; give --date-order dmy or mdy"
            )
        return order

    def _base_of(self, fraction: int) -> float:
        """How many of the fraction column's units make a second."""
        if (unit := named_unit(self._table.names[fraction])) and unit != "s":
            return _PER_SECOND[unit]
        top = np.nanmax(self._numbers(self._table.sample, fraction), initial=0)
        return next((base for base in (1.0, 1e3, 1e6, 2.0**24) if top < base), 1e9)

    def _numbers(self, batch: pa.RecordBatch, at: int) -> Floats:
        return self._table.numbers(batch[at], at)[0]

    def _stamps(self, cells: pa.Array) -> Stamps:
        if pa.types.is_time(cells.type) or pa.types.is_duration(cells.type):
            kind = pa.time64("ns") if pa.types.is_time(cells.type) else pa.duration("ns")
            return _from_nanoseconds(cells.cast(kind), is_utc=True, period_s=DAY_S)
        if pa.types.is_temporal(cells.type):
            zone = getattr(cells.type, "tz", None)
            return _from_nanoseconds(cells.cast(pa.timestamp("ns", zone)), is_utc=bool(zone))
        cells = cells.cast(pa.string())
        for zone in (None, "UTC"):  # ISO 8601, ten times as fast as the general way
            with suppress(pa.ArrowInvalid):
                cells.drop_null()[:1].cast(pa.timestamp("ns", zone))
                return _from_nanoseconds(cells.cast(pa.timestamp("ns", zone)), is_utc=bool(zone))
        return parse_stamps(cells, self._order)

    def _with_parts(self, stamps: Stamps, batch: pa.RecordBatch) -> Stamps:
        whole, fractions = np.divmod(
            sum(self._numbers(batch, at) * unit_s for at, unit_s in self._parts.items()), 1
        )
        return stamps._replace(seconds=stamps.seconds + whole, fractions=stamps.fractions + fractions)

    def _steps(self, seconds: Floats) -> Floats:
        steps = np.diff(seconds, prepend=self._last)
        self._last = seconds[-1]
        return steps

    def _unwrapped(self, seconds: Floats, period_s: int) -> Floats:
        steps = self._steps(seconds)
        turns = np.where(np.abs(steps) > 0.9 * period_s, -np.sign(steps), 0)
        carried = self._carried_s + period_s * np.cumsum(turns)
        self._carried_s = carried[-1]
        return np.asarray(seconds + carried)

    def _absolute(self, stamps: Stamps, series: Series) -> Floats:
        seconds, offsets = stamps.seconds.copy(), stamps.offsets_s.copy()
        known = np.isfinite(seconds)
        if stamps.period_s and known.any():
            seconds[known] = self._unwrapped(seconds[known], stamps.period_s)
        elif (local := known & np.isnan(offsets)).any():
            offsets[local] = self._local.offsets(seconds[local], lambda: compress(series(), local))
        return seconds - np.where(np.isfinite(offsets), offsets, 0) + stamps.fractions

    def _from_numbers(self, values: Floats, series: Series) -> Floats:
        if self.unit == "ticks":
            return (values - TICKS_AT_EPOCH) / 1e7
        if self.unit == "excel":  # a spreadsheet keeps milliseconds
            seconds, milliseconds = np.divmod(np.round((values - _EXCEL_DAYS_AT_EPOCH) * DAY_S * 1e3), 1e3)
            return self._absolute(Stamps(seconds, milliseconds / 1e3, np.full(len(values), np.nan)), series)
        return values / _PER_SECOND[self.unit or "s"]

    def times(self, batch: pa.RecordBatch) -> Floats:
        """NaN where the cell has no digits, as in an empty row."""
        cells = self._cells(batch)

        def series() -> list[Hashable]:
            return list(zip(*(texts(batch[at]) for at in self._series), strict=True))

        times = (
            self._from_numbers(self._numbers(batch, self._columns[0]), series)
            if self.unit
            else self._absolute(self._with_parts(self._stamps(cells), batch), series)
        )
        if not self.unit and is_text(cells):
            for row in np.flatnonzero(np.isnan(times)):
                if re.search(r"\d", text := cells[row].as_py() or ""):
                    raise BadCell(int(row), f"{text[:40]!r} is not a time like the others")
        if self._fraction is not None:
            times = np.floor(times) + self._numbers(batch, self._fraction) / self._fraction_base
        return times
