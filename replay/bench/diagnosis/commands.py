"""`bench events` and `bench sources`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from replay.bench.detection.comparison import files_in
from replay.bench.grid_options import grid_options
from replay.bench.output import Row, print_rows
from replay.simulator.andes.case import FILES
from stream_ad.cli.options import json_option

if TYPE_CHECKING:
    from replay.bench.diagnosis.grids import Grid

_recordings = click.argument("recordings", nargs=-1, type=click.Path(path_type=Path))


def _loaded(names: Sequence[str], cache: Path | None, trials: int) -> list["Grid"]:
    from replay.bench.diagnosis.grids import Grid

    return [Grid(name, cache) for name in dict.fromkeys(names or FILES) if trials]


def _by_grid(trials: Sequence[Any], summary: Callable[[Sequence[Any]], Row]) -> list[Row]:
    grids = list(dict.fromkeys(it.grid.name for it in trials))
    return [
        {"grid": grid, **summary([it for it in trials if grid in (it.grid.name, "all")])}
        for grid in (grids if len(grids) < 2 else [*grids, "all"])
    ]


def _print(tables: dict[str, list[Row]], as_json: bool) -> None:
    for title, rows in tables.items():
        if rows:
            print_rows(title, rows, as_json)


@click.command()
@_recordings
@click.option("--events", "count", default=200, show_default=True, type=click.IntRange(0), help="In all.")
@grid_options
@json_option
def events(
    recordings: tuple[Path, ...],
    count: int,
    grids: tuple[str, ...],
    seed: int,
    cache: Path | None,
    misses: bool,
    as_json: bool,
) -> None:
    """The type, place and damping of events, on grids that ANDES simulates and in known RECORDINGS."""
    from replay.bench.diagnosis import event_trials as judge
    from replay.bench.diagnosis.recordings import recording_rows

    files, loaded = files_in(recordings), _loaded(grids, cache, count)
    trials = list(judge.event_trials(loaded, count, seed))
    linear = list(judge.linear_trials(loaded, count // 4, seed))
    wrong = [
        it for it in trials if misses and not (len(it.alerts) == 1 and it.is_right(it.item) and it.is_near())
    ]
    tables = {
        "Events": _by_grid(trials, judge.diagnosed),
        "Damping after faults and losses": _by_grid(trials, judge.damped),
        "Damping after linear steps": _by_grid(linear, judge.damped),
        "Recordings": list(recording_rows(files, "disturbance")),
        "Wrong cases": [it.case() for it in wrong],
    }
    _print(tables, as_json)


@click.command()
@_recordings
@click.option(
    "--forced", "count", default=60, show_default=True, type=click.IntRange(0), help="Oscillations in all."
)
@grid_options
@json_option
def sources(
    recordings: tuple[Path, ...],
    count: int,
    grids: tuple[str, ...],
    seed: int,
    cache: Path | None,
    misses: bool,
    as_json: bool,
) -> None:
    """Oscillations' sources, on grids that ANDES simulates, in contest cases and in known RECORDINGS."""
    from replay.bench.diagnosis import source_trials as judge
    from replay.bench.diagnosis.recordings import contest_rows, recording_rows

    files, loaded = files_in(recordings), _loaded(grids, cache, count)
    trials = list(judge.forced_trials(loaded, count, seed))
    tables = {
        f"Forced oscillations, PMUs {placing}": _by_grid(
            [it for it in trials if it.placing == placing], judge.located
        )
        for placing in judge.PLACINGS
    }
    tables["Contest cases"] = list(contest_rows(files))
    tables["Recordings"] = list(recording_rows(files, "oscillation"))
    tables["Wrong cases"] = [
        it.case() for it in trials if misses and not (len(it.alerts) == 1 and it.is_right(it.alerts))
    ]
    _print(tables, as_json)
