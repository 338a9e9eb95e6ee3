"""A producer whose every delivery is checked, with a bound on what waits in memory."""

import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from kafka import KafkaProducer, errors

from stream_ad.service.monitoring.health import Pulse

MAX_PENDING_BYTES = 32 * 2**20
_BOOKKEEPING_BYTES = 700
_SLOW_S = 5


class Outbox:
    def __init__(self, producer: KafkaProducer, pulse: Pulse) -> None:
        self.producer = producer
        self._pulse = pulse
        self._pending: deque[tuple[Any, int]] = deque()
        self._pending_bytes = 0

    def send(
        self,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        headers: Sequence[tuple[str, bytes]] = (),
        partition: int | None = None,
    ) -> Any:
        """Waits if too much is pending. Returns the future of the message's offset."""
        future = self.producer.send(topic, value, key, list(headers), partition)
        size = len(value or b"") + _BOOKKEEPING_BYTES
        self._pending.append((future, size))
        self._pending_bytes += size
        self._settle(MAX_PENDING_BYTES)
        return future

    def confirm(self) -> None:
        """Returns once Kafka holds all that was sent, and raises if anything failed."""
        self._settle(0)

    def _settle(self, most_bytes: int) -> None:
        while self._pending and (self._pending_bytes > most_bytes or self._pending[0][0].is_done):
            future, size = self._pending[0]
            self._wait(future)
            self._pending.popleft()
            self._pending_bytes -= size

    def _wait(self, future: Any) -> None:
        began = time.monotonic()
        while True:
            try:
                future.get(timeout=1)
                return
            except errors.KafkaTimeoutError:
                going_on, slow = self._pulse.beat(), time.monotonic() - began > _SLOW_S
                if future.failed() or (slow and not going_on):
                    raise
                if slow:
                    self._pulse.waiting("Kafka does not take the output")
