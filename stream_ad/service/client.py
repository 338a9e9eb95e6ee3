"""The analyst's side of the topics: read the queue, and answer it."""

import logging
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from kafka import KafkaConsumer, TopicPartition

from stream_ad.errors import UserError
from stream_ad.records import Feedback, Item, Shelve, Verdict
from stream_ad.service import wire
from stream_ad.service.kafka import consumer, partitions_of, producer, read_to_end
from stream_ad.service.settings import KafkaSettings
from stream_ad.service.topics import ensure_topics

log = logging.getLogger(__name__)

FEEDBACK_TIMEOUT_S = 8


def items_in(messages: Iterable[Any]) -> Iterator[Item]:
    for message in messages:
        if message.value is not None:  # a tombstone is how an operator has an item deleted
            try:
                yield wire.decode_item(message)
            except wire.BadMessage as error:
                log.warning("%s offset %d is not an item: %r", message.topic, message.offset, str(error))


def _assign_queue(reader: KafkaConsumer, settings: KafkaSettings) -> list[TopicPartition]:
    partitions = partitions_of(reader, settings.topics.queue)
    if not partitions:
        raise UserError(
            f"there is no topic {settings.topics.queue}: check --prefix, or start `stream-ad run`"
        )
    reader.assign(partitions)
    return partitions


def read_queue(settings: KafkaSettings, only: str | None = None) -> list[Item]:
    """The last revision of every item, or of the one named, absorbed ones included; oldest item first."""
    with consumer(settings, {"fetch_max_wait_ms": 10}) as reader:
        messages = read_to_end(reader, _assign_queue(reader, settings))
        last = {message.key: message for message in messages if only is None or message.key == only.encode()}
    return list(items_in(last.values()))


def find_item(settings: KafkaSettings, item_id: str) -> Item:
    """The item of that id, or the one that absorbed it."""
    items = read_queue(settings, only=item_id)
    if not items:
        raise UserError(f"{settings.topics.queue} has no item {item_id!r}: take an id from `stream-ad queue`")
    return find_item(settings, items[0].merged_into) if items[0].merged_into else items[0]


def follow_queue(settings: KafkaSettings, stop: threading.Event | None = None) -> Iterator[Item]:
    """Every revision from the start of the queue, then each new one as it comes, until `stop` is set."""
    ensure_topics(settings, settings.topics.queue)
    with consumer(settings) as reader:
        _assign_queue(reader, settings)
        while not (stop and stop.is_set()):
            for messages in reader.poll(250).values():
                yield from items_in(messages)


def send_feedback(settings: KafkaSettings, *feedback: Feedback) -> None:
    """Returns once Kafka has it all. Each call connects anew, so give it many at once if you have them."""
    topics = settings.topics
    with producer(
        settings,
        enable_idempotence=False,
        max_block_ms=FEEDBACK_TIMEOUT_S * 1000,
        max_in_flight_requests_per_connection=1,
    ) as sender:
        sent = [
            sender.send(
                topics.verdicts if isinstance(each, Verdict) else topics.acts,
                wire.encode(each),
                (each.source if isinstance(each, Shelve) else each.id).encode(),
                wire.HEADERS,
                partition=None if isinstance(each, Verdict) else 0,
            )
            for each in feedback
        ]
        for future in sent:
            future.get(FEEDBACK_TIMEOUT_S)
