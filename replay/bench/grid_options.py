"""The options that the benchmarks on ANDES grids share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from replay.simulator.andes.case import FILES

_OPTIONS = (
    click.option(
        "--grid", "grids", multiple=True, type=click.Choice(list(FILES)), help="Repeatable.  [default: all]"
    ),
    click.option(
        "--seed", default=0, show_default=True, type=click.IntRange(0), help="Of times, sizes and PMUs."
    ),
    click.option(
        "--cache",
        type=click.Path(file_okay=False, path_type=Path),
        help="Where ANDES's responses are kept.  [default: ~/.cache/stream-ad/andes]",
    ),
    click.option("--misses", is_flag=True, help="List each wrong case."),
)


def grid_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
