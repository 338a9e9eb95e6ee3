"""`stream-ad replay`."""

import signal
from dataclasses import dataclass
from pathlib import Path

import click

from replay.playback.settings import ReplaySettings
from stream_ad.cli.options import files_argument, settings_option
from stream_ad.cli.process import tune_for_kafka
from stream_ad.errors import UserError
from stream_ad.service.bridge.settings import Endpoint
from stream_ad.service.settings import KafkaSettings
from stream_ad.settings import setting
from stream_ad.telemetry.read_settings import ReadSettings
from stream_ad.telemetry.role_settings import RoleSettings


@dataclass(frozen=True, repr=False)
class _KafkaIfAny(KafkaSettings):
    bootstrap: str = setting("", "Kafka brokers, separated by commas.", metavar="HOST:PORT")

    def __post_init__(self) -> None:
        if self.bootstrap:
            super().__post_init__()


@click.command()
@files_argument
@settings_option("settings", ReplaySettings)
@settings_option("kafka", _KafkaIfAny)
@settings_option("reading", ReadSettings)
@settings_option("roles", RoleSettings)
def replay(
    files: tuple[Path, ...],
    settings: ReplaySettings,
    kafka: KafkaSettings,
    reading: ReadSettings,
    roles: RoleSettings,
) -> None:
    """Send recordings to Kafka, or serve one as a PMU.

    Two names need no file: kdd99 is downloaded, and grid is an endless simulation of healthy PMUs.
    """
    from replay.playback.player import Player

    if not settings.serve and not kafka.bootstrap:
        raise UserError(
            "replay needs somewhere to send: give --bootstrap HOST:PORT or --serve tcp://127.0.0.1:4712"
        )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if settings.serve:
        Player(files, reading, settings, roles).serve(Endpoint.parse(settings.serve))
    else:
        tune_for_kafka()
        Player(files, reading, settings, roles).publish(kafka)
