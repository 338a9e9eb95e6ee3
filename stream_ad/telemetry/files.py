"""The one reader behind `scan`, `train`, `replay` and `inspect`."""

import csv
import logging
import lzma
import re
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import pyarrow as pa

from stream_ad.errors import UserError
from stream_ad.telemetry.c37118.capture import capture_format, open_capture
from stream_ad.telemetry.decoder import LINE_PROTOCOL
from stream_ad.telemetry.joining.files import joined_across, joined_chunks
from stream_ad.telemetry.line_file import open_line_protocol
from stream_ad.telemetry.merge import merged
from stream_ad.telemetry.opening import STDIN, open_bytes, open_text
from stream_ad.telemetry.read_settings import ReadSettings
from stream_ad.telemetry.recording import Chunk, Recording, unique_names
from stream_ad.telemetry.role_settings import RoleSettings
from stream_ad.telemetry.tables.comtrade_file import is_comtrade, open_comtrade, sibling
from stream_ad.telemetry.tables.delimited import open_delimited
from stream_ad.telemetry.tables.flux import is_flux, open_flux
from stream_ad.telemetry.tables.formats import open_arff, open_batch, open_parquet, open_workbook
from stream_ad.telemetry.tables.json_lines import open_json
from stream_ad.telemetry.tables.reader import TableReader
from stream_ad.telemetry.tables.table import Table

__all__ = ["Chunk", "in_time_order", "open_recording", "read_batch", "read_files", "source_names"]

log = logging.getLogger(__name__)

_EXTENSIONS = re.compile(r"(\.[a-z][a-z0-9]{0,6})?(\.(gz|bz2|xz|zst|zip))?$", re.IGNORECASE)
_CONTROL_CODES = re.compile(rb"[\x01-\x02\x06-\x08\x0e-\x12\x15-\x17]")
_ABOVE_POINTS = re.compile(rb"(\xef\xbb\xbf)?(\s*+(#|```|CREATE DATABASE ).*+)*+\s*+")
_OTHER_FORMATS = {
    b"MATLAB ": "a MATLAB file",
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "a NumPy array",
    b"SQLite format": "an SQLite database",
    b"TDSm": "a TDMS file",
    b"ARROW1": "a Feather file",
    b"Obj\x01": "an Avro file",
    b"%PDF": "a PDF document",
    b"7z\xbc\xaf": "a 7-Zip archive",
    b"Rar!": "a RAR archive",
    b"\x80\x04\x95": "a pickle",
    b"\x80\x05\x95": "a pickle",
}


