"""Telemetry messages to frames.

A record is decoded straight into a msgspec Struct made for its set of fields, its *shape*. Anything else
(a new shape, NaN, nesting, bad input) takes the general way through a dict, and ends in the same Struct.
"""

import json
import math
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from operator import attrgetter
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import astuple

from stream_ad.records import Floats, Frame, Layout
from stream_ad.telemetry.message_settings import MessageSettings
from stream_ad.telemetry.messages import (
    CLOCK_FIELD,
    LABEL_FIELDS,
    MAX_CHANNELS,
    MAX_DEPTH,
    MAX_MESSAGE_BYTES,
    MAX_NAME_LENGTH,
    MAX_TEXT_LENGTH,
    NO_CLOCK,
    record_struct,
)

_MAX_CACHED_FIELDS = 1_000_000
_MAX_CACHED_KEYS = 50_000
_SHAPE_COST_IN_FIELDS = 50
_MAX_EPOCH = 1e20
_NOT_FINITE = frozenset({"NaN", "Infinity", "-Infinity"})  # as Java and Protobuf write them
_ABSENT = object()
_PLAIN_TYPES = frozenset({float, type(None)})

_values = msgspec.json.Decoder().decode_lines
_raw_values = msgspec.json.Decoder(msgspec.Raw).decode_lines

_SOURCE = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
_TIME = Annotated[float, msgspec.Meta(gt=-_MAX_EPOCH, lt=_MAX_EPOCH)]
_STAT = Annotated[int, msgspec.Meta(ge=0, le=2**32 - 1)]
_TEXT = Annotated[str, msgspec.Meta(max_length=MAX_TEXT_LENGTH)]
_NUMBER = float | bool | None
_Value = bytes | memoryview | None


class Reject(NamedTuple):
    message: int  # its index among those given
    reason: str


def _seconds(stamps: Floats) -> Floats:
    """Epoch seconds stay below 1e11 until the year 5138, and each finer unit is a thousand times larger."""
    return stamps / 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], np.abs(stamps), side="right")


def _stamp(value: Any) -> float:
    try:
        if isinstance(value, str) and not value.replace(".", "", 1).isdigit():
            moment = datetime.fromisoformat(value)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        if not isinstance(value, bool) and abs(float(value)) < _MAX_EPOCH:
            return float(value)
    except (ValueError, TypeError, OverflowError):
        pass
    raise ValueError(f"the time is neither an epoch nor ISO 8601 text: {value!r:.40}")


def _read_time(record: Any) -> None:
    record.f1 = _stamp(record.f1)


def _take(record: Any, path: str) -> Any:
    """Remove and return the field at a dotted path. A name with dots in it comes first."""
    if not isinstance(record, dict):
        return _ABSENT
    if path in record or "." not in path:
        return record.pop(path, _ABSENT)
    head, _, rest = path.partition(".")
    return _take(record.get(head), rest)


