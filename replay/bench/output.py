"""How every benchmark prints its figures."""

from collections.abc import Mapping, Sequence

import click
import msgspec

Row = Mapping[str, object]


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return (
        f"{value:,.0f}"
        if isinstance(value, float) and abs(value) >= 1000
        else (f"{value:.4g}" if isinstance(value, float) else str(value))
    )


def print_rows(title: str, rows: Sequence[Row], as_json: bool) -> None:
    """One JSON object a line, or a Markdown table that can go into the docs as it is."""
    if as_json:
        for row in rows:
            click.echo(msgspec.json.encode(row, enc_hook=lambda number: number.item()))
        return
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, *([_cell(row.get(column)) for column in columns] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    click.echo(f"{title}\n")
    for cells in lines:
        click.echo("| " + " | ".join(map(str.ljust, cells, widths)) + " |")
    click.echo()
