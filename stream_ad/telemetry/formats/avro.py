"""Avro behind Confluent's prefix, with its schemas in a registry."""

import base64
import http.client
import io
import struct
import time
import urllib.error
import urllib.request
from typing import Any
from urllib.parse import unquote, urlsplit

import fastavro
import msgspec
from msgspec import structs

from stream_ad.records import Layout
from stream_ad.telemetry.formats.by_record import ByRecord, QuickWay, RegistryDown
from stream_ad.telemetry.formats.records import CONFLUENT_PREFIX_BYTES
from stream_ad.telemetry.formats.shapes import Fields, Shape
from stream_ad.telemetry.message_settings import MessageSettings
from stream_ad.telemetry.messages import record_struct

_TIMEOUT_S = 5
_MAX_ANSWER_BYTES = 4 << 20
_MAX_REFERENCES = 100
_MAX_CACHED_SCHEMAS = 10_000
_UNKNOWN_FOR_S = 60  # how long an id that the registry does not know is not asked for again
_NO_SUCH_SCHEMA = 40403
_FIXED_WIDTHS = {"double": "d", "float": "f"}


class _Reference(msgspec.Struct):
    subject: str
    version: int


class _Answer(msgspec.Struct, rename="camel"):
    schema: str = ""
    schema_type: str = "AVRO"
    references: list[_Reference] = []
    error_code: int = msgspec.field(default=0, name="error_code")


def _with_plain_times(schema: Any) -> Any:
    """Stamps stay numbers, whose size tells their unit, and do not become datetimes."""
    if isinstance(schema, dict):
        is_kept = schema.get("logicalType") == "decimal"
        if schema.get("type") == "array" and schema.get("items") == "null":
            raise ValueError("an array of nulls can claim any length in a few bytes")
        return {key: _with_plain_times(it) for key, it in schema.items() if key != "logicalType" or is_kept}
    return [*map(_with_plain_times, schema)] if isinstance(schema, list) else schema


class Registry:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/")
        self._login = f"{unquote(parts.username)}:{unquote(parts.password or '')}" if parts.username else ""
        self._schemas: dict[int, Any] = {}
        self._refused: dict[int, tuple[str, float]] = {}

    def _get(self, path: str) -> _Answer:
        request = urllib.request.Request(self._url + path)
        if self._login:
            request.add_unredirected_header(
                "Authorization", f"Basic {base64.b64encode(self._login.encode()).decode()}"
            )
        status = "its answer is no schema"
        try:
            try:
                response = urllib.request.urlopen(request, timeout=_TIMEOUT_S)
            except urllib.error.HTTPError as error:
                response, status = error, f"it answers {error.code} {error.reason}"
            with response:
                answer = msgspec.json.decode(response.read(_MAX_ANSWER_BYTES), type=_Answer)
        except msgspec.DecodeError:
            answer = _Answer()
        except (OSError, http.client.HTTPException) as error:
            answer, status = _Answer(), str(getattr(error, "reason", error))
        if answer.error_code == _NO_SUCH_SCHEMA:
            raise ValueError("the registry does not know it")
        if not answer.schema:
            raise RegistryDown(f"the schema registry at {self._url} cannot be used: {status}")
        return answer

    def _parsed(self, answer: _Answer, named: dict[str, Any], seen: set[str]) -> Any:
        if answer.schema_type != "AVRO":
            raise ValueError(
                f"it is {answer.schema_type}, not Avro"
                + "; give --format json" * (answer.schema_type == "JSON")
            )
        for it in answer.references:
            path = f"/subjects/{urllib.parse.quote(it.subject, safe='')}/versions/{it.version}"
            if path not in seen and len(seen) < _MAX_REFERENCES:
                seen.add(path)
                self._parsed(self._get(path), named, seen)
        return fastavro.parse_schema(_with_plain_times(msgspec.json.decode(answer.schema)), named)

    def schema(self, number: int) -> Any:
        if number not in self._schemas and self._refused.get(number, ("", 0))[1] <= time.monotonic():
            if len(self._schemas) + len(self._refused) > _MAX_CACHED_SCHEMAS:
                self._schemas, self._refused = {}, {}
            try:
                self._schemas[number] = self._parsed(self._get(f"/schemas/ids/{number}"), {}, set())
            except (
                ValueError,
                LookupError,
                TypeError,
                RecursionError,
                fastavro.schema.SchemaParseException,
            ) as error:
                self._refused[number] = f"schema {number}: {error}", time.monotonic() + _UNKNOWN_FOR_S
        if number not in self._schemas:
            raise ValueError(self._refused[number][0])
        return self._schemas[number]


