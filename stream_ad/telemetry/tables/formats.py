"""ARFF, Parquet and workbooks as tables."""

import csv
import io
import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pyarrow as pa

from stream_ad.errors import UserError
from stream_ad.telemetry.datasets import kdd99_names
from stream_ad.telemetry.opening import open_bytes, open_text, read_line
from stream_ad.telemetry.read_settings import ReadSettings
from stream_ad.telemetry.tables.cells import texts
from stream_ad.telemetry.tables.delimited import Body, Dialect, open_delimited
from stream_ad.telemetry.tables.table import Table, flattened

log = logging.getLogger(__name__)

_ATTRIBUTE = re.compile(r"""\s*@attribute\s+(?:'([^']*)'|"([^"]*)"|([^\s{]+))""", re.IGNORECASE)
_BATCH_CELLS = 1 << 20
_SAMPLE_ROWS = 5000


def open_arff(path: Path, settings: ReadSettings) -> Table:
    names, first_line = [], 1
    with open_text(path, settings.encoding) as text:
        while (line := read_line(text)) and not line.strip().lower().startswith("@data"):
            first_line += 1
            if match := _ATTRIBUTE.match(line):
                names.append(match[1] or match[2] or match[3])
        start = text.read(1 << 16)
    if not names or start.lstrip().startswith("{"):
        raise UserError("it is sparse ARFF or has no @attribute lines; save it as dense ARFF or CSV")
    if names[-1].lower() == "class":
        names[-1] = "label"
    dialect = Dialect(",", '"' if '"' in start else "'")
    body = Body(str(path), lambda: open_text(path, settings.encoding), first_line, dialect, len(names))
    table = body.table("ARFF", names, [""] * len(names))
    return replace(
        table, names=kdd99_names(names, [texts(it[:1])[0] for it in table.sample.columns[:2]]) or names
    )


def open_parquet(path: Path, settings: ReadSettings) -> Table:
    import pyarrow.parquet

    def batches(_: Collection[int] = ()) -> Iterator[pa.RecordBatch]:
        with open_bytes(path) as file:
            parquet = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
            rows = max(256, _BATCH_CELLS // max(1, parquet.metadata.num_columns))
            for batch in parquet.iter_batches(rows, use_threads=False):
                yield flattened(batch)

    first = next(batches(), None)
    if first is None:
        raise UserError("it has no data rows; check the export")
    return Table("Parquet", first.schema.names, [""] * first.num_columns, first[:_SAMPLE_ROWS], batches)


def _written(cell: object) -> object:
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def open_workbook(path: Path, settings: ReadSettings) -> Table:
    """A sheet has the titles, headers and totals of a text table, so it is read as one."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with open_bytes(path) as file, CalamineWorkbook.from_filelike(file) as book:
            if settings.sheet not in (None, *book.sheet_names):
                raise UserError(
                    f"--sheet: none is called {settings.sheet!r}; choose from {', '.join(book.sheet_names)}"
                )
            names = [settings.sheet] if settings.sheet else book.sheet_names
            sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
            sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
            if len(book.sheet_names) > 1 and not settings.sheet:
                log.info("%s: reading the largest sheet, %r; --sheet picks another", path, sheet.name)
    except CalamineError as error:
        raise UserError(
            f"it cannot be read as a workbook ({error}); save it again, without a password"
        ) from None
    text = io.StringIO()
    rows = sheet.iter_rows() if sheet.height else ()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_written, row) for row in rows)
    data = text.getvalue().encode()
    table = open_delimited(
        str(path), lambda: io.TextIOWrapper(io.BytesIO(data), "utf-8"), replace(settings, separator="tab")
    )
    return replace(table, format=f"workbook, sheet {sheet.name!r}")
