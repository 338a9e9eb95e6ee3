"""Each receiver follows the queue topic in a thread and a consumer group of its own.

The group elects one worker to send. Its committed offset is the first revision that may be undelivered, and
the revisions before it say what the receiver knows. So nothing else is stored.
"""

import hashlib
import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from stream_ad.errors import UserError
from stream_ad.service.client import items_in
from stream_ad.service.kafka import Admin, Consumer, GroupConsumer, Message, TopicPartition, Unreachable
from stream_ad.service.monitoring import metrics
from stream_ad.service.monitoring.health import LoopHealth
from stream_ad.service.notify.outbox import Outbox
from stream_ad.service.notify.receivers import NotDelivered, Receiver, receiver_for
from stream_ad.service.notify.settings import NotifySettings
from stream_ad.service.settings import KafkaSettings
from stream_ad.service.topics import same_topic

log = logging.getLogger(__name__)

POLL_S = 0.2
RETRY_S = 30.0  # after a failure that needs a person, such as a missing right
REMINDER_S = 60.0
SHUTDOWN_S = 3.0  # what is cut off is sent again by the next worker


class _Delivery:
    """One term of office as a receiver's sender."""

    def __init__(self, receiver: Receiver, name: str, start: int, end: int) -> None:
        self.outbox = Outbox(receiver.pace)
        self.start, self.end = start, end  # before `start` all is told; up to `end` is a backlog
        self._receiver, self._name = receiver, name
        self._complained = -REMINDER_S

    def take(self, message: Message) -> None:
        for item in items_in([message]):
            self._receiver.follow(item)
            if message.offset < self.start:
                self.outbox.recall(item)
            else:
                self.outbox.add(item, message.offset, time.monotonic())

    def send_next(self) -> bool:
        """Returns whether a message went out."""
        outbox = self.outbox
        notices = outbox.due(time.monotonic())
        try:
            if not notices:
                self._receiver.refresh()
                return False
            self._receiver.send(notices)
        except NotDelivered as error:
            outbox.failed(notices, time.monotonic())
            metrics.NOTIFICATIONS.labels("failed").inc()
            if time.monotonic() - self._complained > REMINDER_S:
                self._complained = time.monotonic()
                log.warning(
                    "%s: not delivered (%s); %d wait for a retry", self._name, error, len(outbox.waiting)
                )
            return False
        outbox.delivered(notices, time.monotonic())
        metrics.NOTIFICATIONS.labels("delivered").inc(len(notices))
        return True

    def report_losses(self) -> None:
        if self.outbox.given_up:
            log.error("%s: gave up on %d notifications", self._name, self.outbox.given_up)
            metrics.NOTIFICATIONS.labels("dropped").inc(self.outbox.given_up)
            self.outbox.given_up = 0


class Notifier:
    def __init__(
        self, kafka: KafkaSettings, url: str, number: int, console_url: str, session_timeout_s: float
    ) -> None:
        self.name, self._kafka, self._session_timeout_s = f"notify {number}", kafka, session_timeout_s
        self._receiver = receiver_for(url, number, console_url)
        self._group = f"{kafka.prefix}.notify.{hashlib.blake2b(url.encode(), digest_size=4).hexdigest()}"
        self._queue = TopicPartition(kafka.topics.queue, 0)
        self._began = time.time()
        self._waiting = metrics.NOTIFICATIONS_WAITING.labels(str(number))

    def run(self, stop: threading.Event) -> None:
        """No failure here may stop detection."""
        health = LoopHealth(self.name, stop)
        while not stop.is_set():
            try:
                health.keep_running(lambda: self._session(health))
            except Exception as error:
                metrics.NOTIFICATIONS.labels("failed").inc()
                log.error(
                    "%s: %s", self.name, error if isinstance(error, UserError) else type(error).__name__
                )
                stop.wait(RETRY_S)

    def _session(self, health: LoopHealth) -> None:
        kafka, topic = self._kafka, self._queue.topic
        with Admin(kafka) as admin:
            if not (found := admin.topics([topic])):
                health.stop.wait(POLL_S)  # the worker is about to create it
                return
        with GroupConsumer(
            kafka,
            self._group,
            [topic],
            "oldest takes all",
            health.group_patience(kafka),
            session_timeout_s=self._session_timeout_s,
            fetch_wait_s=POLL_S,
        ) as consumer:
            delivery, is_busy, committed = None, False, None
            while health.beat():
                messages = list(consumer.poll_messages(0 if is_busy else POLL_S))
                if not same_topic(found[topic].id, consumer.topic_id(topic)):
                    raise Unreachable(f"topic {topic} was made anew")
                if (assignment := consumer.new_assignment()) is not None:
                    delivery, messages = self._take_office(consumer) if assignment else None, []
                    self._waiting.set(0)
                health.working()
                if not delivery:
                    continue
                for message in messages:
                    delivery.take(message)
                if not consumer.joined or (position := consumer.position(self._queue)) < delivery.end:
                    continue
                is_busy = delivery.send_next()
                delivery.report_losses()
                self._waiting.set(len(delivery.outbox.waiting))
                undelivered = delivery.outbox.first_offset()
                if committed != (committed := position if undelivered is None else undelivered):
                    consumer.commit({self._queue: committed})
            if delivery and committed is not None and consumer.joined:
                consumer.commit({self._queue: committed}, wait=True)

    def _take_office(self, consumer: GroupConsumer) -> _Delivery:
        """A receiver that is new is told only of what came after this worker started."""
        with Admin(self._kafka) as admin, Consumer(self._kafka) as reader:
            start = admin.committed(self._group).get(self._queue)
            end = reader.end_offsets([self._queue])[self._queue]
            if start is None or start > end:
                start = reader.offsets_at([self._queue], self._began)[self._queue]
                consumer.commit({self._queue: start}, wait=True)
            consumer.start(self._queue, reader.first_offsets([self._queue])[self._queue])
        log.info("%s: sending from this worker", self.name)
        return _Delivery(self._receiver, self.name, start, end)


@contextmanager
def notifying(
    kafka: KafkaSettings, settings: NotifySettings, console_url: str, session_timeout_s: float
) -> Iterator[None]:
    """Send notifications while the block runs. `console_url` is where this worker's console listens."""
    for anywhere in ("//0.0.0.0:", "//[::]:"):
        console_url = console_url.replace(anywhere, f"//{socket.gethostname()}:")
    stop = threading.Event()
    notifiers = [
        Notifier(kafka, url, number, settings.console_url or console_url, session_timeout_s)
        for number, url in enumerate(dict.fromkeys(settings.notify), 1)
    ]
    threads = [threading.Thread(target=it.run, args=(stop,), name=it.name, daemon=True) for it in notifiers]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        deadline = time.monotonic() + SHUTDOWN_S
        for thread in threads:
            thread.join(max(0.0, deadline - time.monotonic()))