def _read_avro(body: io.BytesIO, schema: Any) -> Any:
    try:
        return fastavro.schemaless_reader(body, schema)
    except (EOFError, LookupError, ArithmeticError, MemoryError, RecursionError, TypeError) as error:
        raise ValueError(f"it does not fit its Avro schema ({type(error).__name__})") from None


def _number_form(kind: Any) -> tuple[str, bytes] | None:
    """A floating-point field's letter for `struct`, and the byte before it if it could also be null."""
    branches = kind if isinstance(kind, list) else [kind]
    at = next((at for at, it in enumerate(branches) if isinstance(it, str) and it in _FIXED_WIDTHS), None)
    return None if at is None else (_FIXED_WIDTHS[branches[at]], bytes([2 * at]) * isinstance(kind, list))


def _quick_way(prefix: bytes, schema: Any, shape: Shape) -> QuickWay:
    """The floats that end a record are unpacked in one call, which halves the time."""
    fields, forms = list(schema["fields"]), list[tuple[str, bytes]]()
    while fields and (form := _number_form(fields[-1]["type"])):
        forms.insert(0, form)
        fields.pop()
    head, names = schema | {"fields": fields}, [it["name"] for it in schema["fields"][len(fields) :]]
    numbers = struct.Struct("<" + "".join("x" * len(mark) + letter for letter, mark in forms))
    marks = struct.Struct("<" + "".join("c" * len(mark) + f"{struct.calcsize(it)}x" for it, mark in forms))
    expected = tuple(mark for _, mark in forms if mark)

    # The floats need no checking, so a record that ends in all its channels is made without a dict.
    first = shape.fields.head
    is_plain = shape.fields == Fields(first, Layout(tuple(names))) and len(fields) == len(first)
    checked = is_plain and record_struct(
        [(it.name, it.type) for it in structs.fields(shape.record)[: len(first)]], first
    )

    def read(value: bytes | memoryview) -> list[Any]:
        body = io.BytesIO(value)
        if body.read(CONFLUENT_PREFIX_BYTES) != prefix:
            raise ValueError("another schema")
        record, rest = _read_avro(body, head), body.read()
        if len(rest) == numbers.size and (not expected or marks.unpack(rest) == expected):
            if checked:
                return [
                    shape.record(*structs.astuple(msgspec.convert(record, checked)), *numbers.unpack(rest))
                ]
            record.update(zip(names, numbers.unpack(rest)))  # noqa: B905
        else:
            body.seek(CONFLUENT_PREFIX_BYTES)
            record = _read_avro(body, schema)
            if body.read(1):
                raise ValueError("more follows")
        return [msgspec.convert(record, shape.record, strict=shape.fields.has_categories)]

    return read


class AvroRecords(ByRecord):
    def __init__(self, settings: MessageSettings) -> None:
        super().__init__(settings)
        self._registry = Registry(settings.schema_registry or "")

    def _forget(self) -> None:
        super()._forget()
        self._ways: dict[tuple[bytes, Shape], QuickWay] = {}

    def _read(self, key: bytes | None, value: bytes) -> tuple[list[Any], str]:
        if len(value) < CONFLUENT_PREFIX_BYTES or value[0]:
            return (
                [],
                "not Avro behind a zero and a schema's id, as Confluent's serializers write it",
            )
        body = io.BytesIO(value)
        prefix = body.read(CONFLUENT_PREFIX_BYTES)
        try:
            schema = self._registry.schema(int.from_bytes(prefix))
            parsed = _read_avro(body, schema)
            if body.read(1):
                raise ValueError("it is longer than its Avro schema allows")
            records = self._records.read_all(key, parsed)
        except ValueError as error:
            return [], str(error)
        if (
            self._records.is_flat
            and (shape := records[0].shape).is_named
            and isinstance(schema, dict)
            and "fields" in schema
        ):
            if (prefix, shape) not in self._ways:
                self._ways[prefix, shape] = _quick_way(prefix, schema, shape)
            self._learn(key, self._ways[prefix, shape])
        return records, "" if records else "the message holds no record"
