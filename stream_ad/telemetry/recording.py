"""What every kind of file is opened as."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stream_ad.frames import joined
from stream_ad.records import Flags, Frame, Ints

Texts = NDArray[np.object_]

# Keys of a telemetry message that are not channels.
_RESERVED = ("source", "time", "stat")


@dataclass(slots=True)
class Chunk:
    """A frame, and what its file knows of its records."""

    frame: Frame
    path: Path
    rows: Ints  # data-row numbers in the file, from 0
    anomalous: Flags | None = None  # from the label columns
    labels: Texts | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: slice | Ints | Flags) -> "Chunk":
        return Chunk(
            self.frame.take(rows),
            self.path,
            self.rows[rows],
            None if self.anomalous is None else self.anomalous[rows],
            None if self.labels is None else self.labels[rows],
        )


@dataclass
class Reading:
    """How a file was understood."""

    format: str
    time_column: str | None = None
    clock: str = ""
    source_column: str | None = None
    stat_column: str | None = None
    label_columns: list[str] = field(default_factory=list)
    ignored_columns: dict[str, str] = field(default_factory=dict)  # with the reason
    units: dict[str, str] = field(default_factory=dict)  # by channel, where the file states them


@dataclass
class Recording:
    reading: Reading
    chunks: Iterator[Chunk]  # each source's in file order
    one_source: bool


def join_chunks(chunks: Sequence[Chunk]) -> Chunk:
    """One chunk from consecutive ones that share a source and a layout."""
    first = chunks[0]
    if len(chunks) == 1:
        return first
    parts = zip(*((it.rows, it.anomalous, it.labels) for it in chunks), strict=True)
    columns = [None if arrays[0] is None else np.concatenate(arrays) for arrays in parts]
    frame = joined([it.frame for it in chunks], first.frame.layout)
    return Chunk(frame, first.path, *columns)  # type: ignore[arg-type]


def unique_names(names: Sequence[str], reserved: Sequence[str] = _RESERVED) -> list[str]:
    """Number the repeats of a name from 2, as in `freq`, `freq_2`."""
    taken, seen, unique = {*names, *reserved}, dict.fromkeys(reserved, 1), []
    for name in names:
        spelled = name
        if name in seen:
            while spelled in taken:
                seen[name] += 1
                spelled = f"{name}_{seen[name]}"
        seen.setdefault(name, 1)
        taken.add(spelled)
        unique.append(spelled)
    return unique
