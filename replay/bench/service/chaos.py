"""`stream-ad bench chaos`: kill workers and brokers, and compare with an undisturbed run."""

import click

from replay.bench.output import print_rows
from stream_ad.cli.options import json_option


@click.command()
@click.option("--kills", default=30, type=click.IntRange(1), show_default=True, help="Workers to kill -9.")
@click.option(
    "--brokers", default=3, type=click.IntRange(1, 5), show_default=True, help="Each with a replica."
)
@click.option("--broker-restarts", default=3, type=click.IntRange(0), show_default=True)
@click.option("--session-timeout", default=3.0, show_default=True, help="Of the workers, in seconds.")
@click.option("--seed", default=0, type=click.IntRange(0), show_default=True)
@json_option
def chaos(
    kills: int, brokers: int, broker_restarts: int, session_timeout: float, seed: int, as_json: bool
) -> None:
    """Two workers, four partitions and 1% bad messages. Exits with 1 if anything was lost or repeated."""
    from replay.bench.service.chaos_trial import run_chaos

    figures, faults = run_chaos(kills, brokers, broker_restarts, session_timeout, seed)
    rows = [{"figure": name, "value": value} for name, value in (figures | faults).items()]
    print_rows("Chaos", [figures | faults] if as_json else rows, as_json)
    if any(faults.values()):
        raise SystemExit(1)
