"""JSON records, bare or in Kafka Connect's envelope, with or without Confluent's prefix."""

import base64
import json
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from stream_ad.telemetry.formats.by_record import ByRecord, QuickWay
from stream_ad.telemetry.formats.records import CONFLUENT_PREFIX_BYTES, checked_source, each_line, key_text
from stream_ad.telemetry.formats.shapes import Shape

_DECIMAL = "org.apache.kafka.connect.data.Decimal"

_values = msgspec.json.Decoder().decode_lines
_objects = msgspec.json.Decoder(dict[str, Any]).decode_lines
_raw_values = msgspec.json.Decoder(msgspec.Raw).decode_lines


class _Envelope(msgspec.Struct, forbid_unknown_fields=True):
    schema: msgspec.Raw
    payload: msgspec.Raw


class _Field(msgspec.Struct):
    field: str
    name: str | None = None
    parameters: dict[str, str] = {}


class _Schema(msgspec.Struct):
    fields: list[_Field]


def _scales(schema: msgspec.Raw) -> dict[str, str] | None:
    """Of a flat record's decimals. None if the schema is another."""
    try:
        fields = msgspec.json.decode(schema, type=_Schema).fields
        return {it.field: it.parameters["scale"] for it in fields if it.name == _DECIMAL}
    except (ValueError, KeyError):
        return None


def _parse(line: bytes) -> list[Any]:
    try:
        try:
            return _values(line)
        except msgspec.DecodeError:  # Python writes NaN and Infinity bare, and only it reads them
            parsed = [json.loads(line.decode())]
            msgspec.json.encode(parsed)  # refuses the half surrogates that `json` lets through
            return parsed
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"not JSON: {error}") from error


def _decimal(digits: str, scale: str) -> float:
    return float(
        f"{int.from_bytes(base64.b64decode(digits, validate=True)[:128], signed=True)}e{-int(scale)}"
    )


def _with_decimals(schema: Any, payload: Any) -> Any:
    """Connect writes a decimal's digits in base64, and its scale in the schema."""
    if not isinstance(schema, dict) or payload is None:
        return payload
    try:
        if schema.get("name") == _DECIMAL and isinstance(payload, str):
            return _decimal(payload, schema["parameters"]["scale"])
        if isinstance(payload, list):
            return [_with_decimals(schema.get("items"), it) for it in payload]
        fields = {it["field"]: it for it in schema.get("fields") or ()}
        if isinstance(payload, dict):
            return {name: _with_decimals(fields.get(name), it) for name, it in payload.items()}
    except (LookupError, TypeError, RecursionError):
        raise ValueError("the envelope's schema is not as Kafka Connect writes it") from None
    return payload


def _behind(start: bytes, way: QuickWay, end: bytes) -> QuickWay:
    """A producer repeats its prefix or its schema byte for byte, so it is compared and not parsed."""

    def read(value: bytes | memoryview) -> list[Any]:
        value = bytes(value)
        if not (value.startswith(start) and value.endswith(end)):
            raise ValueError("another schema")
        return way(value[len(start) : len(value) - len(end)])

    return read


@lru_cache(maxsize=4096)
def _quick_way(shape: Shape, start: bytes = b"", end: bytes = b"") -> QuickWay:
    decoder = msgspec.json.Decoder(shape.record, strict=shape.fields.has_categories)
    way: QuickWay = (lambda value: [decoder.decode(value)]) if end else decoder.decode_lines
    return _behind(start, way, end) if start else way


def _by_way_of_dict(shape: Shape, scales: dict[str, str], named_by_key: dict[str, str]) -> QuickWay:
    """For records that need their decimals worked out, or their source from the key."""

    def read(value: bytes | memoryview) -> list[Any]:
        try:
            records = _objects(value)
        except RecursionError:
            raise ValueError("nested too deeply") from None
        for record in records:
            for name, scale in scales.items():
                if isinstance(digits := record.get(name), str):
                    record[name] = _decimal(digits, scale)
        strict = shape.fields.has_categories
        return [msgspec.convert(named_by_key | it, shape.record, strict=strict) for it in records]

    return read


class JsonRecords(ByRecord):
    def _read(self, key: bytes | None, value: bytes) -> tuple[list[Any], str]:
        body = value[CONFLUENT_PREFIX_BYTES:] if value.startswith(b"\0") else value
        lines = body.removeprefix(b"\xef\xbb\xbf").rstrip().split(b"\n")
        if lines[0].strip() in (b"{", b"["):  # one indented record
            lines = [b"\n".join(lines)]
        elif len(lines) > 1:
            with suppress(ValueError, RecursionError):  # records that span lines, as the quick way allows
                lines = list(map(bytes, _raw_values(body)))
        records, reason = each_line(lines, lambda line: self._read_line(key, line))
        if records and records[-1].shape.is_named and self._records.is_flat:
            self._learn_way(key, records[-1].shape, value[: len(value) - len(body)], body)
        return records, reason

    def _read_line(self, key: bytes | None, line: bytes) -> list[Any]:
        records = []
        for parsed in _parse(line):
            is_envelope = isinstance(parsed, dict) and parsed.keys() == {"schema", "payload"}
            if is_envelope and isinstance(parsed["payload"], dict | list):
                parsed = _with_decimals(parsed["schema"], parsed["payload"])
            records += self._records.read_all(key, parsed)
        return records

    def _learn_way(self, key: bytes | None, shape: Shape, prefix: bytes, body: bytes) -> None:
        start, end, scales, field = prefix, b"", {}, self._settings.source_field
        with suppress(ValueError, RecursionError):
            envelope = msgspec.json.decode(body, type=_Envelope)
            above, _, end = body.rpartition(body := bytes(envelope.payload))
            start += above
            if _DECIMAL.encode() in bytes(envelope.schema):
                if (found := _scales(envelope.schema)) is None:
                    return
                scales = found
        is_named_by_key = key and msgspec.json.encode(field) not in body
        if not (scales or is_named_by_key):
            self._learn(key, _quick_way(shape, start, end))
            return
        with suppress(ValueError):
            way = _by_way_of_dict(
                shape,
                scales,
                {field: checked_source(key_text(key), field)} if key and is_named_by_key else {},
            )
            self._learn(key, _behind(start, way, end) if start else way, for_any_key=not is_named_by_key)
