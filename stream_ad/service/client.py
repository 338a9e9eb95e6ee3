"""The analyst's side of the topics: read the queue, and answer it."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator

from stream_ad.errors import UserError
from stream_ad.records import Feedback, Item, Shelve, Verdict
from stream_ad.service import wire
from stream_ad.service.kafka import Consumer, Message, Producer, TopicPartition
from stream_ad.service.monitoring.reports import Receipts, decode_report
from stream_ad.service.settings import KafkaSettings
from stream_ad.service.topics import ensure_topics

log = logging.getLogger(__name__)

FEEDBACK_TIMEOUT_S = 8
RECEIPT_TIMEOUT_S = 3  # a live desk answers in a tenth of a second
_POLL_S = 0.25

Place = tuple[str, int, int]  # topic, partition, offset


class Refused(UserError):
    """The desk has read a verdict or an act, and cannot carry it out."""


def items_in(messages: Iterable[Message]) -> Iterator[Item]:
    for message in messages:
        if message.value is not None:  # a tombstone is how an operator has an item deleted
            try:
                yield wire.decode_item(message)
            except wire.BadMessage as error:
                log.warning("%s offset %d is not an item: %r", message.topic, message.offset, str(error))


def existing_partitions(consumer: Consumer, topic: str) -> list[TopicPartition]:
    if not (partitions := consumer.partitions(topic)):
        raise UserError(f"there is no topic {topic}: check --prefix, or start `stream-ad run`")
    return partitions


def read_queue(settings: KafkaSettings, only: str | None = None) -> list[Item]:
    """The last revision of every item, or of the one named, absorbed ones included; oldest item first."""
    with Consumer(settings) as consumer:
        messages = consumer.read(dict.fromkeys(existing_partitions(consumer, settings.topics.queue), 0))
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
    with Consumer(settings, _POLL_S) as consumer:
        consumer.assign(dict.fromkeys(existing_partitions(consumer, settings.topics.queue), 0))
        while not (stop and stop.is_set()):
            yield from items_in(consumer.poll_messages(_POLL_S))


def send_feedback(settings: KafkaSettings, *feedback: Feedback | wire.Retire) -> list[Place]:
    """Returns once Kafka has it all. Each call connects anew, so give it many at once if you have them."""
    topics, sent = settings.topics, []
    with Producer(
        settings, lambda waited_s: waited_s < FEEDBACK_TIMEOUT_S, lookup_timeout_s=FEEDBACK_TIMEOUT_S
    ) as producer:
        for each in feedback:
            topic, partition = (topics.verdicts, None) if isinstance(each, Verdict) else (topics.acts, 0)
            key = each.source if isinstance(each, Shelve | wire.Retire) else each.id
            sent.append(
                (topic, producer.send(topic, key.encode(), wire.encode(each), wire.HEADERS, partition))
            )
        producer.confirm()
    return [(topic, *delivery.place) for topic, delivery in sent]


def give_feedback(settings: KafkaSettings, feedback: Feedback) -> bool:
    """Send it, and wait for the desk's receipt. Raises `Refused` if the desk refuses.

    Returns False if no desk answered in time. Kafka then keeps the feedback for the next one.
    """
    with Consumer(settings) as consumer:
        consumer.assign(consumer.end_offsets(existing_partitions(consumer, settings.topics.fleet)))
        (place,) = send_feedback(settings, feedback)
        deadline = time.monotonic() + RECEIPT_TIMEOUT_S
        while time.monotonic() < deadline:
            for report in map(decode_report, consumer.poll_messages(_POLL_S)):
                for receipt in report.receipts if isinstance(report, Receipts) else []:
                    if (receipt.topic, receipt.partition, receipt.offset) == place:
                        if receipt.refusal:
                            raise Refused(receipt.refusal)
                        return True
    return False
