"""`stream-ad label`, `accept` and `shelve`."""

import os
import time
from typing import get_args

import click

from stream_ad.cli.options import settings_option
from stream_ad.errors import UserError
from stream_ad.records import MAX_NOTE, Accept, Feedback, Judgement, Shelve, Verdict
from stream_ad.service.settings import KafkaSettings
from stream_ad.settings import Span

_item_argument = click.argument("item_id", metavar="ID")
_by_option = click.option(
    "--by", default=lambda: os.environ.get("USER", ""), help="Who says so.  [default: your login name]"
)


def _give(kafka: KafkaSettings, feedback: Feedback, outcome: str) -> None:
    from stream_ad.service.client import give_feedback

    waits = "" if give_feedback(kafka, feedback) else " (stored; it takes effect when a desk runs)"
    click.echo(outcome + waits, err=True)


@click.command()
@_item_argument
@click.argument("verdict", type=click.Choice(get_args(Judgement)))
@click.option("--note", default="", help="A remark to keep with the verdict.")
@_by_option
@settings_option("kafka", KafkaSettings)
def label(item_id: str, verdict: Judgement, note: str, by: str, kafka: KafkaSettings) -> None:
    """Give an item a verdict. The last one counts."""
    from stream_ad.service.client import find_item

    if len(note) > MAX_NOTE:
        raise UserError(f"the note is over {MAX_NOTE:,} characters: shorten it")
    item = find_item(kafka, item_id)
    _give(kafka, Verdict(id=item.id, verdict=verdict, by=by, note=note), f"{item.id}: {verdict}")


@click.command()
@_item_argument
@click.option("--undo", is_flag=True, help="Go back to the level from before.")
@_by_option
@settings_option("kafka", KafkaSettings)
def accept(item_id: str, undo: bool, by: str, kafka: KafkaSettings) -> None:
    """Take the level that an item's sources have now as normal."""
    from stream_ad.service.client import find_item
    from stream_ad.triage.answers import why_not_acceptable

    item = find_item(kafka, item_id)
    if not undo and (refusal := why_not_acceptable(item)):
        raise UserError(f"{item.id}: {refusal}; to dismiss it, use `stream-ad label {item.id} normal`")
    act = Accept(id=item.id, episodes=item.episodes, sources=item.sources, undo=undo, by=by)
    _give(kafka, act, f"{item.id}: {'no longer accepted' if undo else 'accepted'}")


@click.command()
@click.argument("source")
@click.option(
    "--for", "span", required=True, metavar="SPAN", help="60s, 10m, 2h or a number of rows; 0 ends it."
)
@_by_option
@settings_option("kafka", KafkaSettings)
def shelve(source: str, span: str, by: str, kafka: KafkaSettings) -> None:
    """Declare maintenance on a source: no items and no learning."""
    from stream_ad.service.topics import ensure_topics

    length = Span() if span.strip() in ("0", "0s") else Span.parse(span)
    ensure_topics(kafka, kafka.topics.acts, kafka.topics.fleet)
    act = Shelve(source=source, seconds=length.seconds, rows=length.rows, by=by, time=time.time())
    outcome = f"shelved for {span}{' rows' * bool(length.rows)}" if length != Span() else "no longer shelved"
    _give(kafka, act, f"{source}: {outcome}")
