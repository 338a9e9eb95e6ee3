"""Arrow IPC streams and files, each a table of records."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from stream_ad.errors import UserError
from stream_ad.records import Floats, Frame, Ints
from stream_ad.telemetry.formats.by_record import Reject, Value, unusable
from stream_ad.telemetry.formats.records import Records, checked_source, key_text
from stream_ad.telemetry.formats.shapes import Shape, Wanted
from stream_ad.telemetry.joining.measurements import SIGNAL_WORDS, is_long, plain
from stream_ad.telemetry.message_settings import MessageSettings
from stream_ad.telemetry.messages import MAX_CHANNELS
from stream_ad.telemetry.tables.cells import (
    categories,
    column_kind,
    flags,
    floats,
    integers,
    is_text,
    numbers,
    texts,
)
from stream_ad.telemetry.tables.table import flattened
from stream_ad.telemetry.times import epoch_seconds, message_time

MAX_UNPACKED_BYTES = 64 << 20
# An LZ4, a Zstandard or a skippable frame. Arrow writes the unpacked size in the eight bytes before it.
_COMPRESSED = re.compile(rb"\x04\x22\x4d\x18|\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def _claimed_bytes(value: bytes) -> int:
    """A size that no memory could hold is a number that happens to stand there, or else fails at once."""
    words = np.frombuffer(value, "<u4", len(value) // 4)
    if not ((words == 0x184D2204) | (words == 0xFD2FB528) | (words >> 4 == 0x184D2A5)).any():
        return 0
    sizes = (
        int.from_bytes(value[it.start() - 8 : it.start()], "little") for it in _COMPRESSED.finditer(value)
    )
    return sum(size for size in sizes if size < 1 << 40)


def _table(value: bytes) -> pa.Table:
    too_large = f"the table is larger than the limit of {MAX_UNPACKED_BYTES >> 20} MiB when it is unpacked"
    if _claimed_bytes(value) > MAX_UNPACKED_BYTES:
        raise ValueError(too_large)
    try:
        table = (pa.ipc.open_file if value.startswith(b"ARROW1") else pa.ipc.open_stream)(value).read_all()
        if 8 * table.num_rows * table.num_columns <= MAX_UNPACKED_BYTES:
            table.validate(full=True)
            return table
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"not Arrow IPC: {error}") from None
    raise ValueError(too_large)


def _times(column: pa.Array) -> Floats:
    if pa.types.is_timestamp(column.type):
        return np.where(flags(column.is_null()), np.nan, integers(column) / _PER_SECOND[column.type.unit])
    if is_text(column):
        return epoch_seconds(np.array([*map(message_time, column.to_pylist())]))
    return epoch_seconds(floats(column))


def _example(name: str, column: pa.Array) -> Any:
    """A value that stands for the column, so that columns are sorted as a record's fields are."""
    if not is_text(column) or (
        column_kind(column[:100]) == "number" and not SIGNAL_WORDS.fullmatch(plain(name))
    ):
        return 0.0
    return column[0].as_py() if column[0].as_py() == "none" else "text"


class ArrowTables:
    def __init__(self, settings: MessageSettings) -> None:
        self._settings = replace(settings, channels_field="", records_field="")
        self._records = Records(self._settings)

    def _shape(self, batch: pa.RecordBatch) -> Shape:
        if batch.num_columns > MAX_CHANNELS + 3:
            raise ValueError(f"the table has {batch.num_columns} columns and the limit is {MAX_CHANNELS}")
        example = {
            name: _example(name, it) for name, it in zip(batch.schema.names, batch.columns, strict=True)
        }
        example[self._settings.source_field] = "source"
        if self._settings.time_field in example:
            example[self._settings.time_field] = 0.0
        self._records = Records(self._settings) if self._records.is_full else self._records
        shape: Shape = self._records.read(None, example).shape
        return shape

    def _frames(
        self, table: pa.Table, keys: Sequence[bytes | None], messages: Ints, wanted: Wanted | None
    ) -> list[Frame]:
        """`messages` gives each row's place among `keys`."""
        batch = flattened(table.combine_chunks().to_batches()[0])
        shape, field = self._shape(batch), self._settings.source_field
        head, (channels, text_channels) = shape.fields[:2]
        if field in batch.schema.names:
            sources, codes = categories(batch[field])
        else:
            sources, codes = [key_text(key or b"") for key in keys], messages
        distinct, merged = np.unique(np.array(sources, dtype=object), return_inverse=True)
        codes, times = merged[codes], _times(batch[head[1]])
        if not np.isfinite(times).all():
            raise ValueError(f"a row has no {head[1]!r}")
        values = np.stack([numbers(batch[name])[0] for name in channels], axis=1)
        text = (
            shape.text(np.stack([texts(batch[it]) for it in text_channels], axis=1))
            if text_channels
            else None
        )
        stat = integers(batch[head[2]]) & 0xFFFFFFFF if head[2:] else None
        whole, rows = (
            Frame("", shape.layout, times, values, text, stat, shape.independent),
            np.arange(len(times)),
        )
        if wanted:
            pairs, places = np.unique(messages * len(distinct) + codes, return_inverse=True)
            found = zip(*np.divmod(pairs, len(distinct)), strict=True)
            rows = rows[
                np.array([wanted(keys[at], distinct[it], is_long(shape.layout)) for at, it in found])[places]
            ]
        rows = rows[np.argsort(codes[rows], kind="stable")]
        frames = []
        for its in filter(len, np.split(rows, np.flatnonzero(np.diff(codes[rows])) + 1)):
            frames.append(frame := whole.take(its))
            frame.source = checked_source(distinct[codes[its[0]]], field)
        return frames

    def _together(
        self,
        tables: dict[int, pa.Table],
        keys: Sequence[bytes | None],
        wanted: Wanted | None,
        rejects: list[Reject],
    ) -> list[Frame]:
        """Messages of one schema are converted as one table. If that fails, each is by itself."""
        messages = np.repeat(np.arange(len(tables)), [*map(len, tables.values())])
        try:
            return self._frames(
                pa.concat_tables(tables.values()), [keys[at] for at in tables], messages, wanted
            )
        except (ValueError, KeyError, UserError, pa.ArrowException) as error:
            if len(tables) == 1:
                rejects.append(Reject(min(tables), str(error)))
                return []
        return [it for at in tables for it in self._together({at: tables[at]}, keys, wanted, rejects)]

    def decode(
        self, keys: Sequence[bytes | None], values: Sequence[Value], wanted: Wanted | None
    ) -> tuple[list[Frame], list[Reject]]:
        frames, rejects = list[Frame](), list[Reject]()
        alike, cells = dict[int, pa.Table](), 0
        for at, value in enumerate(values):
            try:
                if reason := unusable(value):
                    raise ValueError(reason)
                if not len(table := _table(bytes(value or b""))):
                    raise ValueError("the message holds no record")
            except ValueError as error:
                rejects.append(Reject(at, str(error)))
                continue
            if alike and (
                8 * cells > MAX_UNPACKED_BYTES or table.schema != next(iter(alike.values())).schema
            ):
                frames += self._together(alike, keys, wanted, rejects)
                alike, cells = {}, 0
            alike[at], cells = table, cells + table.num_rows * table.num_columns
        return frames + (self._together(alike, keys, wanted, rejects) if alike else []), sorted(rejects)

    def sources(self, keys: Sequence[bytes | None], values: Sequence[Value]) -> list[set[str]]:
        return [
            {it.source for it in self.decode([key], [value], None)[0]}
            for key, value in zip(keys, values, strict=True)
        ]
