"""A workbook's sheet as text with tabs. It is a program of its own, run with a limit on its memory.

The library holds a sheet's whole rectangle, and ends the process if it cannot: one far cell is enough.
"""

import contextlib
import csv
import resource
import sys
from datetime import timedelta
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

REFUSED = 2


def _written(cell: object) -> object:
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _convert(wanted: str, output: str) -> str:
    """From standard input. Gives the number of sheets, and the name of the one that was read."""
    with CalamineWorkbook.from_filelike(sys.stdin.buffer) as book:
        if wanted and wanted not in book.sheet_names:
            raise LookupError(
                f"--sheet: none is called {wanted!r}; choose from {', '.join(book.sheet_names)}"
            )
        names = [wanted] if wanted else book.sheet_names
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    with Path(output).open("w", encoding="utf-8", newline="") as text:
        rows = sheet.iter_rows() if sheet.height else ()
        csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_written, row) for row in rows)
    return f"{len(names)} {sheet.name}"


def main(most_bytes: str, wanted: str, output: str) -> int:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # a lower limit is in force
        resource.setrlimit(resource.RLIMIT_AS, (int(most_bytes), int(most_bytes)))
    try:
        answer, status = _convert(wanted, output), 0
    except LookupError as error:
        answer, status = str(error), REFUSED
    except CalamineError as error:
        answer, status = (
            f"it cannot be read as a workbook ({error}); save it again, without a password",
            REFUSED,
        )
    sys.stdout.buffer.write(answer.encode())
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
