"""`stream-ad bench speed`."""

import functools
from contextlib import ExitStack

import click

from replay.bench.output import print_rows
from stream_ad.cli.options import json_option
from stream_ad.errors import UserError

PARTS = {
    "run": "`run` on a backlog, beside Quix Streams with River",
    "fleet": "`run` on a live fleet: 16 channels, 30 records a second, one record a message",
    "latency": "From a record to its result on Kafka, at half load",
    "publish": "`replay` and `bridge`",
    "start": "Start-up",
    "scan": "`scan`, beside a River loop",
    "policy": "One policy decision",
}


@click.command()
@click.option("--only", type=click.Choice(PARTS), multiple=True, help="Run this part alone. Repeatable.")
@click.option(
    "--scale",
    default=1.0,
    type=click.FloatRange(0, min_open=True),
    show_default=True,
    help="Scales the numbers of records and the fleet. At 1 it all takes about 20 minutes.",
)
@json_option
def speed(only: tuple[str, ...], scale: float, as_json: bool) -> None:
    """Throughput, latency and memory on a local Apache Kafka. Needs Linux, Java and the bench extra."""
    try:
        from replay.bench import speed_commands, speed_stream
    except ModuleNotFoundError as error:
        raise UserError(f"the benchmark needs {error.name}: install stream-ad[bench]") from error
    from replay.bench.rig import local_broker

    with ExitStack() as stack:
        broker = functools.cache(lambda: stack.enter_context(local_broker()).address)
        measures = {
            "run": lambda: speed_stream.backlogs(broker(), scale),
            "fleet": lambda: speed_stream.fleets(broker(), scale),
            "latency": lambda: speed_stream.latencies(broker(), scale),
            "publish": lambda: speed_commands.publishers(broker(), scale),
            "start": lambda: speed_commands.start_ups(broker()),
            "scan": lambda: speed_commands.scans(scale),
            "policy": lambda: speed_commands.decisions(scale),
        }
        for part in only or PARTS:
            print_rows(PARTS[part], list(measures[part]()), as_json)
