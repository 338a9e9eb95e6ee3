"""Kafka's four codecs, with a limit that holds before the memory is spent."""

import gzip
import io
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import cramjam
import lz4.frame
import zstandard

_READ_BYTES = 2**20
_XERIAL_MAGIC, _XERIAL_HEADER_BYTES = b"\x82SNAPPY\x00", 16  # Java's framing around blocks of snappy
_GZIP, _SNAPPY, _LZ4, _ZSTD = 1, 2, 3, 4  # as a batch's attributes number them
_STREAMS: dict[int, Callable[[IO[bytes]], Any]] = {
    _GZIP: gzip.open,
    _LZ4: lz4.frame.open,
    _ZSTD: lambda file: zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True),
}
_DAMAGE = (OSError, EOFError, RuntimeError, struct.error, zlib.error, zstandard.ZstdError)


class Unreadable(ValueError):
    """A batch that cannot or must not be opened. The text is the reason."""


def decompress(codec: int, data: memoryview, max_bytes: int) -> bytes:
    if codec != _SNAPPY and codec not in _STREAMS:
        raise Unreadable(f"a batch is compressed with the unknown codec {codec}")
    try:
        return _snappy(data, max_bytes) if codec == _SNAPPY else _stream(codec, data, max_bytes)
    except (*_DAMAGE, cramjam.DecompressionError) as error:
        raise Unreadable(f"a compressed batch is damaged ({error})") from error


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise Unreadable(f"a compressed batch holds more than {max_bytes // 2**20} MiB: send smaller batches")


def _stream(codec: int, data: memoryview, max_bytes: int) -> bytes:
    pieces, size = [], 0
    with _STREAMS[codec](io.BytesIO(data)) as stream:
        while piece := stream.read(_READ_BYTES):
            _check_size(size := size + len(piece), max_bytes)
            pieces.append(piece)
    return b"".join(pieces)


def _snappy(data: memoryview, max_bytes: int) -> bytes:
    plain = bytearray()
    for block in _snappy_blocks(data):
        _check_size(len(plain) + cramjam.snappy.decompress_raw_len(block), max_bytes)
        plain += cramjam.snappy.decompress_raw(block)
    return bytes(plain)


def _snappy_blocks(data: memoryview) -> Iterator[bytes]:
    if data[: len(_XERIAL_MAGIC)] != _XERIAL_MAGIC:
        yield bytes(data)
        return
    at = _XERIAL_HEADER_BYTES
    while at < len(data):
        (size,) = struct.unpack_from(">I", data, at)
        yield bytes(data[at + 4 : at + 4 + size])
        at += 4 + size
