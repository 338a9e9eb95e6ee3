"""`stream-ad demo`."""

import math
import signal
import threading

import click

from stream_ad.cli.options import settings_option
from stream_ad.console.settings import HttpSettings
from stream_ad.service.settings import KafkaSettings


@click.command()
@click.option("--seconds", type=click.FloatRange(0), help="Stop after this long. [default: at Ctrl-C]")
@settings_option("http", HttpSettings)
@settings_option("kafka", KafkaSettings, optional=True)
def demo(seconds: float | None, http: HttpSettings, kafka: KafkaSettings | None) -> None:
    """Watch a simulated grid, with faults and attacks. Needs no broker, and uses one if given."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())

    from replay.demo.runner import play_here, play_through_kafka

    seconds = math.inf if seconds is None else seconds
    if kafka:
        play_through_kafka(seconds, http, kafka, stop)
    else:
        play_here(seconds, http, stop)
