"""Input that cannot be used is kept, with the reason and where it was."""

import logging
import math
import time
from typing import Literal

from kafka import TopicPartition

from stream_ad.service.monitoring import metrics
from stream_ad.service.outbox import Outbox

log = logging.getLogger(__name__)

_HEADER_ROOM_BYTES = 4096
_MAX_REASON_LENGTH = 500
_LOG_EVERY_S = 30


class DeadLetters:
    def __init__(self, outbox: Outbox, topic: str, max_message_bytes: int) -> None:
        self._outbox = outbox
        self._topic = topic
        self._room = max_message_bytes - _HEADER_ROOM_BYTES
        self._logged = -math.inf

    def send(
        self,
        origin: TopicPartition,
        offset: int,
        key: bytes | None,
        value: bytes | None,
        reason: str,
        kind: Literal["invalid", "limit"] = "invalid",
    ) -> None:
        reason = reason[:_MAX_REASON_LENGTH]
        headers = {"reason": reason, "topic": origin.topic, "partition": origin.partition, "offset": offset}
        if len(key or b"") + len(value or b"") > self._room:  # or the topic would refuse it for ever
            headers["truncated_from"] = len(value or b"")
            key = key and key[: self._room // 2]
            value = value and value[: self._room - len(key or b"")]
        if key is None and value is None:  # kafka-python will not send that
            key = b""
        encoded = [(name, str(text).encode(errors="replace")) for name, text in headers.items()]
        self._outbox.send(self._topic, key, value, encoded)
        metrics.DEAD_LETTERS.labels(kind).inc()
        if time.monotonic() - self._logged > _LOG_EVERY_S:
            self._logged = time.monotonic()
            log.warning("%s[%d] offset %d went to %s: %r", *origin, offset, self._topic, reason)
