"""`bench operations`: silence through routine operations, and alerts on real events, on the ANDES grids."""

from pathlib import Path

import click

from replay.bench.grid_options import grid_options
from replay.bench.output import print_rows
from replay.simulator.andes.case import FILES
from stream_ad.cli.options import json_option


@click.command()
@click.option(
    "--routine", default=1000, show_default=True, type=click.IntRange(0), help="Routine operations in all."
)
@click.option("--events", default=200, show_default=True, type=click.IntRange(0), help="Real events in all.")
@grid_options
@json_option
def operations(
    grids: tuple[str, ...],
    routine: int,
    events: int,
    seed: int,
    cache: Path | None,
    misses: bool,
    as_json: bool,
) -> None:
    """Routine operations and real events on grids that ANDES simulates."""
    from replay.bench.detection import operation_trials as trials
    from replay.simulator.andes.build import load_library

    libraries = [load_library(grid, cache) for grid in dict.fromkeys(grids or FILES)]
    for title, runs, summary, wrong in (
        ("Routine operations", trials.routine_runs(libraries, routine, seed), trials.quiet, trials.not_quiet),
        (
            "Real events alerted within 3 s",
            trials.event_runs(libraries, events, seed),
            trials.found,
            trials.missed,
        ),
    ):
        if done := list(runs):
            print_rows(title, trials.by_grid(done, summary), as_json)
        if misses and (rows := [{**run.label(), **row} for run in done for row in wrong(run)]):
            print_rows(f"{title}: wrong cases", rows, as_json)
