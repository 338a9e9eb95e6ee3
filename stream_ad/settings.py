"""What the layers need to declare their settings; `cli.options` turns those into flags."""

import re
from dataclasses import dataclass, field
from typing import Any

from stream_ad.errors import UserError

_UNIT_S = {"s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}


def setting(default: Any, help: str, *, flag: str | None = None, **option: Any) -> Any:
    """A dataclass field that is also a flag, a `STREAM_AD_*` variable and a TOML key.

    `option` goes to `click.option`. Pass `dataclasses.MISSING` as the default of a required setting.
    """
    return field(default=default, metadata={"help": help, "flag": flag, "option": option})


@dataclass(frozen=True)
class Span:
    """A stretch of a source's data that lasts at least `seconds` and holds at least `rows`."""

    seconds: float = 0.0
    rows: int = 0

    @classmethod
    def parse(cls, text: str) -> "Span":
        """Read `60s`, `10m`, `2h`, `1d` or a bare number of rows."""
        match = re.fullmatch(r"(\d+)|(\d+(?:\.\d+)?)([smhd])", text.strip())
        if not match or not float(match[1] or match[2]):
            raise UserError(f"{text!r} is not a span: write 60s, 10m, 2h or a number of rows")
        return cls(rows=int(match[1])) if match[1] else cls(seconds=float(match[2]) * _UNIT_S[match[3]])
