"""The envelope of everything stored: typed MessagePack with a kind, a version and a checksum."""

import os
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import crc32c
import msgspec
import numpy as np

from stream_ad.errors import UserError

T = TypeVar("T")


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


def pack(kind: str, version: int, state: object) -> bytes:
    """Serialise Structs, dataclasses, containers and NumPy arrays."""
    body = _encoder.encode(state)
    return _encoder.encode(_Envelope(kind, version, crc32c.crc32c(body), memoryview(body)))


def unpack(kind: str, version: int, data: bytes, shape: type[T]) -> T:
    """The reverse of `pack`. Anything else, anything damaged and anything newer is refused."""
    try:
        envelope = msgspec.msgpack.decode(data, type=_Envelope)
        if envelope.kind != kind:
            raise UserError(f"this is a {envelope.kind}, not a {kind}")
        if envelope.format > version:
            raise UserError(
                f"this {kind} has format {envelope.format} and this release reads up to {version}: "
                "upgrade stream-ad"
            )
        if crc32c.crc32c(envelope.body) != envelope.checksum:
            raise UserError(f"this {kind} is damaged (wrong checksum): restore it from a copy")
        return msgspec.msgpack.decode(envelope.body, type=shape, dec_hook=_decode_array)
    except msgspec.DecodeError as error:
        raise UserError(f"this is not a stream-ad {kind}, or it is damaged ({error})") from error


def copied(state: T) -> T:
    """A deep copy of anything that `pack` takes."""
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
