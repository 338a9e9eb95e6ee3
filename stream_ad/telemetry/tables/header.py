"""Where a table's data starts, and what the rows above call its columns."""

import re
from collections import Counter
from itertools import accumulate, chain, repeat

from stream_ad.errors import UserError
from stream_ad.telemetry.roles import describe
from stream_ad.telemetry.tables.cells import kind_of

Row = list[str]

_UNIT = re.compile(
    r"[mkgµu]?(v|a|w|va|vars?|hz|s|wh|ohms?|pa)(rms)?|hz/s(ec)?|p\.?u\.?|deg(rees?)?|rad(ians?)?|°[cf]?|%|-+|sec(onds?)?"
    r"|amps?|amperes?|volts?|hertz|bar|utc|units?|[hdy]{2,4}[-:/.].*",
    re.IGNORECASE,
)
_TIME = re.compile(r"time|date", re.IGNORECASE)
# Enough columns to tell a header row from a data row.
_JUDGED_COLUMNS = 64


def width_of(rows: list[Row]) -> int:
    """The number of cells in a data row."""
    filled = [row for row in rows if any(row)]
    return Counter(map(len, filled[len(filled) // 2 :][::-1])).most_common(1)[0][0] if filled else 0


def first_data_row(rows: list[Row], width: int) -> int:
    kinds = [[kind_of(cell) for cell in row[:_JUDGED_COLUMNS]] for row in rows]
    full = [kind for kind, row in zip(kinds, rows, strict=True) if len(row) == width and any(row)]
    body = [Counter(cells) for cells in zip(*full[len(full) // 2 :], strict=True)]
    valued = [at for at, seen in enumerate(body) if seen["number"] + seen["stamp"] > seen["word"]]
    stamped = [at for at in valued if body[at]["stamp"] > body[at]["number"]]
    named = False
    for number, (row, kind) in enumerate(zip(rows, kinds, strict=True)):
        found = Counter(kind[at] for at in valued if at < len(kind))
        values = found["number"] + found["stamp"]
        is_dense = 2 * sum(map(bool, row)) >= min(width, 2 * len(valued) or width)
        if named and len(row) == width and not found["word"] and row[0].lower() == "nan":
            return number
        if len(row) == width and values:
            if any(kind[at] == "stamp" for at in stamped) and (named or is_dense):
                return number
            # pandas numbers the columns that have no name.
            cells = [
                cell for cell, it in zip(row, chain(kind, repeat("number")), strict=False) if it != "word"
            ][1:]
            counts_columns = len(cells) > 1 + (len(cells) < width - 1) and cells in (
                [*map(str, range(len(cells)))],
                [*map(str, range(1, len(cells) + 1))],
            )
            if not stamped and (values > found["word"] if named else is_dense and not found["word"]):
                if named or not counts_columns:
                    return number
                named = True
        named |= is_dense and found["word"] > 0
    return len(rows)


def _bare(unit: str) -> str:
    return unit.strip("[]() ")


def _is_units(row: Row) -> bool:
    cells = [cell for cell in row if cell]
    units = sum(cell[0] in "[(" or bool(_UNIT.fullmatch(cell)) for cell in cells)
    return units * 3 >= len(cells) * 2 and not any(map(_TIME.match, cells))


def _fitted(row: Row, width: int, first_row: Row) -> Row | None:
    """A header row with a cell for each column, or None if it is a title."""
    if len(row) == width - 1 and first_row[-1]:
        if [*map(kind_of, first_row[:2])] == ["stamp", "stamp"]:  # one name over a date and a time
            return ["date", *row]
        return ["", *row] if first_row[0] == "1" else None  # R leaves its row numbers unnamed
    if len(row) < width and (any(first_row[len(row) :]) or 2 * len(row) < width):
        return None
    return None if any(row[width:]) else [*row[:width], *[""] * (width - len(row))]


def _filled_rightwards(row: Row) -> Row:
    """A merged cell above a group of columns is saved as one name and then empty cells."""
    return list(accumulate(row, lambda left, cell: cell or left, initial=""))[1:]


def _distinct(rows: list[Row]) -> int:
    return len({cells for cells in zip(*rows, strict=True) if any(cells)})


def _merit(row: Row) -> tuple[bool, bool, int, int]:
    """Ranks the row that says what is measured above those that only group or number the columns."""
    cells = row[:_JUDGED_COLUMNS]
    known = sum(describe(cell).role != "other" or bool(_TIME.match(cell)) for cell in cells)
    has_values = any(kind_of(cell) in ("number", "stamp") for cell in cells)
    return 2 * sum(map(bool, row)) > len(row), not has_values, known, _distinct([row])


def names_and_units(above: list[Row], first_row: Row) -> tuple[Row, Row]:
    """Rows are joined only as far as it takes to tell the columns apart."""
    width = len(first_row)
    rows: list[Row] = []
    for row in reversed(above):
        fitted = _fitted([re.sub(r"\s*\n\s*", " ", cell) for cell in row], width, first_row)
        if fitted and any(fitted):
            rows.insert(0, fitted)
        elif rows:
            break
        elif sum(map(bool, row)) > 1:
            raise UserError(
                f"the header has {len(row)} cells but the rows have {width}; "
                "check the separator and the decimal mark, or give --separator or --skip-rows"
            )
    if not rows:
        return [""] * width, [""] * width
    first_full = next((at for at, row in enumerate(rows) if 2 * sum(map(bool, row)) > width), 0)
    units = next((row for row in rows[first_full + 1 :] if _is_units(row)), [""] * width)
    rows = [row for row in rows if row is not units]
    main = max(range(len(rows)), key=lambda at: (_merit(rows[at]), at))
    rows[:main] = map(_filled_rightwards, rows[:main])
    chosen = [main]
    for at in range(len(rows)):
        if _distinct([rows[it] for it in (*chosen, at)]) > _distinct([rows[it] for it in chosen]):
            chosen.append(at)
    columns = zip(*(rows[at] for at in sorted(chosen)), strict=True)
    return [" ".join(filter(None, cells)) for cells in columns], [_bare(unit).strip("-") for unit in units]
