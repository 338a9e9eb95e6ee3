"""How everything is stored: MessagePack by field name, with a kind, a version and a checksum."""

import os
import tempfile
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Generic, TypeVar

import crc32c
import msgspec
import numpy as np

from stream_ad.errors import UserError

T = TypeVar("T")

# From one version's plain data (dicts, lists, numbers) to the next one's. It must not use today's types or
# constants, which will change.
Migration = Callable[[Any], Any]


class _Envelope(msgspec.Struct):
    kind: str
    format: int
    checksum: int
    body: memoryview


@lru_cache(maxsize=64)
def _described(dtype: np.dtype) -> object:
    return dtype.descr if dtype.names else dtype.str


def _encode_array(array: Any) -> Any:
    if isinstance(array, np.generic):
        return array.item()
    if not isinstance(array, np.ndarray):
        raise NotImplementedError(type(array))
    if array.dtype == object:
        return ["text", array.shape, array.ravel().tolist()]
    return [_described(array.dtype), array.shape, array.ravel().view(np.uint8).data]


@lru_cache(maxsize=64)
def _table_type(description: bytes) -> np.dtype:
    return np.dtype([tuple(field) for field in msgspec.msgpack.decode(description)])


def _decode_array(_: type, parts: Any) -> Any:
    dtype, shape, data = parts
    if dtype == "text":
        return np.array(data, dtype=object).reshape(shape)
    if isinstance(dtype, list):
        dtype = _table_type(msgspec.msgpack.encode(dtype))
    return np.frombuffer(bytearray(data), dtype).reshape(shape)


_encoder = msgspec.msgpack.Encoder(enc_hook=_encode_array)


def stored_array(parts: Any) -> np.ndarray:
    """For a migration: the array that plain data holds. It may put arrays back as they are."""
    return parts if isinstance(parts, np.ndarray) else _decode_array(np.ndarray, parts)


class StoredFormat(Generic[T]):
    """One kind of stored thing. Its version is 1, and one more for each migration.

    A new field with a default needs no migration. A field that is renamed, or must be worked out, does.
    """

    def __init__(self, kind: str, shape: type[T], migrations: Sequence[Migration] = ()) -> None:
        self.kind, self.version = kind, len(migrations) + 1
        self._migrations = migrations
        self._decoder = msgspec.msgpack.Decoder(shape, dec_hook=_decode_array)

    def pack(self, state: T) -> bytes:
        """Takes Structs, dataclasses, containers and NumPy arrays."""
        body = _encoder.encode(state)
        return _encoder.encode(_Envelope(self.kind, self.version, crc32c.crc32c(body), memoryview(body)))

    def unpack(self, data: bytes) -> T:
        """Opens any version so far. Anything else, anything damaged and anything newer is refused."""
        try:
            return self._decoder.decode(self._current_body(msgspec.msgpack.decode(data, type=_Envelope)))
        except msgspec.DecodeError as error:
            raise UserError(f"this is not a stream-ad {self.kind}, or it is damaged ({error})") from error

    def _current_body(self, envelope: _Envelope) -> bytes | memoryview:
        if envelope.kind != self.kind:
            raise UserError(f"this is a {envelope.kind}, not a {self.kind}")
        if envelope.format > self.version:
            raise UserError(
                f"this {self.kind} has format {envelope.format} and this release reads up to {self.version}: "
                "upgrade stream-ad"
            )
        if crc32c.crc32c(envelope.body) != envelope.checksum:
            raise UserError(f"this {self.kind} is damaged (wrong checksum): restore it from a copy")
        if envelope.format == self.version:
            return envelope.body
        plain = msgspec.msgpack.decode(envelope.body)
        try:
            for migrate in self._migrations[envelope.format - 1 :]:
                plain = migrate(plain)
        except (LookupError, TypeError, ValueError) as error:
            raise UserError(
                f"this {self.kind} is not as format {envelope.format} has it ({error})"
            ) from error
        return _encoder.encode(plain)


def copied(state: T) -> T:
    """A deep copy of anything that a `StoredFormat` takes."""
    return msgspec.msgpack.decode(_encoder.encode(state), type=type(state), dec_hook=_decode_array)


def write_atomically(path: Path, data: bytes) -> None:
    """A reader sees the old file or the new one, never a part."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
        draft = Path(folder, path.name)
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
