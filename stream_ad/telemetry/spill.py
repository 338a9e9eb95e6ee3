"""Chunks parked on disk, so that a file of any size can be read in another order than it was written."""

import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from stream_ad.records import Frame, Layout
from stream_ad.telemetry.recording import Chunk

_IN_MEMORY_BYTES = 32 << 20


class Parked(NamedTuple):
    source: str
    layout: Layout
    path: Path
    records: int
    offset: int
    size: int
    independent: bool


def _packed(array: np.ndarray | None) -> tuple[str, bytes | list[object]] | None:
    if array is None:
        return None
    return array.dtype.str, array.tolist() if array.dtype == object else array.tobytes()


def _unpacked(packed: tuple[str, bytes | list[object]] | None) -> Any:
    if packed is None:
        return None
    dtype, data = packed
    return np.frombuffer(bytearray(data), dtype) if isinstance(data, bytes) else np.array(data, dtype)


class Spill:
    def __enter__(self) -> Self:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def park(self, chunk: Chunk) -> Parked:
        frame = chunk.frame
        arrays = (
            frame.times,
            frame.values,
            frame.text,
            frame.stat,
            chunk.rows,
            chunk.anomalous,
            chunk.labels,
        )
        offset = self._file.seek(0, os.SEEK_END)
        size = self._file.write(msgspec.msgpack.encode([*map(_packed, arrays)]))
        return Parked(frame.source, frame.layout, chunk.path, len(chunk), offset, size, frame.independent)

    def fetch(self, parked: Parked) -> Chunk:
        self._file.seek(parked.offset)
        times, values, text, stat, *of_file = map(
            _unpacked, msgspec.msgpack.decode(self._file.read(parked.size))
        )
        values = values.reshape(parked.records, -1)
        frame = Frame(parked.source, parked.layout, times, values, text, stat, parked.independent)
        return Chunk(frame, parked.path, *of_file)
