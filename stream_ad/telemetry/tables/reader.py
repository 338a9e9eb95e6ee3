"""A table's rows as chunks."""

import logging
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from stream_ad.errors import UserError
from stream_ad.records import Flags, Floats, Frame, Ints
from stream_ad.telemetry.datasets import has_odds_names, is_anomalous, is_ics
from stream_ad.telemetry.read_settings import ReadSettings
from stream_ad.telemetry.recording import Chunk, Reading, Recording, Texts
from stream_ad.telemetry.spill import Spill
from stream_ad.telemetry.tables.cells import BadCell, categories, flags, is_text, texts
from stream_ad.telemetry.tables.clock import Clock
from stream_ad.telemetry.tables.columns import Columns
from stream_ad.telemetry.tables.long_form import widen
from stream_ad.telemetry.tables.table import Table

log = logging.getLogger(__name__)


def _groups(column: pa.Array, rows: Ints) -> Iterator[tuple[str, Ints]]:
    """Each distinct cell, with the places among `rows` that hold it."""
    words, codes = categories(column)
    distinct, merged = np.unique(np.array(words, dtype=object), return_inverse=True)
    codes = merged[codes[rows]]
    order = np.argsort(codes, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        yield distinct[codes[places[0]]], places


def _backwards(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    with Spill() as spill:
        for parked in reversed([spill.park(chunk.take(slice(None, None, -1))) for chunk in chunks]):
            yield spill.fetch(parked)


class TableReader:
    def __init__(self, table: Table, path: Path, source: str, settings: ReadSettings) -> None:
        self._table, self._path, self._source, self._rate_hz = table, path, source, settings.rate
        self._columns = columns = Columns(table, settings)
        try:
            self._clock = Clock(table, columns, settings) if columns.time else None
        except BadCell as error:
            raise self._located(error, columns.time[0], error.row) from None
        self._independent = not (self._clock or settings.rate) and has_odds_names(columns.layout)
        self._next_row = 0
        self._counts: Counter[str] = Counter()
        self._warned: set[str] = set()
        # The ICS files number their scenarios, where a table of 0 and 1 means normal and attack.
        self._numbers_scenarios = is_ics(columns.layout) and any(
            label.isdigit() and int(label) > 1
            for batch in (table.batches(()) if columns.marks else ())
            for label in categories(batch[columns.marks[0]])[0]
        )

    def recording(self) -> Recording:
        columns, names = self._columns, self._columns.names
        clock = f"{self._rate_hz:g} rows a second" if self._rate_hz else "none, so a row's number is its time"
        fraction = [] if columns.fraction is None else [columns.fraction]
        timed = [names[at] for at in (*columns.time, *columns.time_parts, *fraction)]
        units = zip(columns.layout.channels, (self._table.units[at] for at in columns.channels), strict=True)
        reading = Reading(
            format=self._table.format,
            time_column=" + ".join(timed) or None,
            clock=self._clock.description if self._clock else clock,
            source_column=None if columns.source is None else names[columns.source],
            stat_column=None if columns.stat is None else names[columns.stat],
            label_columns=[names[at] for at in columns.labels],
            ignored_columns=columns.ignored,
            units={name: unit for name, unit in units if unit},
        )
        if suspect := columns.unnamed_source():
            raise UserError(
                f"its times repeat for each value of {suspect!r}, as if it held several sources; "
                f"give --source-column {suspect!r}, or --ignore-column {suspect!r} if it is one"
            )
        if self._clock and self._rate_hz:
            self._warn_once("rate", "it has a clock, so --rate is not used; --time-column none overrules it")
        chunks = self._chunks()
        chunks = chain([first := next(chunks)], chunks)
        steps = np.diff(first.frame.times)
        if columns.signal is not None:
            reading.format += f", long form with signals in {names[columns.signal]!r}"
            chunks = widen(chunks)
        elif (steps < 0).sum() > 1 + 10 * (steps > 0).sum():
            reading.clock += ", newest first"
            chunks = _backwards(chunks)
        return Recording(reading, chunks, one_source=columns.source is None)

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning("%s: %s", self._path, message)

    def _located(self, error: BadCell, at: int, row: int) -> UserError:
        cure = "give --time-column" if at in self._columns.time else "give --ignore-column"
        return UserError(
            f"data row {row + 1}, column {self._columns.names[at]!r}: {error}; mend it or {cure}"
        )

    def _numbers(self, batch: pa.RecordBatch, at: int) -> Floats:
        name = self._columns.names[at]
        try:
            values, stray = self._table.numbers(batch[at], at)
        except BadCell as error:
            raise self._located(error, at, self._next_row + error.row) from None
        if stray:
            self._warn_once(
                name, f"column {name!r} holds words such as {stray[:40]!r}, taken as missing values"
            )
        return values

    def _values(self, batch: pa.RecordBatch) -> Floats:
        measured = batch.select(self._columns.channels)
        if set(measured.schema.types) == {pa.float64()}:
            values = measured.to_tensor(null_to_nan=True).to_numpy()
        else:
            values = np.stack([self._numbers(batch, at) for at in self._columns.channels], axis=1)
        # JSON has no infinity, and a file must give what its replay gives.
        infinite = np.isinf(values)
        return np.where(infinite, np.nan, values) if infinite.any() else values

    def _times(self, batch: pa.RecordBatch) -> Floats:
        try:
            return self._clock.times(batch) if self._clock else np.zeros(len(batch))
        except BadCell as error:
            raise self._located(error, self._columns.time[-1], self._next_row + error.row) from None

    def _labels(self, batch: pa.RecordBatch) -> tuple[Flags | None, Texts | None]:
        if not self._columns.marks:
            return None, None
        anomalous = np.zeros(len(batch), bool)
        for words, codes in (categories(batch[at]) for at in self._columns.marks):
            anomalous |= np.array([is_anomalous(word, self._numbers_scenarios) for word in words])[codes]
        return anomalous, texts(batch[self._columns.marks[0]])

    def _chunk(self, batch: pa.RecordBatch) -> tuple[Chunk, Ints]:
        """The batch's records, and their places in it."""
        columns = self._columns
        # The long form's signal rides along as a text channel.
        text = [texts(batch[at]) for at in (columns.text if columns.signal is None else [columns.signal])]
        stat = (
            None
            if columns.stat is None
            else np.nan_to_num(self._numbers(batch, columns.stat), posinf=0, neginf=0)
        )
        frame = Frame(
            self._source,
            columns.layout,
            self._times(batch),
            self._values(batch),
            np.stack(text, axis=1) if text else None,
            None if stat is None else stat.astype(np.int64) & 0xFFFF,
            self._independent,
        )
        is_blank = np.full(len(batch), all(column.null_count for column in batch.columns))
        for column in batch.columns if is_blank.any() else ():
            is_blank &= flags(column.is_null())
        rows = self._next_row + np.cumsum(~is_blank) - 1
        self._next_row = int(rows[-1]) + 1
        if (untimed := ~np.isfinite(frame.times) & ~is_blank).any():
            self._warn_once(
                "", f"left out rows that have no time, the first being data row {rows[untimed][0] + 1}"
            )
        kept = np.flatnonzero(~is_blank & ~untimed)
        chunk = Chunk(frame, self._path, rows, *self._labels(batch))
        return chunk if len(kept) == len(batch) else chunk.take(kept), kept

    def _counted(self, chunk: Chunk, source: str) -> Chunk:
        chunk.frame.source = source
        if not self._clock:
            chunk.frame.times = (self._counts[source] + np.arange(len(chunk))) / (self._rate_hz or 1.0)
        self._counts[source] += len(chunk)
        return chunk

    def _chunks(self) -> Iterator[Chunk]:
        columns, sample = self._columns, self._table.sample
        numeric = [*columns.channels, *(columns.time if self._clock and self._clock.unit else ())]
        for batch in self._table.batches([at for at in numeric if self._is_plain(sample[at])]):
            chunk, kept = self._chunk(batch)
            if len(chunk) and columns.source is None:
                yield self._counted(chunk, self._source)
            elif len(chunk):
                for source, places in _groups(batch[columns.source], kept):
                    yield self._counted(chunk.take(places), source or self._source)
        if not self._counts:
            raise UserError("no row has a time that can be read; give --time-column, or --time-column none")

    def _is_plain(self, cells: pa.Array) -> bool:
        """Whether the format's own parser will read a column's numbers, which is quicker."""
        first = cells[:3].to_pylist() if is_text(cells) else []
        return not any(cell and cell.strip("0123456789+-eE " + self._table.decimal) for cell in first)
