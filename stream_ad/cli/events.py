"""`stream-ad events`."""

import math
import time
from datetime import UTC, datetime

import click

from stream_ad.cli.options import json_option, settings_option
from stream_ad.errors import UserError
from stream_ad.service.settings import KafkaSettings
from stream_ad.settings import Span


def _unix_time(flag: str, text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        if text[-1:] in ("s", "m", "h", "d"):
            return time.time() - Span.parse(text).seconds
        raise UserError(
            f"{flag} {text!r}: write a span such as 2h, or a time such as 2026-05-01T12:00Z"
        ) from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


@click.command()
@click.option(
    "--since", metavar="SPAN|TIME", help="Only events of the last 10m, 2h or 7d, or from that time on."
)
@click.option("--until", metavar="SPAN|TIME", help="Only events up to that long ago, or up to that time.")
@click.option(
    "--place", default="", metavar="NAME", help="Only events at a PMU or source with this in its name."
)
@settings_option("kafka", KafkaSettings)
@json_option
def events(since: str | None, until: str | None, place: str, kafka: KafkaSettings, as_json: bool) -> None:
    """Print the event log, oldest first: every change that was seen, routine ones too."""
    from stream_ad.console.table import print_events
    from stream_ad.service.events import EventQuery, read_events

    first = _unix_time("--since", since) if since else -math.inf
    last = _unix_time("--until", until) if until else math.inf
    print_events(read_events(kafka, EventQuery(first, last, place)), as_json)
