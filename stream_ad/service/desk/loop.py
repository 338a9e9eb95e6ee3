"""The desk stage on Kafka: episodes, verdicts and acts in; queue items out, each exactly once."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from kafka import KafkaConsumer, TopicPartition
from kafka.coordinator.assignors.abstract import ConsumerProtocolAssignment
from kafka.coordinator.assignors.range import RangePartitionAssignor

from stream_ad.errors import UserError
from stream_ad.records import Episode, Feedback, Item, Verdict
from stream_ad.service import wire
from stream_ad.service.dead_letters import DeadLetters
from stream_ad.service.desk.state import POSITIONS, DeskState, decode_positions, encode_positions
from stream_ad.service.internals import commit_transaction
from stream_ad.service.kafka import consumer, producer
from stream_ad.service.membership import Membership, group_config
from stream_ad.service.monitoring import fleet, gauges, metrics
from stream_ad.service.monitoring.health import Pulse
from stream_ad.service.outbox import Outbox
from stream_ad.service.settings import KafkaSettings, WorkerSettings
from stream_ad.service.topics import max_message_bytes
from stream_ad.triage.desk import Desk

log = logging.getLogger(__name__)

_POLL_MS = 500
_SAVE_S = 10  # how long input that gave no item may stay uncommitted; a restart reads it again
_REPORT_S = 1


class _OldestTakesAll(RangePartitionAssignor):  # type: ignore[misc]
    """The group elects the desk: one member gets every partition, and keeps them while it lives."""

    name = "stream-ad-desk"

    @classmethod
    def assign(cls, cluster: Any, members: list[Any]) -> dict[str, Any]:
        nothing = {member.member_id: ConsumerProtocolAssignment(cls.version, [], b"") for member in members}
        return nothing | dict(super().assign(cluster, [min(members, key=lambda it: it.member_id)]))


def run_desk(
    kafka: KafkaSettings, settings: WorkerSettings, new_desk: Callable[[], Desk], pulse: Pulse
) -> None:
    """One session: stand by, and be the desk for as long as the group says so."""
    topics = kafka.topics
    group = group_config(kafka.desk_group, settings, _OldestTakesAll)
    tuning = {"fetch_max_wait_ms": _POLL_MS, "max_poll_records": 1000}
    with consumer(kafka, tuning, **group) as reader, ExitStack() as term:
        membership = Membership(reader, [topics.episodes, topics.verdicts, topics.acts], pulse)
        active = None
        while pulse.beat():
            polled = reader.poll(_POLL_MS)
            if (assignment := membership.new_assignment()) is not None:
                if not assignment:
                    term.close()
                    active = None
                    log.info("desk: standing by, as another worker is the desk")
                else:
                    active = active or _ActiveDesk(term, kafka, new_desk(), pulse)
                    active.start(assignment, reader, membership)
            if not membership.joined:
                continue
            if active:
                active.step([message for messages in polled.values() for message in messages], reader)
            pulse.working()
        if active and membership.joined:
            active.commit([])


class _ActiveDesk:
    def __init__(self, term: ExitStack, kafka: KafkaSettings, desk: Desk, pulse: Pulse) -> None:
        self._topics, self._desk = kafka.topics, desk
        self._sender = term.enter_context(
            producer(
                kafka, transactional_id=kafka.desk_group, transaction_timeout_ms=30_000, retry_backoff_ms=20
            )
        )
        # This fences the last desk and ends its transaction, so the state must be read after it.
        self._sender.init_transactions()
        self._outbox = Outbox(self._sender, pulse)
        self._reporter = term.enter_context(
            producer(kafka, enable_idempotence=False, delivery_timeout_ms=20_000)
        )
        letters = self._topics.dead_letters
        self._dead_letters = DeadLetters(self._outbox, letters, max_message_bytes(kafka, letters))
        for topic in (self._topics.queue, self._topics.desk_state):
            self._sender.partitions_for(topic)  # not on the first alert's time
        with consumer(kafka, {"fetch_max_wait_ms": 10}) as reader:
            self._state = DeskState(self._topics.desk_state, reader)
        parts = dict(self._state.parts)
        try:
            self._positions = decode_positions(parts.pop(POSITIONS, None))
            if parts:
                desk.restore(parts)
        except UserError as error:
            raise UserError(f"{self._topics.desk_state}: {error}; or use `stream-ad reset --desk`") from error
        self._unsaved_since: float | None = None
        self._bad: list[tuple[Any, str]] = []
        self._reported = 0.0
        self._counted = Counter(desk.counts)
        metrics.DESK_ACTIVE.set(1)
        term.callback(gauges.drop_desk)
        log.info("desk: active on this worker")

    def start(self, assignment: list[TopicPartition], reader: KafkaConsumer, membership: Membership) -> None:
        for partition, first in reader.beginning_offsets(assignment).items():
            if (missed := first - self._positions.get(partition, first)) > 0:
                metrics.LOST_MESSAGES.inc(missed)
                log.warning("desk: Kafka removed %d unread messages of %s", missed, partition.topic)
            self._positions[partition] = max(first, self._positions.get(partition, 0))
            membership.start(partition, self._positions[partition])

    def step(self, messages: list[Any], reader: KafkaConsumer) -> None:
        inbox = [entry for message in messages if (entry := self._read(message))]
        now = time.time()
        with metrics.STAGE_SECONDS.labels("desk").time():
            items = self._desk.step(inbox, now)
        self._unsaved_since = self._unsaved_since or (now if messages else None)
        if items or self._bad or now - (self._unsaved_since or now) > _SAVE_S:
            self.commit(items)
            self._observe_latency(items, messages)
        if messages or now - self._reported > _REPORT_S:
            self._count(inbox)
        if now - self._reported > _REPORT_S:
            self._report(now, reader)

    def commit(self, items: list[Item]) -> None:
        with metrics.STAGE_SECONDS.labels("commit").time():
            self._sender.begin_transaction()
            for item in items:
                self._outbox.send(self._topics.queue, item.id.encode(), wire.encode(item), wire.HEADERS)
            for message, reason in self._bad:
                origin = TopicPartition(message.topic, message.partition)
                self._dead_letters.send(origin, message.offset, message.key, message.value, reason)
            self._state.write(
                self._desk.snapshot() | {POSITIONS: encode_positions(self._positions)}, self._outbox
            )
            self._outbox.confirm()
            commit_transaction(self._sender)
        self._unsaved_since, self._bad = None, []

    def _read(self, message: Any) -> Episode | Feedback | None:
        self._positions[TopicPartition(message.topic, message.partition)] = message.offset + 1
        try:
            if message.topic == self._topics.episodes:
                return wire.decode_episode(message)
            return (wire.decode_act if message.topic == self._topics.acts else wire.decode_verdict)(message)
        except wire.BadMessage as error:
            self._bad.append((message, str(error)))
            return None

    def _observe_latency(self, items: list[Item], messages: list[Any]) -> None:
        alerts = {episode.encode() for item in items if item.priority == "alert" for episode in item.episodes}
        for message in messages:
            if message.key in alerts and (input_time := dict(message.headers).get("input_time")):
                metrics.ALERT_LATENCY.observe(max(0, time.time() - float(input_time)))

    def _count(self, inbox: list[Episode | Feedback]) -> None:
        for entry in inbox:
            if isinstance(entry, Verdict):
                metrics.VERDICTS.labels(entry.verdict or "undone").inc()
        grown, self._counted = self._desk.counts - self._counted, Counter(self._desk.counts)
        metrics.UNKNOWN_IDS.inc(grown["unknown_ids"])
        metrics.DEMOTED.inc(grown["demoted"])
        for name, count in grown.items():
            if name.startswith("items:"):
                metrics.ITEMS.labels(*name.split(":")[1:]).inc(count)

    def _report(self, now: float, reader: KafkaConsumer) -> None:
        self._reported, status = now, self._desk.status(now)
        self._reporter.send(self._topics.fleet, fleet.encode_desk(status), partition=0)
        lag = sum(
            max(0, (reader.highwater(it) or 0) - self._positions.get(it, 0)) for it in reader.assignment()
        )
        gauges.show_desk(status, self._desk.unattended(), lag)
