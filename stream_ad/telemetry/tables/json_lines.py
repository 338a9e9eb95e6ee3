"""JSON Lines, or one JSON array of records, as a table."""

import json
import re
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json

from stream_ad.errors import UserError
from stream_ad.telemetry.messages import MAX_CHANNELS
from stream_ad.telemetry.opening import line_blocks, open_text
from stream_ad.telemetry.read_settings import ReadSettings
from stream_ad.telemetry.tables.table import Table, flattened

_SAMPLE_ROWS = 5000
_MAX_DOCUMENT_CHARS = 64 << 20
_MAX_DOCUMENT_VALUES = 5_000_000  # about as many as 64 MiB of records hold; each takes up to 200 bytes
_MAX_CELLS = 32 << 20
_KEY = re.compile(r'[{,]\s*"((?:[^"\\]|\\.)*+)"\s*:')


def _cells(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str | None]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{key}.")
        elif not isinstance(value, list):
            yield prefix + key, None if value is None else str(value)


def _as_text(records: list[Any]) -> pa.RecordBatch:
    """Records whose fields change type, which Arrow refuses, as columns of text."""
    rows = [dict(_cells(record)) for record in records]
    names = dict.fromkeys(name for row in rows for name in row)
    _refuse_sparse(len(rows), len(names))
    return pa.RecordBatch.from_pydict(
        {name: pa.array([row.get(name) for row in rows], pa.string()) for name in names}
    )


def _decoded(block: str, first_line: int) -> Iterator[Any]:
    for number, line in enumerate(block.split("\n"), first_line):
        if line.strip() and not line.lstrip().startswith(("```", "//", "#")):
            try:
                record = json.loads(line)  # takes the NaN that Python writes
            except ValueError as error:
                raise UserError(
                    f"line {number} is not JSON ({error.args[0].split(':')[0]}); write one record a line"
                ) from None
            if not isinstance(record, dict):
                raise UserError(f"line {number} is not a JSON object; write one record a line")
            yield record


def _refuse_sparse(rows: int, keys: int) -> None:
    """A table has a cell for each key in each row, however few of them a record fills."""
    if keys > MAX_CHANNELS:
        raise UserError(f"its records have more than {MAX_CHANNELS:,} different keys; split it")
    if rows * keys > _MAX_CELLS:
        raise UserError("its records have too few keys in common; split it, or write the long form")


def _read(data: bytes, schema: pa.Schema, other_keys: str) -> pa.Table:
    return pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=other_keys),
    )


def _parsed(block: str, first_line: int) -> pa.RecordBatch:
    data, line = block.encode(), block.lstrip().partition("\n")[0]
    try:
        first = json.loads(line)
        # Left to itself, Arrow takes stamps for UTC and drops their zone.
        strings = pa.schema((key, pa.string()) for key, value in first.items() if isinstance(value, str))
        like_first = _read(line.encode(), strings, "infer").schema
        _refuse_sparse(data.count(b"\n"), len(like_first))
        try:
            table = _read(data, like_first, "error")
        except pa.ArrowInvalid:
            _refuse_sparse(data.count(b"\n"), len(set(_KEY.findall(block))))
            table = _read(data, strings, "infer")
        order = [*first, *(name for name in table.column_names if name not in first)]
        return flattened(table.select(order).combine_chunks().to_batches()[0])
    except (ValueError, AttributeError, IndexError):
        return _as_text(list(_decoded(block, first_line)))


def _document(text: str) -> pa.RecordBatch:
    if sum(map(text.count, ",[{")) > _MAX_DOCUMENT_VALUES:
        raise UserError(f"a JSON array may hold {_MAX_DOCUMENT_VALUES:,} values; write one record a line")
    try:
        records = json.loads(text)
    except ValueError as error:
        raise UserError(
            f"it is not JSON ({error}); write one record a line, or an array of under 64 MiB"
        ) from None
    if not all(isinstance(record, dict) for record in records):
        raise UserError("its array holds something other than records; write one JSON object for each")
    return _as_text(records)


def open_json(path: Path, settings: ReadSettings, is_array: bool) -> Table:
    def lines() -> Iterator[pa.RecordBatch]:
        with open_text(path, settings.encoding) as text:
            line = 1
            for block in line_blocks(text):
                yield _parsed(block, line)
                line += block.count("\n")

    @cache
    def document() -> list[pa.RecordBatch]:
        with open_text(path, settings.encoding) as text:
            return [_document(text.read(_MAX_DOCUMENT_CHARS))]

    parsed = document if is_array else lines

    # A key may first come late in the file, so all of it is looked at before any of it is used.
    samples: dict[str, pa.Array] = {}
    for batch in parsed():
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if name not in samples or not len(samples[name]):
                samples[name] = pa.concat_arrays([column.drop_null()[:_SAMPLE_ROWS]])
        _refuse_sparse(len(batch), len(samples))
    if any(name.startswith("payload.") for name in samples) and all(
        re.match(r"schema(\.|$)|payload\.", it) for it in samples
    ):
        samples = {
            name: it for name, it in samples.items() if name.startswith("payload.")
        }  # Connect's envelope
    if not samples:
        raise UserError("it has no records; check the export")
    names, rows = list(samples), max(map(len, samples.values()))
    padded = [pa.concat_arrays([it, pa.nulls(rows - len(it), it.type)]) for it in samples.values()]

    def batches(_: Collection[int]) -> Iterator[pa.RecordBatch]:
        for batch in filter(len, parsed()):
            found = dict(zip(batch.schema.names, batch.columns, strict=True))
            absent = pa.nulls(len(batch), pa.string())
            yield pa.RecordBatch.from_arrays([found.get(name, absent) for name in names], names)

    is_envelope = all(name.startswith("payload.") for name in names)
    shown = [name.removeprefix("payload." * is_envelope) for name in names]
    sample = pa.RecordBatch.from_arrays(padded, names)
    return Table("JSON" if is_array else "JSON Lines", shown, [""] * len(names), sample, batches)
