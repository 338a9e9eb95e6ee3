"""What a loop tells the health checks, and how it rides out Kafka's absence."""

import logging
import threading
import time
from collections.abc import Callable

from stream_ad.service.kafka import Unreachable
from stream_ad.service.monitoring import metrics

log = logging.getLogger(__name__)

STALL_S = 180  # well above the longest honest step: compiling, or training on a baseline
RETRY_S = 1
_REMINDER_S = 60


class Pulse:
    def __init__(self, name: str, stop: threading.Event) -> None:
        self.name = name
        self.stop = stop
        self.ready = False
        self._beat = time.monotonic()
        self._complained: float | None = None

    @property
    def healthy(self) -> bool:
        return time.monotonic() - self._beat < STALL_S

    def beat(self) -> bool:
        """Whether to go on."""
        self._beat = time.monotonic()
        return not self.stop.is_set()

    def working(self) -> None:
        if self._complained is not None:
            log.info("%s: Kafka is there, going on", self.name)
        self.ready, self._complained = True, None

    def waiting(self, cause: object) -> None:
        self.ready = False
        if self._complained is None or time.monotonic() - self._complained > _REMINDER_S:
            log.warning("%s: waiting: %s", self.name, cause)
            self._complained = time.monotonic()

    def keep_running(self, session: Callable[[], None]) -> None:
        """A session that loses Kafka ends as in a crash, and the next one starts from what Kafka holds."""
        while self.beat():
            try:
                session()
            except Unreachable as error:
                if not self.stop.is_set():
                    metrics.KAFKA_FAILURES.inc()
                    self.waiting(error)
                    self.stop.wait(RETRY_S)
            self.ready = False
