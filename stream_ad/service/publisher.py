"""Telemetry into Kafka, with a bound on what waits in memory."""

import threading
from contextlib import ExitStack
from typing import Any, Self

from kafka.partitioner import murmur2

from stream_ad.records import Frame
from stream_ad.service.kafka import Unreachable, explained, producer
from stream_ad.service.settings import KafkaSettings
from stream_ad.service.topics import ensure_topics
from stream_ad.telemetry.messages import SENT_MESSAGE_BYTES, encode_frame

MAX_PENDING_BYTES = 64 * 2**20
PATIENCE_S = 60
_BOOKKEEPING_BYTES = 700  # what kafka-python holds for each message beside its bytes
_FOREVER_MS = 2**31 - 1


class Publisher:
    """Sends frames to the telemetry topic, keyed by source. Leaving its `with` block waits for delivery.

    Through an outage it keeps up to `max_pending_bytes`, and sends them in order afterwards.
    """

    def __init__(
        self,
        settings: KafkaSettings,
        records_per_message: int = 1,
        max_pending_bytes: int = MAX_PENDING_BYTES,
    ) -> None:
        """Raises `Unreachable` within a few seconds if Kafka does not answer."""
        self.delivered = 0  # records
        self.pending_bytes = 0
        self._settings = settings
        self._records_per_message = records_per_message
        self._max_pending_bytes = max_pending_bytes
        self._progress = threading.Condition()
        self._failure: Exception | None = None
        ensure_topics(settings, settings.topics.telemetry)
        with ExitStack() as stack:
            self._producer = stack.enter_context(
                producer(
                    settings,
                    {"batch_size": SENT_MESSAGE_BYTES},
                    linger_ms=10,
                    delivery_timeout_ms=_FOREVER_MS,
                )
            )
            self._producer.partitions_for(settings.topics.telemetry)
            self._stack = stack.pop_all()

    def publish(self, frame: Frame, block: bool = True) -> bool:
        """With the buffer full it waits for room or, if it may not block, takes nothing and says so."""
        if not block and self.pending_bytes >= self._max_pending_bytes:
            return False
        self._wait_until_pending(self._max_pending_bytes, PATIENCE_S)
        topic, key = self._settings.topics.telemetry, frame.source.encode()
        with explained(self._settings):
            partition = (murmur2(key) & 0x7FFFFFFF) % len(self._producer.partitions_for(topic))
            left, records = len(frame), 0
            for message in encode_frame(frame, self._records_per_message):
                records = min(left, records or message.count(b"\n") + 1)  # only the last one holds fewer
                left -= records
                size = len(message) + _BOOKKEEPING_BYTES
                future = self._producer.send(topic, message, key, partition=partition)
                with self._progress:
                    self.pending_bytes += size
                future.add_both(self._settle, size, records)
                if block and self.pending_bytes > self._max_pending_bytes:
                    self._wait_until_pending(self._max_pending_bytes // 2, PATIENCE_S)
        return True

    def flush(self, patience_s: float = PATIENCE_S) -> None:
        """Wait until all is delivered. Raises `Unreachable` if nothing moves for `patience_s`."""
        self._wait_until_pending(0, patience_s)

    def close(self) -> None:
        """Drops what is still pending."""
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with self._stack:
            if error is None:
                self.flush()

    def _settle(self, size: int, records: int, outcome: Any) -> None:
        with self._progress:
            self.pending_bytes -= size
            if isinstance(outcome, Exception):
                self._failure = outcome
            else:
                self.delivered += records
            self._progress.notify_all()

    def _wait_until_pending(self, most_bytes: int, patience_s: float) -> None:
        with self._progress:
            while self.pending_bytes > most_bytes and not self._failure:
                if not self._progress.wait(patience_s):
                    raise Unreachable(
                        f"Kafka at {self._settings.bootstrap} took nothing for {patience_s:g} s: "
                        "check the broker"
                    )
            failure, self._failure = self._failure, None
        if failure:
            with explained(self._settings):
                raise failure
