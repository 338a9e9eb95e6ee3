"""`stream-ad bridge`: a PMU's C37.118 stream into Kafka."""

import signal
import threading
from urllib.parse import urlsplit

import click

from stream_ad.cli.options import settings_option
from stream_ad.cli.process import tune_for_kafka
from stream_ad.errors import UserError
from stream_ad.service.bridge.settings import BridgeSettings, Endpoint
from stream_ad.service.settings import KafkaSettings


def _serve_metrics(address: str) -> None:
    from prometheus_client import start_http_server

    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError("not an address")
        start_http_server(parts.port, parts.hostname)
    except (OSError, ValueError) as error:
        raise UserError(f"--http {address}: {error}; write HOST:PORT with a port that is free") from None


@click.command()
@click.argument("url", metavar="tcp://HOST:PORT|udp://HOST:PORT")
@settings_option("settings", BridgeSettings)
@settings_option("kafka", KafkaSettings)
def bridge(url: str, settings: BridgeSettings, kafka: KafkaSettings) -> None:
    """Publish a PMU's or a concentrator's IEEE C37.118 stream to Kafka."""
    from stream_ad.service.bridge.loop import Bridge

    stop = threading.Event()
    running = Bridge(Endpoint.parse(url), settings, stop)
    if settings.http:
        _serve_metrics(settings.http)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    tune_for_kafka()
    running.run(kafka)
