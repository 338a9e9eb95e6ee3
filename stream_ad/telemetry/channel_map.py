"""The map, a CSV file of what names and values cannot tell, and `--channel`, its one-line form."""

import csv
import difflib
import glob
import io
import logging
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple, get_args

from stream_ad.errors import UserError
from stream_ad.telemetry.channel import NOT_ELECTRICAL, PHASOR_PARTS, Channel, Phase, Power, Role

log = logging.getLogger(__name__)

Cells = dict[str, Any]  # fields of a Channel

# In a source that was joined from several, this stands between a channel's own source and its name.
ORIGIN_MARK = "::"
MAX_MAP_BYTES = 64 << 20
COLUMNS = (
    *("source", "channel", "role", "pmu", "phasor", "phase", "phase_set", "to", "unit"),
    *("nominal", "low", "high", "area", "latitude", "longitude", "id"),
)
ROLES: dict[str, Cells] = {
    **{role: {"role": role} for role in get_args(Role)},
    **{
        f"{quantity}-{part}".removesuffix("-magnitude"): {"role": part, "quantity": quantity}
        for quantity in ("voltage", "current")
        for part in PHASOR_PARTS
    },
    **{f"{kind}-power": {"role": "power", "power": kind} for kind in get_args(Power) if kind},
}
_RANGES = {
    "nominal": (math.ulp(0), math.inf, "a number above 0"),
    "low": (-math.inf, math.inf, "a number"),
    "high": (-math.inf, math.inf, "a number"),
    "latitude": (-90, 90, "degrees from -90 to 90"),
    "longitude": (-180, 360, "degrees from -180 to 180"),
}
_REMARKS = re.compile(r"(notes?|comments?|remarks?|description|unnamed\W*_\d+)?")
# A spreadsheet would run these as formulas or trim them, so they are written behind an apostrophe.
_NEEDS_APOSTROPHE = re.compile(r"[=+\-@'\s].*|.*\s", re.DOTALL)


class MapRow(NamedTuple):
    line: int
    source: str
    channel: str
    cells: Cells
    id: int | None


