"""`stream-ad topics` and `reset`."""

import math
from datetime import UTC, datetime

import click

from stream_ad.cli.options import settings_option
from stream_ad.errors import UserError
from stream_ad.service.settings import KafkaSettings


@click.command()
@click.option("--create", is_flag=True, help="Create those that are missing, instead of printing.")
@settings_option("kafka", KafkaSettings)
def topics(create: bool, kafka: KafkaSettings) -> None:
    """Print the commands that create the topics, for a cluster where workers may not."""
    from stream_ad.service.topics import ensure_topics, plan_topics

    if create:
        ensure_topics(kafka)
        return
    for name, partitions, config, _ in plan_topics(kafka):
        options = "".join(f" --config {key}={value}" for key, value in config.items())
        click.echo(
            f"kafka-topics.sh --bootstrap-server '{kafka.bootstrap}' --create --if-not-exists "
            f"--topic {name} --partitions {partitions}{options}"
        )


def _moment(text: str) -> float:
    if text in ("earliest", "latest"):
        return 0.0 if text == "earliest" else math.inf
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise UserError(
            f"--to {text!r}: write earliest, latest or a time such as 2026-05-01T12:00Z"
        ) from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


@click.command()
@click.option("--to", metavar="earliest|latest|TIME", help="Forget every baseline, and read on from there.")
@click.option(
    "--forget",
    metavar="SOURCE",
    multiple=True,
    help="Forget one source only, even while workers run. Repeatable.",
)
@click.option("--desk", is_flag=True, help="Clear the queue, and forget its verdicts and the spent budget.")
@settings_option("kafka", KafkaSettings)
def reset(to: str | None, forget: tuple[str, ...], desk: bool, kafka: KafkaSettings) -> None:
    """Rewind, skip ahead or start afresh. Stop the workers first, except for --forget."""
    from stream_ad.service.reset import forget_sources, require_stopped, reset_desk, reset_detectors

    if not (to or forget or desk):
        raise UserError("say what to reset: --to, --forget or --desk")
    start = _moment(to) if to else None
    if to or desk:
        require_stopped(kafka)
    if start is not None:
        reset_detectors(kafka, start)
    elif forget:
        forget_sources(kafka, forget)
    if desk:
        reset_desk(kafka)
    click.echo("Done. Start the workers again." if to or desk else "Done.", err=True)
