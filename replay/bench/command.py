"""`stream-ad bench`: one subcommand for each benchmark."""

import click

from stream_ad.cli.lazy import LazyGroup

BENCHMARKS = {
    "field": "replay.bench.field:field",
    "faults": "replay.bench.faults:faults",
    "skab": "replay.bench.water:skab",
    "batadal": "replay.bench.water:batadal",
    "kdd99": "replay.bench.kdd99:kdd99",
    "ics": "replay.bench.ics:ics",
    "tables": "replay.bench.tables:tables",
    "members": "replay.bench.tables:members",
    "discovery": "replay.bench.discovery:discovery",
    "triage": "replay.bench.triage:triage",
    "speed": "replay.bench.speed:speed",
    "chaos": "replay.bench.chaos:chaos",
    "soak": "replay.bench.soak:soak",
}


@click.group(cls=LazyGroup, targets=BENCHMARKS)
def bench() -> None:
    """Measure detection, triage and speed beside other methods."""