def _flatten(nested: Any, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    if depth > MAX_DEPTH:
        raise ValueError(f"the channels are nested more than {MAX_DEPTH} deep")
    for name, value in nested.items() if isinstance(nested, dict) else enumerate(nested):
        if isinstance(value, dict | list):
            yield from _flatten(value, f"{prefix}{name}_", depth + 1)
        else:
            yield f"{prefix}{name}", value


class _Shape:
    """One set of fields. Its Struct holds source, time, status word, numbers, texts and ignored fields."""

    def __init__(
        self, head: tuple[str, ...], layout: Layout, ignored: tuple[str, ...], text_time: bool
    ) -> None:
        self.layout = layout
        self._has_stat = len(head) == 3
        self._first = len(head)
        names = head + layout.channels + layout.text_channels + ignored
        types: list[Any] = [_SOURCE, str if text_time else _TIME, _STAT][: len(head)]
        types += [_NUMBER] * len(layout.channels)
        self._numbers = len(types)
        types += [_TEXT] * len(layout.text_channels) + [str | _NUMBER] * len(ignored)
        self._independent = CLOCK_FIELD in ignored
        if self._independent:
            types[names.index(CLOCK_FIELD)] = Literal[NO_CLOCK]
        fields = [(f"f{i}" if i else "source", kind) for i, kind in enumerate(types)]
        methods = {"__post_init__": _read_time} if text_time else {}
        plain = len(set(names)) == len(names) and record_struct(fields, names, **methods)
        self.record = plain or record_struct(fields, [name for name, _ in fields])
        self.decode_lines = msgspec.json.Decoder(self.record).decode_lines if plain else None
        # "?" takes any object, which spares cutting the source and the texts out of each tuple.
        rest = len(names) - self._numbers
        self.pack = struct.Struct(f"@?{self._numbers - 1}d{rest}?0d").pack
        self.texts = (
            slice(self._numbers, self._numbers + len(layout.text_channels)) if layout.text_channels else None
        )
        self.record.shape = self

    def frames(self, runs: list["_Run"]) -> Iterator[Frame]:
        """All the runs' records become one array, so that a frame costs only its slices."""
        packed = [row for run in runs for row in run.rows]
        table = np.frombuffer(b"".join(packed)).reshape(len(packed), -1)[:, 1 : self._numbers]
        times, values = _seconds(table[:, 0]), table[:, self._first - 1 :]
        stat = table[:, 1].astype(np.int64) if self._has_stat else None
        end = 0
        for run in runs:
            rows = slice(end, end := end + len(run.rows))
            text = np.array(run.texts, dtype=object) if self.texts else None
            yield Frame(
                run.source,
                self.layout,
                times[rows],
                values[rows],
                text,
                None if stat is None else stat[rows],
                self._independent,
            )


class _Run(msgspec.Struct, gc=False):
    """Consecutive records of one source and shape."""

    source: str
    shape: _Shape
    rows: list[bytes] = []
    texts: list[tuple[str, ...]] = []


class Decoder:
    """Turns a poll's messages into frames. What it remembers between polls only saves time."""

    def __init__(self, settings: MessageSettings | None = None) -> None:
        self._settings = settings or MessageSettings()
        self._nested = bool(self._settings.channels_field or self._settings.records_field)
        self._shapes: dict[object, _Shape] = {}
        self._by_key: dict[bytes | None, Any] = {}  # the decoder that read a key's last message
        self._cached_fields = 0

    def decode(
        self, keys: Sequence[bytes | None], values: Sequence[_Value]
    ) -> tuple[list[Frame], list[Reject]]:
        """One frame for each run of a source's records that have the same fields, and the bad messages.

        The good lines of a message count even if it is rejected for another line.
        """
        runs: list[_Run] = []
        last_runs: dict[str, _Run] = {}
        rejects: list[Reject] = []
        for records in self._records(keys, values, rejects):
            for record in records:  # packed at once, while its floats are in the CPU's cache
                run, shape, fields = last_runs.get(record.source), record.shape, astuple(record)
                if run is None or run.shape is not shape:
                    runs.append(run := _Run(record.source, shape))
                    last_runs[record.source] = run
                try:
                    run.rows.append(shape.pack(*fields))
                except struct.error:
                    run.rows.append(shape.pack(*[math.nan if it is None else it for it in fields]))
                if shape.texts:
                    run.texts.append(fields[shape.texts])
        by_shape: defaultdict[_Shape, list[_Run]] = defaultdict(list)
        for run in runs:
            by_shape[run.shape].append(run)
        frames = {shape: shape.frames(its_runs) for shape, its_runs in by_shape.items()}
        return [next(frames[run.shape]) for run in runs], rejects

    def sources(self, keys: Sequence[bytes | None], values: Sequence[_Value]) -> list[set[str]]:
        """The sources of the good records in each message."""
        return [set(map(attrgetter("source"), records)) for records in self._records(keys, values, [])]

    def _records(
        self, keys: Sequence[bytes | None], values: Sequence[_Value], rejects: list[Reject]
    ) -> Iterator[list[Any]]:
        if self._cached_fields > _MAX_CACHED_FIELDS or len(self._by_key) > _MAX_CACHED_KEYS:
            self._shapes, self._by_key, self._cached_fields = {}, {}, 0
        by_key = self._by_key
        for index, (key, value) in enumerate(zip(keys, values, strict=True)):
            try:
                records = by_key[key](value) if value and len(value) <= MAX_MESSAGE_BYTES else None
            except (KeyError, ValueError):
                records = None
            if not records:
                records, reason = self._read_message(key, None if value is None else bytes(value))
                if reason:
                    rejects.append(Reject(index, reason))
            yield records

    def _read_message(self, key: bytes | None, value: bytes | None) -> tuple[list[Any], str]:
        if value is None:
            return [], "a tombstone, not a record"
        if len(value) > MAX_MESSAGE_BYTES:
            return [], f"the message has {len(value)} bytes and the limit is {MAX_MESSAGE_BYTES}"
        lines = value.removeprefix(b"\xef\xbb\xbf").rstrip().split(b"\n")
        if lines[0].strip() in (b"{", b"["):  # one indented record
            lines = [b"\n".join(lines)]
        elif len(lines) > 1:
            with suppress(ValueError, RecursionError):  # records that span lines, as the quick way allows
                lines = list(map(bytes, _raw_values(value)))
        records, faults = [], []
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    records += [self._read_record(key, each) for each in self._parse(line)]
            except ValueError as error:
                faults.append(f"line {number}: {error}" if len(lines) > 1 else str(error))
        if not faults:
            return records, "" if records else "the message holds no record"
        more = f" (bad lines: {len(faults)}; records taken: {len(records)})" if len(lines) > 1 else ""
        return records, faults[0] + more

    def _parse(self, line: bytes) -> list[Any]:
        try:
            try:
                parsed = _values(line)
            except msgspec.DecodeError:  # Python writes NaN and Infinity bare, and only it reads them
                parsed = [json.loads(line.decode())]
                msgspec.json.encode(parsed)  # refuses the half surrogates that `json` lets through
        except RecursionError:
            raise ValueError("the JSON is nested too deeply") from None
        except ValueError as error:
            raise ValueError(f"not JSON: {error}") from error
        path = self._settings.records_field
        if not path:
            return parsed
        lists = parsed if path == "." else [_take(each, path) for each in parsed]
        if not all(isinstance(records, list) for records in lists):
            raise ValueError(f"there is no list of records at {path!r}")
        return [record for records in lists for record in records]

    def _read_record(self, key: bytes | None, record: Any) -> Any:
        if not isinstance(record, dict):
            raise ValueError("a record must be a JSON object")
        settings = self._settings
        source, time = _take(record, settings.source_field), _take(record, settings.time_field)
        stat = _take(record, settings.stat_field)
        if source is _ABSENT and key:
            source = key.decode()
        if type(source) not in (str, int) or not 0 < len(str(source)) <= MAX_NAME_LENGTH:
            raise ValueError(
                f"{settings.source_field!r} must name a source in 1 to {MAX_NAME_LENGTH} characters"
            )
        if time is _ABSENT:
            raise ValueError(f"the record has no {settings.time_field!r} (see --time-field)")
        head = [str(source), _stamp(time)]
        if stat is not _ABSENT and stat is not None:
            if type(stat) not in (int, float) or not 0 <= stat < 2**32 or stat % 1:
                raise ValueError(f"{settings.stat_field!r} must be a status word, a whole number from 0")
            head.append(stat)
        form, record = (len(head), isinstance(time, str)), self._channels(record)
        numbers, texts, ignored = record, dict[str, str](), tuple[str, ...]()
        shape = self._shapes.get((form, tuple(record), (), ()))
        if not (shape and _PLAIN_TYPES.issuperset(map(type, record.values()))):
            numbers, texts, ignored = self._sort_channels(record)
            shape = self._shape(form, tuple(numbers), tuple(texts), ignored)
        if shape.decode_lines and not self._nested:
            self._by_key[key] = shape.decode_lines
        return shape.record(*head, *numbers.values(), *texts.values(), *[None] * len(ignored))

    def _channels(self, record: dict[str, Any]) -> dict[str, Any]:
        if not (path := self._settings.channels_field):
            return record
        nested = record if path == "." else _take(record, path)
        if not isinstance(nested, dict):
            raise ValueError(f"there is no object of channels at {path!r}")
        return nested if _PLAIN_TYPES.issuperset(map(type, nested.values())) else dict(_flatten(nested))

    def _sort_channels(self, record: Any) -> tuple[dict[str, Any], dict[str, str], tuple[str, ...]]:
        if len(record) > MAX_CHANNELS:
            raise ValueError(f"the record has {len(record)} channels and the limit is {MAX_CHANNELS}")
        numbers: dict[str, Any] = {}
        texts, ignored = {}, []
        for name, value in record.items():
            if name == CLOCK_FIELD and (value == NO_CLOCK or name in self._settings.ignored_fields):
                ignored += [name] * (value == NO_CLOCK)
            elif name.lower() in LABEL_FIELDS or name in self._settings.ignored_fields:
                ignored.append(name)
            elif len(name) > MAX_NAME_LENGTH:
                raise ValueError(f"a channel's name is longer than {MAX_NAME_LENGTH} characters")
            elif type(value) is float or value is None:
                numbers[name] = value
            elif isinstance(value, dict | list):
                raise ValueError(f"{name!r} is nested, and a record must be flat (see --channels-field)")
            elif isinstance(value, int) or value in _NOT_FINITE:
                numbers[name] = float(str(value + 0) if isinstance(value, int) else value)  # huge is infinite
            elif len(value) > MAX_TEXT_LENGTH:
                raise ValueError(f"the text in {name!r} is longer than {MAX_TEXT_LENGTH} characters")
            else:
                texts[name] = value
        if not numbers:
            raise ValueError("the record has no numeric channel")
        return numbers, texts, tuple(ignored)

    def _shape(
        self,
        form: tuple[int, bool],
        channels: tuple[str, ...],
        texts: tuple[str, ...],
        ignored: tuple[str, ...],
    ) -> _Shape:
        """`form` is how many of source, time and status word there are, and whether the time is text."""
        identity, (head, text_time) = (form, channels, texts, ignored), form
        if not (shape := self._shapes.get(identity)):
            settings = self._settings
            names = (settings.source_field, settings.time_field, settings.stat_field)[:head]
            shape = self._shapes[identity] = _Shape(names, Layout(channels, texts), ignored, text_time)
            self._cached_fields += len(channels) + len(texts) + _SHAPE_COST_IN_FIELDS
        return shape
