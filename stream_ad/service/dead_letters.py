"""Input that cannot be used is kept, with the reason and where it was."""

import logging
import math
import time
from typing import Literal

from stream_ad.service.kafka import Message, Producer
from stream_ad.service.monitoring import metrics

log = logging.getLogger(__name__)

_HEADER_ROOM_BYTES = 4096
_MAX_REASON_LENGTH = 500
_LOG_EVERY_S = 30

Cause = Literal["invalid", "limit"]


class DeadLetters:
    def __init__(self, producer: Producer, max_message_bytes: int) -> None:
        self._producer = producer
        self._topic = producer.settings.topics.dead_letters
        self._room = max_message_bytes - _HEADER_ROOM_BYTES
        self._logged = -math.inf

    def send(self, message: Message, reason: str, cause: Cause = "invalid") -> None:
        topic, partition, offset, key, value = message[:5]
        reason = reason[:_MAX_REASON_LENGTH]
        headers = {"reason": reason, "topic": topic, "partition": partition, "offset": offset}
        if len(key or b"") + len(value or b"") > self._room:  # or the topic would refuse it for ever
            headers["truncated_from"] = len(value or b"")
            key = key and key[: self._room // 2]
            value = value and value[: self._room - len(key or b"")]
        encoded = [(name, str(text).encode(errors="replace")) for name, text in headers.items()]
        self._producer.send(self._topic, key, value, encoded)
        metrics.DEAD_LETTERS.labels(cause).inc()
        if time.monotonic() - self._logged > _LOG_EVERY_S:
            self._logged = time.monotonic()
            log.warning("%s[%d] offset %d went to %s: %r", topic, partition, offset, self._topic, reason)
