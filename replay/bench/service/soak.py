"""`stream-ad bench soak`: do a worker's memory, its state and what it writes stay flat?"""

import click

from replay.bench.output import print_rows
from stream_ad.cli.options import json_option


@click.command()
@click.option("--days", default=7, type=click.IntRange(1), show_default=True, help="Of simulated time.")
@click.option("--records", type=click.IntRange(1), help="Shorten the days, to send only about so many.")
@json_option
def soak(days: int, records: int | None, as_json: bool) -> None:
    """Stream regular faults and lasting conditions through a worker with default settings; a row a day."""
    from replay.bench.service.soak_trial import run_soak

    print_rows("Soak", list(run_soak(days, records)), as_json)