def is_pattern(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def _loosely(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold()) or name


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _role(text: str) -> Cells | None:
    return ROLES.get(re.sub(r"[ _]+", "-", text.lower()).removesuffix("-magnitude"))


def role_name(channel: Channel) -> str:
    """The role as the map and `--channel` take it."""
    return "-".join(filter(None, (channel.quantity, channel.power, channel.role))).replace("-magnitude", "")


def parse_override(override: str) -> tuple[str, Cells]:
    """`PATTERN=ROLE[@PMU]` as a pattern and the fields that it sets."""
    pattern, _, assignment = override.rpartition("=")
    role, _, pmu = assignment.partition("@")
    cells = _role(role) if role else {}
    if not pattern or not assignment or cells is None:
        raise UserError(
            f"--channel {override!r}: write PATTERN=ROLE[@PMU], with ROLE among {', '.join(ROLES)}"
        )
    return pattern, cells | ({"pmu": pmu} if pmu else {})


def overrides_for(name: str, overrides: Sequence[str]) -> Cells:
    found = (cells for pattern, cells in map(parse_override, overrides) if _matches(name, pattern))
    return {key: value for cells in found for key, value in cells.items()}


class ChannelMap:
    """The rows of a map, indexed so that one row for each channel of a large fleet stays cheap."""

    def __init__(self, rows: Sequence[MapRow] = ()) -> None:
        self.rows = rows
        self._by_source: defaultdict[str, list[MapRow]] = defaultdict(list)
        for row in rows:
            self._by_source[row.source].append(row)
        self._source_patterns = [it for it in self._by_source if is_pattern(it)]
        self.ids = {row.id: (row.source, row.channel) for row in rows if row.id is not None}

    def rows_of(self, source: str) -> list[MapRow]:
        patterns = {"", source, *(it for it in self._source_patterns if fnmatchcase(source, it))}
        return sorted(row for it in patterns for row in self._by_source.get(it, ()))

    def matches(self, source: str, names: Sequence[str]) -> Iterator[tuple[MapRow, list[str]]]:
        """The source's rows, each with the channels that it is about. A channel's name is no pattern."""
        known = set(names)
        for row in self.rows_of(source):
            if row.channel in known:
                yield row, [row.channel]
            elif is_pattern(pattern := row.channel or "*"):
                yield row, [name for name in names if fnmatchcase(name, pattern)]
            else:
                yield row, []

    def idle_rows(self, names: Mapping[str, Iterable[str]]) -> list[MapRow]:
        """The rows that seem to be about one of these sources, and match none of their channels."""
        found = [match for source, its in names.items() for match in self.matches(source, list(its))]
        sources = {_loosely(source) for source in names}
        found += [
            (row, []) for cell, rows in self._by_source.items() if _loosely(cell) in sources for row in rows
        ]
        used = {row.line for row, matched in found if matched}
        return sorted({row.line: row for row, _ in found if row.line not in used}.values())

    def cells(self, source: str, names: Sequence[str]) -> list[Cells]:
        found: dict[str, Cells] = {name: {} for name in names}
        for row, matched in self.matches(source, names):
            for name in matched:
                found[name] |= row.cells
        return [found[name] for name in names]


def _text(cell: str) -> str:
    quoted = cell.startswith("'") and _NEEDS_APOSTROPHE.fullmatch(cell[1:])
    return cell[1:] if quoted else cell.strip()


def _number(column: str, text: str, unclear_marks: str) -> float:
    lowest, highest, wanted = _RANGES[column]
    if (match := re.fullmatch(r"-?[1-9]\d{0,2}([.,])\d{3}", text)) and match[1] in unclear_marks:
        raise ValueError(f"{column} {text!r} can be read in two ways; drop the mark, or add a decimal")
    try:
        number = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        number = math.nan
    if not (math.isfinite(number) and lowest <= number <= highest):
        raise ValueError(f"{column} is {text[:40]!r}; write {wanted}, with no unit or thousands separator")
    return number


def _row(line: int, texts: dict[str, str], unclear_marks: str) -> MapRow:
    source, channel, number = (texts.pop(key, "") for key in ("source", "channel", "id"))
    cells: Cells = {
        key: _number(key, it, unclear_marks) if key in _RANGES else it for key, it in texts.items()
    }
    if "role" in texts:
        if (role := _role(texts["role"])) is None:
            raise ValueError(f"the role {texts['role'][:40]!r} is unknown; choose from {', '.join(ROLES)}")
        cells |= role
    if "phase" in texts:
        cells["phase"] = texts["phase"].lower()
        if cells["phase"] not in get_args(Phase):
            raise ValueError(
                f"phase is {texts['phase'][:40]!r}; choose from {', '.join(get_args(Phase)[1:])}"
            )
    if not cells.get("low", -math.inf) < cells.get("high", math.inf):
        raise ValueError(f"low ({cells['low']:g}) must lie below high ({cells['high']:g})")
    if number and not (re.fullmatch(r"[0-9]{1,19}(\.0)?", number) and source and channel):
        raise ValueError("an id is a whole number, on a row that names its source and its channel")
    return MapRow(line, source, channel, cells, int(number.removesuffix(".0")) if number else None)


def _key(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().lower())


def _columns(header: Sequence[str], warn: Callable[[str], None]) -> list[str]:
    columns = list(map(_key, header))
    for column in columns:
        if column in COLUMNS and columns.count(column) > 1:
            raise ValueError(f"there are two columns called {column!r}; keep one")
        if column not in COLUMNS and not _REMARKS.fullmatch(column):
            alike = [it for it in COLUMNS if len(column) > 2 and it.startswith(column)]
            alike += difflib.get_close_matches(column, COLUMNS, 1, 0.8)
            if alike and alike[0] not in columns:
                raise ValueError(f"no column of a map is called {column!r}; is {alike[0]!r} meant?")
            warn(f"the column {column[:40]!r} is not one of a map's, and is not used")
    return columns


def _header_at(lines: Sequence[str]) -> tuple[int, str]:
    """The header's place among the lines, and the separator that it shows."""
    for at, line in enumerate(lines[:100]):
        for separator in sorted(",;\t", key=line.count, reverse=True):
            if {"source", "channel"} & {_key(cell.strip().strip('"')) for cell in line.split(separator)}:
                return at, separator
    raise UserError("it has no header with the column 'channel'; start from `inspect FILE --draft-map`")


def _rows(text: str, path: Path) -> Iterator[MapRow]:
    lines = io.StringIO(text, newline="").readlines()
    above, separator = _header_at(lines)
    reader = csv.reader(lines[above:], delimiter=separator, skipinitialspace=True, strict=True)
    # Between semicolons a comma is the decimal mark, and where one is used, 230.000 may be either.
    has_decimal_comma = separator != "," and re.search(
        rf'{separator}"?-?\d+,\d+"?({separator}|\r|$)', text, re.MULTILINE
    )
    unclear_marks = "," * (separator != ";") + "." * bool(has_decimal_comma)
    line, ids = above + 1, dict[int, MapRow]()
    try:
        columns = _columns(next(reader), lambda message: log.warning("%s: %s", path, message))
        line = above + reader.line_num + 1
        for cells in reader:
            texts = {
                key: it for key, it in zip(columns, map(_text, cells), strict=False) if it and key in COLUMNS
            }
            is_comment = "".join(cells[:1]).startswith("#")
            if not is_comment and "".join(cells[len(columns) :]).strip():
                raise ValueError(
                    f"it has more cells than the header; put quotes round a cell with {separator!r}"
                )
            if texts and not is_comment:
                yield (row := _row(line, texts, unclear_marks))
                if row.id is not None and (first := ids.setdefault(row.id, row))[1:3] != row[1:3]:
                    raise ValueError(f"line {first.line} gives the id {row.id} to another channel")
            line = above + reader.line_num + 1
    except (ValueError, csv.Error) as error:
        raise UserError(f"line {line}: {error}") from None


def read_map(path: Path) -> ChannelMap:
    with path.open("rb") as file:
        data = file.read(MAX_MAP_BYTES + 1)
    try:
        if len(data) > MAX_MAP_BYTES:
            raise UserError(f"a map may have {MAX_MAP_BYTES >> 20} MiB; use patterns for rows that are alike")
        return ChannelMap(list(_rows(data.decode("utf-8-sig"), path)))
    except UnicodeError:
        raise UserError(f"{path}: the map is not UTF-8 text; save it as 'CSV UTF-8'") from None
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _cell(value: object) -> str:
    if not isinstance(value, str):
        return "" if value is None else repr(value).removesuffix(".0")
    return "'" + value if _NEEDS_APOSTROPHE.fullmatch(value) else value


def draft_map(sources: Mapping[str, Iterable[Channel]], given: ChannelMap) -> str:
    """A map that says what `sources` say, with the ids of the map that was `given`."""
    homes = defaultdict(set)
    for source, channels in sources.items():
        for channel in channels:
            homes[channel.pmu].add(source)
    ids = {place: number for number, place in given.ids.items()}
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(COLUMNS)
    for source, channels in sources.items():
        named = {row.cells.get("pmu") for row in given.rows_of(source)}
        # As a pattern, so that it matches no other source and starts no comment.
        pattern = re.sub("^#", "[#]", glob.escape(source))
        for channel in channels:
            # One name in two sources would make one PMU of them, which only the user can say.
            is_plain = channel.role not in NOT_ELECTRICAL and len(homes[channel.pmu]) == 1
            row = {
                "source": pattern,
                "channel": channel.name,
                "role": role_name(channel),
                "pmu": channel.pmu if is_plain or channel.pmu in named else "",
                "id": ids.get((source, channel.name)),
            }
            writer.writerow(_cell(row[key] if key in row else getattr(channel, key)) for key in COLUMNS)
    return text.getvalue()
