"""What a CSV file needs so that a spreadsheet takes it as data."""

import re

# Where the list separator is a semicolon, a cell also starts after each semicolon and line break.
_BEFORE_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])")


def as_text(cell: str) -> str:
    """With an apostrophe wherever a spreadsheet would start a formula."""
    return _BEFORE_FORMULA.sub(r"\1'", cell)
