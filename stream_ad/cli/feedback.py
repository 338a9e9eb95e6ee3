"""`stream-ad label`, `accept` and `shelve`."""

import os
from typing import get_args

import click

from stream_ad.cli.options import settings_option
from stream_ad.records import Accept, Judgement, Shelve, Verdict
from stream_ad.service.settings import KafkaSettings
from stream_ad.settings import Span

_item_argument = click.argument("item_id", metavar="ID")
_by_option = click.option(
    "--by", default=lambda: os.environ.get("USER", ""), help="Who says so.  [default: your login name]"
)


@click.command()
@_item_argument
@click.argument("verdict", type=click.Choice(get_args(Judgement)))
@click.option("--note", default="", help="A remark to keep with the verdict.")
@_by_option
@settings_option("kafka", KafkaSettings)
def label(item_id: str, verdict: Judgement, note: str, by: str, kafka: KafkaSettings) -> None:
    """Give an item a verdict. The last one counts."""
    from stream_ad.service.client import find_item, send_feedback

    item = find_item(kafka, item_id)
    send_feedback(kafka, Verdict(id=item.id, verdict=verdict, by=by, note=note))
    click.echo(f"{item.id}: {verdict}", err=True)


@click.command()
@_item_argument
@click.option("--undo", is_flag=True, help="Go back to the level from before.")
@_by_option
@settings_option("kafka", KafkaSettings)
def accept(item_id: str, undo: bool, by: str, kafka: KafkaSettings) -> None:
    """Take the level that an item's sources have now as normal."""
    from stream_ad.service.client import find_item, send_feedback

    item = find_item(kafka, item_id)
    send_feedback(kafka, Accept(id=item.id, episodes=item.episodes, sources=item.sources, undo=undo, by=by))
    click.echo(f"{item.id}: {'no longer accepted' if undo else 'accepted'}", err=True)


@click.command()
@click.argument("source")
@click.option(
    "--for", "span", required=True, metavar="SPAN", help="60s, 10m, 2h or a number of rows; 0 ends it."
)
@_by_option
@settings_option("kafka", KafkaSettings)
def shelve(source: str, span: str, by: str, kafka: KafkaSettings) -> None:
    """Declare maintenance on a source: no items and no learning."""
    from stream_ad.service.client import send_feedback
    from stream_ad.service.topics import ensure_topics

    length = Span() if span.strip() in ("0", "0s") else Span.parse(span)
    ensure_topics(kafka, kafka.topics.acts)
    send_feedback(kafka, Shelve(source=source, seconds=length.seconds, rows=length.rows, by=by))
    click.echo(f"{source}: {'no longer shelved' if length == Span() else f'shelved for {span}'}", err=True)
