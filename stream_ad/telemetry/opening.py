"""A path as a stream of bytes or text: standard input, pipes and compressed files alike."""

import bz2
import functools
import gzip
import io
import lzma
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

import pyarrow as pa

from stream_ad.errors import UserError

STDIN = Path("-")
BLOCK_CHARS = 4 << 20
MAX_LINE_CHARS = 4 << 20


@functools.cache
def _spooled(path: Path) -> IO[bytes]:
    """A pipe's content in a temporary file, since a table is read more than once."""
    spool = tempfile.NamedTemporaryFile()  # noqa: SIM115
    with sys.stdin.buffer if path == STDIN else path.open("rb") as pipe:
        shutil.copyfileobj(pipe, spool)
    spool.flush()
    return spool


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if "[Content_Types].xml" in members or "mimetype" in members:  # a workbook
            return path.open("rb")
        if len(members) != 1:
            raise UserError(f"it holds {len(members)} files; unpack it and name the ones to read")
        # Python unpacks the other methods with no bound on memory.
        if archive.getinfo(members[0]).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UserError("it is zipped by another method than the usual Deflate; unpack it")
        return archive.open(members[0])


def open_bytes(path: Path) -> IO[bytes]:
    if path == STDIN or path.is_fifo():
        path = Path(_spooled(path).name)
    with path.open("rb") as file:
        magic = file.read(6)
    if magic.startswith(b"PK\x03\x04"):
        return _open_zip(path)
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        return io.BufferedReader(pa.input_stream(path, compression="zstd"))
    for signature, module in ((b"\x1f\x8b", gzip), (b"BZh", bz2), (b"\xfd7zXZ", lzma)):
        if magic.startswith(signature):
            return cast(IO[bytes], module.open(path, "rb"))
    return path.open("rb")


def open_text(path: Path, encoding: str) -> IO[str]:
    return io.TextIOWrapper(open_bytes(path), encoding=encoding)


def read_line(text: IO[str]) -> str:
    line = text.readline(MAX_LINE_CHARS)
    if len(line) == MAX_LINE_CHARS:
        raise UserError(f"a line is longer than {MAX_LINE_CHARS >> 20} MiB; a table has one record a line")
    return line


def line_blocks(text: IO[str], size: int = BLOCK_CHARS) -> Iterator[str]:
    """The rest of a text in blocks of whole lines."""
    while block := text.read(size):
        yield block if block.endswith("\n") else block + read_line(text)
