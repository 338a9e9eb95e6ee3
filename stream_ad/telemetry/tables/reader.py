"""A table's rows as chunks."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from stream_ad.errors import UserError
from stream_ad.records import Flags, Floats, Frame, Ints
from stream_ad.telemetry.datasets import has_odds_names, is_anomalous, is_ics
from stream_ad.telemetry.joining.files import joined_chunks, joined_if_in_blocks
from stream_ad.telemetry.joining.joiner import PartsWatch
from stream_ad.telemetry.joining.measurements import SOURCE_TAGS, with_tags
from stream_ad.telemetry.joining.quality import quality_columns, with_quality_applied
from stream_ad.telemetry.read_settings import ReadSettings
from stream_ad.telemetry.recording import Chunk, Reading, Recording, Texts
from stream_ad.telemetry.spill import Spill
from stream_ad.telemetry.tables.cells import BadCell, categories, flags, is_text, texts
from stream_ad.telemetry.tables.clock import TableClock
from stream_ad.telemetry.tables.columns import ColumnUses
from stream_ad.telemetry.tables.series import SeriesGuard
from stream_ad.telemetry.tables.table import Table

log = logging.getLogger(__name__)

_FIRST_ROWS = 256  # a channel that is empty in these may have a block of rows to itself


def _groups(columns: list[pa.Array], rows: Ints) -> Iterator[tuple[list[str], Ints]]:
    """Each distinct row of cells, with the places among `rows` that hold it."""
    keys, found = np.zeros(len(rows), np.int64), []
    for words, codes in map(categories, columns):
        distinct, merged = np.unique(np.array(words, dtype=object), return_inverse=True)
        found.append((distinct, codes := merged[codes[rows]]))
        keys = np.unique(keys * len(distinct) + codes, return_inverse=True)[1] if found[1:] else codes
    order = np.argsort(keys, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        yield [distinct[codes[places[0]]] for distinct, codes in found], places


def _unpacked_tags(cell: str) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in re.split(r"(?<!\\),", cell) if pair)
    return {key: re.sub(r"\\(.)", r"\1", value) for key, _, value in pairs}


def _backwards(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    with Spill() as spill:
        for parked in reversed([spill.park(chunk.take(slice(None, None, -1))) for chunk in chunks]):
            yield spill.fetch(parked)


class TableReader:
    def __init__(self, table: Table, path: Path, source: str, settings: ReadSettings) -> None:
        self._table, self._path, self._source, self._rate_hz = table, path, source, settings.rate
        self._columns = columns = ColumnUses(table, settings)
        try:
            self._clock = TableClock(table, columns, settings) if columns.time else None
        except BadCell as error:
            raise self._located(error, columns.time[0], error.row) from None
        self._independent = not (self._clock or settings.rate) and has_odds_names(columns.layout)
        self._next_row = 0
        self._counts: Counter[str] = Counter()
        self._good_codes: defaultdict[str, dict[str, float]] = defaultdict(dict)
        self._guard = SeriesGuard([columns.names[at] for at in columns.suspects()])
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
        if self._clock and self._rate_hz:
            self._warn_once("rate", "it has a clock, so --rate is not used; --time-column none overrules it")
        chunks = self._chunks()
        chunks = chain([first := next(chunks)], chunks)
        steps = np.diff(first.frame.times)
        if columns.signal is not None:
            reading.format += f", long form with signals in {names[columns.signal]!r}"
        is_tagged = bool(columns.tags) or columns.packed_tags is not None
        if columns.signal is not None or is_tagged or (self._clock and PartsWatch().sees_parts(first.frame)):
            chunks = joined_chunks(chunks)
        elif (steps < 0).sum() > 1 + 10 * (steps > 0).sum():
            reading.clock += ", newest first"
            chunks = _backwards(chunks)
        elif self._clock and np.isnan(first.frame.values[:_FIRST_ROWS]).all(axis=0).any():
            chunks = joined_if_in_blocks(chunks)
        reading.ignored_columns |= dict.fromkeys(
            quality_columns(columns.layout) if self._clock else (), "quality, applied to its values"
        )
        return Recording(reading, chunks, one_source=columns.source is None and columns.packed_tags is None)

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

    def _refuse_second_header(self, batch: pa.RecordBatch, untimed: Flags, rows: Ints) -> None:
        """A header like the first is passed over before this, so this one is of other columns."""
        at = self._columns.time[-1]
        is_header = (texts(batch[at]) == self._table.names[at]) & untimed & bool(self._table.names[at])
        for row in np.flatnonzero(is_header):
            cells = [texts(batch[it][row : row + 1])[0] for it in self._columns.channels]
            if not all(
                cell in self._table.names[it] for cell, it in zip(cells, self._columns.channels, strict=True)
            ):
                raise UserError(
                    f"a table with other columns starts at data row {rows[row] + 1}; save each apart"
                )

    def _chunk(self, batch: pa.RecordBatch) -> tuple[Chunk, Ints]:
        """The batch's records, and their places in it."""
        columns = self._columns
        text = [texts(batch[at]) for at in columns.text]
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
            self._refuse_second_header(batch, untimed, rows)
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
        if self._clock:
            chunk.frame = with_quality_applied(chunk.frame, self._good_codes[source])
        return chunk

    def _series(self, chunk: Chunk, batch: pa.RecordBatch, kept: Ints) -> Iterator[Chunk]:
        """The chunk's rows by source, and by any tags."""
        columns = self._columns
        keys = [at for at in (columns.source, columns.packed_tags, *columns.tags) if at is not None]
        suspects = [categories(batch[at]) for at in columns.suspects()]
        groups: Iterable[tuple[list[str], Ints | slice]] = (
            _groups([batch[at] for at in keys], kept) if keys else [([], slice(None))]
        )
        for cells, places in groups:
            said: dict[int | None, str] = dict(zip(keys, cells, strict=True))
            tags = {columns.names[at]: said[at] for at in columns.tags} | _unpacked_tags(
                said.get(columns.packed_tags, "")
            )
            source = said.get(columns.source) or next((tags.pop(it) for it in SOURCE_TAGS if it in tags), "")
            part = self._counted(chunk.take(places), source or self._source)
            self._guard.check(
                tuple(cells), part.frame.times, [(words, codes[kept[places]]) for words, codes in suspects]
            )
            part.frame = with_tags(part.frame, tags)
            yield part

    def _chunks(self) -> Iterator[Chunk]:
        columns, sample = self._columns, self._table.sample
        numeric = [*columns.channels, *(columns.time if self._clock and self._clock.unit else ())]
        for batch in self._table.batches([at for at in numeric if self._is_plain(sample[at])]):
            chunk, kept = self._chunk(batch)
            if len(chunk):
                yield from self._series(chunk, batch, kept)
        if not self._counts:
            raise UserError("no row has a time that can be read; give --time-column, or --time-column none")

    def _is_plain(self, cells: pa.Array) -> bool:
        """Whether the format's own parser will read a column's numbers, which is quicker."""
        first = cells[:3].to_pylist() if is_text(cells) else []
        return not any(cell and cell.strip("0123456789+-eE " + self._table.decimal) for cell in first)
