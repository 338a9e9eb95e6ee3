"""Overrides for each guess that the file reader makes."""

import codecs
import math
from dataclasses import dataclass
from typing import Literal
from zoneinfo import ZoneInfo

from stream_ad.errors import UserError
from stream_ad.settings import setting

DateOrder = Literal["dmy", "mdy", "ymd"]
TimeUnit = Literal["s", "ms", "us", "ns", "min", "h", "excel", "ticks"]


@dataclass(frozen=True)
class ReadSettings:
    rate: float | None = setting(None, "Records a second, for a file with no clock.", metavar="HZ")
    timezone: str | None = setting(
        None, "Zone of stamps that name none, such as Europe/Madrid. [default: UTC]", metavar="ZONE"
    )
    time_column: str | None = setting(None, "Column that holds the time, or 'none'.", metavar="NAME")
    time_unit: TimeUnit | None = setting(None, "Unit of a time that is written as a number.")
    date_order: DateOrder | None = setting(None, "Order of day, month and year in dates like 01/02/24.")
    source_column: str | None = setting(None, "Column that splits a table into sources.", metavar="NAME")
    label_column: str | None = setting(None, "Column that marks anomalous rows.", metavar="NAME")
    signal_column: str | None = setting(None, "Long form: column that names the signal.", metavar="NAME")
    value_column: str | None = setting(None, "Long form: column that holds the value.", metavar="NAME")
    ignore_column: tuple[str, ...] = setting((), "Columns to leave out; repeatable.", metavar="PATTERN")
    separator: str | None = setting(None, "Separator of a text table: a character, 'tab' or 'space'.")
    decimal: Literal[".", ","] | None = setting(None, "Decimal mark of a text table.")
    skip_rows: int = setting(0, "Lines to skip above the header.", metavar="N")
    header_rows: int | None = setting(None, "Lines that the header takes; 0 for none.", metavar="N")
    sheet: str | None = setting(None, "Sheet of a workbook, if not the largest.", metavar="NAME")
    encoding: str = setting("utf-8-sig", "Encoding of a text file, such as cp1252 or utf-16.")

    def __post_init__(self) -> None:
        if self.rate is not None and not 0 < self.rate < math.inf:
            raise UserError(f"--rate {self.rate:g}: give a number of records a second above 0")
        if self.skip_rows < 0 or (self.header_rows or 0) < 0:
            raise UserError("--skip-rows and --header-rows count lines: give 0 or more")
        if self.separator not in (None, "tab", "space") and len(str(self.separator).encode()) != 1:
            raise UserError(f"--separator {self.separator!r}: give one ASCII character, 'tab' or 'space'")
        try:
            ZoneInfo(self.timezone or "UTC")
        except (KeyError, ValueError, OSError):
            raise UserError(f"--timezone {self.timezone!r} is unknown: write it like Europe/Madrid") from None
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise UserError(f"--encoding {self.encoding!r} is unknown: write it like cp1252") from None
