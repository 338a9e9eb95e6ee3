"""A set of fields, its *shape*, as a msgspec Struct that records are decoded straight into."""

import math
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import astuple

from stream_ad.records import Frame, Layout
from stream_ad.telemetry.joining.measurements import SIGNAL, is_naming_tag, tagged_name
from stream_ad.telemetry.messages import (
    CLOCK_FIELD,
    MAX_NAME_LENGTH,
    MAX_TEXT_LENGTH,
    NO_CLOCK,
    record_struct,
)
from stream_ad.telemetry.times import MAX_EPOCH, epoch_seconds, message_time

# Within a decoder, this parts a record's source from its series. No source's name may hold it.
SERIES_MARK = "\0"
QUOTED_NUMBER = re.compile(
    r"(?ai:\s*[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)\s*|true|false|null)\Z"
)
# Whether to take a record, given its message's key, its source, and whether it is a single measurement.
Wanted = Callable[[bytes | None, str, bool], bool]

_NAME = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
_TIME = Annotated[float, msgspec.Meta(gt=-MAX_EPOCH, lt=MAX_EPOCH)]
_STAT = Annotated[int, msgspec.Meta(ge=0, le=2**32 - 1)]
_TEXT = Annotated[str, msgspec.Meta(max_length=MAX_TEXT_LENGTH)]
_WORDS = Annotated[str, msgspec.Meta(max_length=MAX_TEXT_LENGTH, pattern=rf"^(?!{QUOTED_NUMBER.pattern})")]
_NUMBER = float | bool | None


class Fields(NamedTuple):
    """A record's fields by what they hold."""

    head: tuple[str, ...]  # source, time, and the status word if there is one
    layout: Layout
    ignored: tuple[str, ...] = ()
    has_text_time: bool = False
    is_long: bool = False  # the first channel is the value, and the first text its name
    has_categories: bool = False  # digits in quotes are text


def _read_time(record: Any) -> None:
    record.f1 = message_time(record.f1)


class Shape:
    """Its Struct holds source, time, status word, numbers, texts and ignored fields, in that order."""

    def __init__(self, fields: Fields) -> None:
        head, (channels, texts), ignored = fields[:3]
        self.fields, self.is_long = fields, fields.is_long
        names = head + channels + texts + ignored
        types: list[Any] = [_NAME, str if fields.has_text_time else _TIME, _STAT][: len(head)]
        types += [_NUMBER] * len(channels)
        self._numbers = len(types)
        types += [_TEXT if fields.has_categories else _WORDS] * len(texts) + [str | _NUMBER] * len(ignored)
        self.independent = CLOCK_FIELD in ignored
        if self.independent:
            types[names.index(CLOCK_FIELD)] = Literal[NO_CLOCK]
        self.layout, self._tags = (
            fields.layout,
            [it for it in texts[1:] if self.is_long and is_naming_tag(it)],
        )
        if self.is_long:
            types[self._numbers] = _NAME | int
            self.layout = Layout(("value", *channels[1:]), (SIGNAL, *texts[1 : len(texts) - len(self._tags)]))
        typed = [(f"f{i}" if i else "source", kind) for i, kind in enumerate(types)]
        methods = {"__post_init__": _read_time} if fields.has_text_time else {}
        named = len(set(names)) == len(names) and record_struct(typed, names, **methods)
        self.is_named = bool(named)  # by the message's own fields, so that it can be decoded into
        self.record = named or record_struct(typed, [name for name, _ in typed])
        # "?" takes any object, which spares cutting the source and the texts out of each tuple.
        self.pack = struct.Struct(f"@?{self._numbers - 1}d{len(names) - self._numbers}?0d").pack
        self.texts = slice(self._numbers, self._numbers + len(texts)) if texts else None
        self.record.shape = self

    def text(self, text: np.ndarray) -> np.ndarray:
        """The text fields as the layout has them. In the long form, tags such as the phase join the name."""
        if self._tags:
            rows = text.tolist()
            tags = (dict(zip(self._tags, row[-len(self._tags) :], strict=True)) for row in rows)
            text[:, 0] = [tagged_name(str(row[0]), its) for row, its in zip(rows, tags, strict=True)]
        elif self.is_long:
            text[:, 0] = [*map(str, text[:, 0])]
        return text[:, : len(self.layout.text_channels)]

    def frames(self, runs: list["_Run"]) -> Iterator[Frame]:
        """All the runs' records become one array, so that a frame costs only its slices."""
        packed = [row for run in runs for row in run.rows]
        table = np.frombuffer(b"".join(packed)).reshape(len(packed), -1)[:, 1 : self._numbers]
        times, values = epoch_seconds(table[:, 0]), table[:, len(self.fields.head) - 1 :]
        stat = table[:, 1].astype(np.int64) if len(self.fields.head) == 3 else None
        text = (
            self.text(np.array([row for run in runs for row in run.texts], dtype=object))
            if self.texts
            else None
        )
        end = 0
        for run in runs:
            rows = slice(end, end := end + len(run.rows))
            source, _, series = run.source.partition(SERIES_MARK)
            yield Frame(
                source,
                self.layout,
                times[rows],
                values[rows],
                None if text is None else text[rows],
                None if stat is None else stat[rows],
                self.independent,
                series,
            )


class _Run(msgspec.Struct, gc=False):
    """Consecutive records of one source and shape."""

    source: str
    shape: Shape
    key: bytes | None  # of its last record
    rows: list[bytes] = []
    texts: list[tuple[str, ...]] = []


def as_frames(messages: Iterable[tuple[bytes | None, list[Any]]], wanted: Wanted | None) -> list[Frame]:
    """One frame for each run of a source's records that have the same shape."""
    runs: list[_Run] = []
    last_runs: dict[str, _Run] = {}
    for key, records in messages:
        for record in records:  # packed at once, while its floats are in the CPU's cache
            run, shape, fields = last_runs.get(record.source), record.shape, astuple(record)
            if run is None or run.shape is not shape or (wanted and run.key != key):
                if wanted and not wanted(key, record.source.partition(SERIES_MARK)[0], shape.is_long):
                    continue
                if run is None or run.shape is not shape:
                    runs.append(run := _Run(record.source, shape, key))
                    last_runs[record.source] = run
                run.key = key
            try:
                run.rows.append(shape.pack(*fields))
            except struct.error:
                run.rows.append(shape.pack(*[math.nan if it is None else it for it in fields]))
            if shape.texts:
                run.texts.append(fields[shape.texts])
    by_shape: defaultdict[Shape, list[_Run]] = defaultdict(list)
    for run in runs:
        by_shape[run.shape].append(run)
    frames = {shape: shape.frames(its_runs) for shape, its_runs in by_shape.items()}
    return [next(frames[run.shape]) for run in runs]
