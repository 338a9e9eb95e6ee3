"""What a loop tells the health checks, and how it rides out Kafka's absence."""

import functools
import logging
import threading
import time
from collections.abc import Callable

from stream_ad.service.kafka import Admin, Unreachable
from stream_ad.service.kafka.types import Patience
from stream_ad.service.monitoring import metrics
from stream_ad.service.settings import KafkaSettings

log = logging.getLogger(__name__)

STALL_S = 180  # well above the longest honest step: compiling, or training on a baseline
RETRY_S = 1
SLOW_JOIN_S = 15  # a join may wait out the session timeout of a dead member, 10 s by default
_SLOW_OUTPUT_S = 5
_REMINDER_S = 60


class LoopHealth:
    """A session is one turn of `keep_running`: from connecting until it is stopped or Kafka fails."""

    def __init__(self, name: str, stop: threading.Event) -> None:
        self.name = name
        self.stop = stop
        self.ready = False
        self.session_check: Callable[[], None] | None = None  # raises `Unreachable` to end the session
        self._beat = time.monotonic()
        self._complaint: tuple[float, type] | None = None

    @property
    def healthy(self) -> bool:
        return time.monotonic() - self._beat < STALL_S

    def beat(self) -> bool:
        """Whether to go on."""
        self._beat = time.monotonic()
        if self.session_check:
            self.session_check()
        return not self.stop.is_set()

    def working(self) -> None:
        if self._complaint:
            log.info("%s: Kafka is there, going on", self.name)
        self.ready, self._complaint = True, None

    def waiting(self, cause: object) -> None:
        """Logs a new kind of cause at once, and the same kind now and then."""
        self.ready, now = False, time.monotonic()
        if (
            not self._complaint
            or now - self._complaint[0] > _REMINDER_S
            or type(cause) is not self._complaint[1]
        ):
            log.warning("%s: waiting: %s", self.name, cause)
            self._complaint = (now, type(cause))

    def output_patience(self, waited_s: float) -> bool:
        """For a producer: it waits for as long as the loop runs, and a little longer."""
        going_on, slow = self.beat(), waited_s > _SLOW_OUTPUT_S
        if slow and going_on:
            self.waiting("Kafka does not take the output")
        return going_on or not slow

    def group_patience(self, kafka: KafkaSettings) -> Patience:
        """For a consumer that joins its group."""

        @functools.cache
        def cause() -> str:
            with Admin(kafka) as admin:
                return admin.why_no("groups") or "the consumer group has not formed yet"

        def patience(waited_s: float) -> bool:
            self.ready = False
            if waited_s > SLOW_JOIN_S:
                self.waiting(cause())
            return self.beat()

        return patience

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
            self.ready, self.session_check = False, None
