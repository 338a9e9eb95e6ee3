"""The desk in office: episodes, verdicts and acts in; queue items out, each exactly once."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from stream_ad.errors import UserError
from stream_ad.records import Episode, Feedback, Item, Verdict
from stream_ad.service import wire
from stream_ad.service.dead_letters import DeadLetters
from stream_ad.service.desk.state import POSITIONS, DeskState, decode_positions, encode_positions
from stream_ad.service.kafka import (
    Admin,
    Consumer,
    GroupConsumer,
    Message,
    Producer,
    TopicPartition,
    Unreachable,
)
from stream_ad.service.monitoring import metrics
from stream_ad.service.monitoring.health import LoopHealth
from stream_ad.service.monitoring.reports import Receipt
from stream_ad.service.settings import KafkaSettings
from stream_ad.triage.desk import Desk

log = logging.getLogger(__name__)

_SAVE_S = 10  # how long input that gave no item may stay uncommitted; a restart reads it again
_MESSAGES_A_STEP = 1000  # so that a backlog's first alerts do not wait for its end
_UNKNOWN_ITEM = "the desk does not know this item: it is too old to be remembered, or the desk was reset"


@contextmanager
def fenced_producer(kafka: KafkaSettings, health: LoopHealth) -> Iterator[Producer]:
    """Shuts out the last desk and ends its transaction, so the state must be read after this."""
    with Producer(kafka, health.output_patience, transactional_id=kafka.desk_group) as producer:
        try:
            producer.fence()
        except Unreachable as error:
            with Admin(kafka) as admin:
                cause = admin.why_no("transactions")
            raise Unreachable(cause or f"the desk cannot begin a transaction: {error}") from error
        yield producer


class ActiveDesk:
    def __init__(
        self, desk: Desk, producer: Producer, topic_ids: Mapping[str, str], dead_letter_bytes: int
    ) -> None:
        self.desk, self.topic_ids = desk, topic_ids
        self.sent_at = time.time()  # Kafka's timestamp of the last message read
        self._producer, self._topics = producer, producer.settings.topics
        self._dead_letters = DeadLetters(producer, dead_letter_bytes)
        for topic in (self._topics.queue, self._topics.desk_state):
            producer.partition_count(topic)  # not on the first alert's time
        with Consumer(producer.settings) as consumer:
            self._state = DeskState.read(consumer)
        self.committed_parts = self._state.parts
        parts = dict(self._state.parts)
        try:
            self._positions = decode_positions(parts.pop(POSITIONS, None), topic_ids)
            if parts:
                desk.restore(parts)
        except UserError as error:
            raise UserError(f"{self._topics.desk_state}: {error}; or use `stream-ad reset --desk`") from error
        self._unsaved_since: float | None = None
        self._refused: list[tuple[Message, str]] = []
        self._counted = Counter(desk.counts)

    def start(self, assignment: list[TopicPartition], consumer: GroupConsumer) -> None:
        ends = consumer.end_offsets(assignment)
        for partition, first in consumer.first_offsets(assignment).items():
            position = self._positions.get(partition, first)
            if position > ends[partition]:
                log.warning("desk: %s was cut short: reading it from the start", partition.topic)
                position = first
            elif position < first:
                metrics.LOST_MESSAGES.inc(first - position)
                log.warning("desk: Kafka removed %d unread messages of %s", first - position, partition.topic)
            self._positions[partition] = max(first, position)
            consumer.start(partition, self._positions[partition])

    def step(self, messages: list[Message]) -> list[Receipt]:
        """Call it with none, too, as time passes. Returns a receipt for each verdict and act."""
        receipts = []
        for start in range(0, len(messages) or 1, _MESSAGES_A_STEP):
            receipts += self._step(messages[start : start + _MESSAGES_A_STEP])
        return receipts

    def commit(self, items: list[Item]) -> None:
        with metrics.STAGE_SECONDS.labels("commit").time(), self._producer.transaction():
            for item in items:
                self._producer.send(self._topics.queue, item.id.encode(), wire.encode(item), wire.HEADERS)
            for message, reason in self._refused:
                self._dead_letters.send(message, reason)
            positions = encode_positions(self._positions, self.topic_ids)
            self._state.write(self.desk.snapshot() | {POSITIONS: positions}, self._producer)
        self.committed_parts = self._state.parts
        self._unsaved_since, self._refused = None, []

    def _step(self, messages: list[Message]) -> list[Receipt]:
        now = time.time()
        with metrics.STAGE_SECONDS.labels("desk").time():
            items, receipts = self._give(messages, now)
        self._unsaved_since = self._unsaved_since or (now if messages else None)
        if items or self._refused or now - (self._unsaved_since or now) > _SAVE_S:
            self.commit(items)
            self._observe_latency(items, messages)
        self._count()
        return receipts

    def _give(self, messages: list[Message], now: float) -> tuple[list[Item], list[Receipt]]:
        """Episodes go first, as feedback may name their items. Then each feedback, to see how it fares."""
        episodes, items, receipts = list[Episode](), list[Item](), list[Receipt]()
        for message in messages:
            self._positions[message.origin], self.sent_at = message.offset + 1, message.sent_at
            if message.topic == self._topics.episodes:
                try:
                    episodes.append(wire.decode_episode(message))
                except wire.BadMessage as error:
                    self._refused.append((message, str(error)))
        items += self.desk.step(episodes, now)
        for message in messages:
            if message.topic != self._topics.episodes:
                refusal = self._give_feedback(message, items, now)
                receipts.append(Receipt(message.topic, message.partition, message.offset, refusal))
        return items, receipts

    def _give_feedback(self, message: Message, items: list[Item], now: float) -> str:
        """Adds the revisions that it causes. Returns why it had no effect, if so."""
        try:
            feedback: Feedback | wire.Retire = (
                wire.decode_act if message.topic == self._topics.acts else wire.decode_verdict
            )(message)
        except wire.BadMessage as error:
            self._refused.append((message, str(error)))
            return str(error)
        if isinstance(feedback, wire.Retire):  # the detectors' business
            return ""
        if isinstance(feedback, Verdict):
            metrics.VERDICTS.labels(feedback.verdict or "undone").inc()
        unknown = self.desk.counts["unknown_ids"]
        items += self.desk.step([feedback], now)
        return _UNKNOWN_ITEM if self.desk.counts["unknown_ids"] > unknown else ""

    def _observe_latency(self, items: list[Item], messages: list[Message]) -> None:
        alerts = {episode.encode() for item in items if item.priority == "alert" for episode in item.episodes}
        for message in messages:
            if message.key in alerts and (input_time := dict(message.headers).get("input_time")):
                with suppress(ValueError):
                    metrics.ALERT_LATENCY.observe(max(0, time.time() - float(input_time)))

    def _count(self) -> None:
        grown, self._counted = self.desk.counts - self._counted, Counter(self.desk.counts)
        metrics.UNKNOWN_IDS.inc(grown["unknown_ids"])
        metrics.DEMOTED.inc(grown["demoted"])
        for name, count in grown.items():
            if name.startswith("items:"):
                metrics.ITEMS.labels(*name.split(":")[1:]).inc(count)
