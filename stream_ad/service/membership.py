"""A place in a consumer group, where positions come from our own state and not from committed offsets."""

import threading
import time
from collections.abc import Collection, Sequence
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer, TopicPartition

from stream_ad.service.monitoring.health import Pulse
from stream_ad.service.settings import WorkerSettings

_STARTED_NS = time.time_ns()


def group_config(group: str, settings: WorkerSettings, assignor: type) -> dict[str, Any]:
    session_ms = int(settings.session_timeout_s * 1000)
    return {
        "group_id": group,
        "client_id": f"stream-ad-{_STARTED_NS}",  # member ids start with it, so they sort by age
        "session_timeout_ms": session_ms,
        "heartbeat_interval_ms": min(session_ms // 4, 1000),
        "partition_assignment_strategy": [assignor],
    }


class Membership(ConsumerRebalanceListener):  # type: ignore[misc]
    """Its callbacks run on the I/O thread, where nothing may wait. So they only pause, and leave a note."""

    def __init__(self, consumer: KafkaConsumer, topics: Sequence[str], pulse: Pulse) -> None:
        self.joined = False
        self._consumer = consumer
        self._news: list[TopicPartition] | None = None
        self._pulse = pulse
        consumer._coordinator.ensure_active_group = self._join
        consumer.subscribe(topics, listener=self)

    def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        self.joined = self._pulse.ready = False

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        for partition in assigned:
            self._consumer.seek(partition, 0)  # spares a look-up of the committed offset
        self.joined, self._news = True, sorted(assigned)

    def new_assignment(self) -> list[TopicPartition] | None:
        """Once after each rebalance. The partitions stay paused until `start`."""
        news, self._news = self._news, None
        return news

    def start(self, partition: TopicPartition, offset: int) -> None:
        self._consumer.seek(partition, offset)
        self._consumer.resume(partition)

    def _join(self, timeout_ms: float | None = None) -> bool:
        """Waits for the whole join: kafka-python 3.0 drops the result of one that outlasts a poll."""
        done = threading.Event()
        join = self._consumer._manager.call_soon(self._consumer._coordinator.ensure_active_group_async)
        join.add_both(lambda _: done.set())
        while not done.wait(0.2):
            if not self._pulse.beat():
                return False
        if join.failed():
            raise join.exception
        return True
