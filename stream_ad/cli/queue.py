"""`stream-ad queue`."""

import click

from stream_ad.cli.options import json_option, settings_option
from stream_ad.service.settings import KafkaSettings


@click.command()
@settings_option("kafka", KafkaSettings)
@json_option
def queue(kafka: KafkaSettings, as_json: bool) -> None:
    """Print the last revision of each item on the queue."""
    from stream_ad.console.table import print_items
    from stream_ad.service.client import read_queue

    print_items(read_queue(kafka), as_json)
