"""InfluxDB's annotated CSV, which holds a table for each set of columns, one after another."""

import re
import tempfile
from pathlib import Path
from typing import IO

from stream_ad.errors import UserError
from stream_ad.telemetry.opening import line_blocks, open_text
from stream_ad.telemetry.read_settings import ReadSettings
from stream_ad.telemetry.tables.delimited import open_spooled
from stream_ad.telemetry.tables.table import Table

_MAX_HEADERS = 256
_ANNOTATION = re.compile(r"(?m)^.*#(?:group|datatype|default)\b.*\n?")
_HEADER = re.compile(r"(?m)^(.*\b_time\b.*\n)")


def is_flux(start: bytes) -> bool:
    return bool(re.search(rb"\b_time\b", start) and re.search(rb"#datatype\b|\bresult\W+table\b", start))


def _parts(block: str) -> list[str]:
    """Rows and headers in turn. Most blocks have only rows."""
    block = _ANNOTATION.sub("", block) if "#" in block else block
    return _HEADER.split(block) if "_time" in block else [block]


def open_flux(path: Path, settings: ReadSettings) -> list[Table]:
    spools: dict[str, IO[str]] = {}
    header = ""
    with open_text(path, settings.encoding) as text:
        for block in line_blocks(text):
            for at, part in enumerate(_parts(block)):
                header = part if at % 2 else header
                if header and header not in spools:
                    if len(spools) == _MAX_HEADERS:
                        raise UserError(
                            f"it has more than {_MAX_HEADERS} kinds of table; export fewer series"
                        )
                    spools[header] = tempfile.NamedTemporaryFile("w", encoding="utf-8")  # noqa: SIM115
                    spools[header].write(header)
                if header and not at % 2:
                    spools[header].write(part)
    if not spools:
        raise UserError("it has no data rows; check the export")
    return [open_spooled(str(path), spool, settings) for spool in spools.values()]