@contextmanager
def _blamed_on(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except MemoryError:
        raise UserError(
            f"{path}: there is not enough memory to read it; split it, or save it as CSV"
        ) from None
    except UnicodeError as error:
        raise UserError(
            f"{path}: it is not text in the expected encoding ({error}); "
            "save it as UTF-8, or give --encoding, such as cp1252 or utf-16"
        ) from None
    except (
        OSError,
        EOFError,
        zlib.error,
        lzma.LZMAError,
        zipfile.BadZipFile,
        csv.Error,
        pa.ArrowException,
        RecursionError,
    ) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise UserError(f"{path}: it is damaged or cut short ({error}); export or copy it again") from None


def _refuse_unknown_binary(magic: bytes, settings: ReadSettings) -> None:
    if known := next((name for start, name in _OTHER_FORMATS.items() if magic.startswith(start)), None):
        raise UserError(f"it is {known}, which stream-ad does not read; save its table as CSV or Parquet")
    # UTF-16 text has zeros too, but next to no other control codes.
    if settings.encoding == ReadSettings.encoding and len(_CONTROL_CODES.findall(magic[:4096])) > 16:
        raise UserError(
            "it is in a binary format that stream-ad does not know; save its table as CSV or Parquet"
        )


def _open_table(path: Path, magic: bytes, settings: ReadSettings) -> Table:
    if is_comtrade(magic):
        return open_comtrade(path, settings)
    if magic.startswith(b"PAR1"):
        return open_parquet(path, settings)
    if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return open_workbook(path, settings)
    _refuse_unknown_binary(magic, settings)
    with open_text(path, settings.encoding) as text:
        start = text.read(1 << 16)
    if not start.strip():
        raise UserError("it is empty; check the export")
    if match := re.match(r"\s*(?:(?:```|//|#).*+\s*+)*(\[\s*)?\{", start):
        return open_json(path, settings, is_array=bool(match[1]))
    if re.search(r"^\s*@attribute\s", start, re.IGNORECASE | re.MULTILINE):
        return open_arff(path, settings)
    return open_delimited(str(path), lambda: open_text(path, settings.encoding), settings)


def _noted(chunks: Iterator[Chunk], units: Mapping[str, str], roles: RoleSettings) -> Iterator[Chunk]:
    """Leave the file's units with `roles`, and tell of rows of the map that miss their channel."""
    names: defaultdict[str, set[str]] = defaultdict(set)
    for chunk in chunks:
        roles.stated_units[chunk.frame.source] = units
        names[chunk.frame.source].update(chunk.frame.layout.channels)
        yield chunk
    if idle := roles.channel_map.idle_rows(names):
        more = f", and {len(idle) - 1} more row{'s' * (len(idle) > 2)} likewise" if idle[1:] else ""
        log.warning("%s: line %d matches no channel of %s%s", roles.map, idle[0].line, chunk.path, more)


def open_recording(
    path: Path, source: str, settings: ReadSettings, roles: RoleSettings | None = None
) -> Recording:
    """A file's content says what format it is in, whatever its name."""
    with _blamed_on(path):
        with open_bytes(described := sibling(path, "dat", "cfg") or path) as file:
            magic = file.read(1 << 16)
        if described != path and not is_comtrade(magic):
            with open_bytes(described := path) as file:
                magic = file.read(1 << 16)
        if captured := capture_format(magic):
            recording = open_capture(path, source, captured)
        elif is_flux(magic):
            recording, *others = (
                TableReader(it, path, source, settings).recording() for it in open_flux(path, settings)
            )
            if others:
                recording.chunks = joined_chunks(chain(recording.chunks, *(it.chunks for it in others)))
                recording.one_source = False
        elif LINE_PROTOCOL.match(_ABOVE_POINTS.sub(b"", magic, count=1)):
            recording = open_line_protocol(path, source, settings)
        else:
            recording = TableReader(
                _open_table(described, magic, settings), path, source, settings
            ).recording()

    def chunks(found: Iterator[Chunk]) -> Iterator[Chunk]:
        with _blamed_on(path):
            yield from _noted(found, recording.reading.units, roles) if roles else found

    recording.chunks = chunks(recording.chunks)
    return recording


def source_names(paths: Sequence[Path]) -> list[str]:
    """Each file's stem, with as many of its folders as it takes to tell it from the others."""
    stems = [
        "stdin" if path == STDIN else _EXTENSIONS.sub("", path.name, count=1) or path.name for path in paths
    ]
    names, folders = stems, [path.resolve().parent.parts[1:] for path in paths]
    homes = {
        name: {folder for stem, folder in zip(stems, folders, strict=True) if stem == name}
        for name, count in Counter(stems).items()
        if count > 1
    }
    for depth in range(1, max(map(len, folders), default=0) + 1):
        counts = Counter(names)
        names = [
            "/".join((*folder[-depth:], stem)) if counts[name] > 1 and len(homes[stem]) > 1 else name
            for name, stem, folder in zip(names, stems, folders, strict=True)
        ]
    return unique_names(names, reserved=())


def _read_ahead(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Arrow parses the next chunk on another core while this one is used."""
    with ThreadPoolExecutor(1) as reader:
        chunk = next(chunks, None)
        while chunk is not None:
            following = reader.submit(next, chunks, None)
            yield chunk
            chunk = following.result()


def in_time_order(recording: Recording) -> Iterator[Chunk]:
    return _read_ahead(recording.chunks) if recording.one_source else merged([recording.chunks])


def read_batch(
    batch: pa.RecordBatch, source: str, settings: ReadSettings, roles: RoleSettings
) -> Iterator[Chunk]:
    """Every record of a table in memory, read as a file of the name `source` would be."""
    recording = TableReader(open_batch(batch), Path(source), source, settings).recording()
    recording.chunks = _noted(recording.chunks, recording.reading.units, roles)
    return in_time_order(recording)


def read_files(
    paths: Sequence[Path], settings: ReadSettings, roles: RoleSettings | None = None
) -> Iterator[Chunk]:
    """Every record of the files, in bounded memory.

    A lone source comes in big chunks. Several come in chunks of a few seconds, in order of their first
    time. Within a source, records keep the order of their file.
    """
    # A COMTRADE record is read once, though both its files are named.
    given = set(paths)
    paths = [path for path in paths if sibling(path, "dat", "cfg") not in given]
    named = zip(paths, source_names(paths), strict=True)
    recordings = (open_recording(path, source, settings, roles) for path, source in named)
    first = next(recordings)
    if first.one_source and len(paths) == 1:
        yield from in_time_order(first)
        return
    files: Iterable[Iterable[Chunk]] = (recording.chunks for recording in chain([first], recordings))
    if roles and any("pmu" in row.cells for row in roles.channel_map.rows):
        files = joined_across(files, roles.channel_map)
    yield from merged(files)
