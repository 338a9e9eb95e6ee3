"""A simulated analyst who answers the queue from a data set's labels."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Self

from replay.playback.truth import Truth
from stream_ad.records import Item, Verdict
from stream_ad.service.client import follow_queue, send_feedback
from stream_ad.service.kafka import Admin, Consumer, Unreachable
from stream_ad.service.settings import KafkaSettings
from stream_ad.telemetry.recording import Chunk

log = logging.getLogger(__name__)

NAME = "simulated analyst"
QUIET_S = 5.0
PATIENCE_S = 180.0
_POLL_S = 0.25


class Analyst:
    """Works in two threads while its `with` block lasts."""

    def __init__(self, kafka: KafkaSettings, delay_s: float) -> None:
        self._kafka, self._delay_s = kafka, delay_s
        self._truth = Truth()
        self._items: dict[str, Item] = {}
        self._due: dict[str, float] = {}
        self._given: dict[str, Verdict] = {}
        self._last_activity = time.monotonic()
        self._lock, self._stop = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        self._threads = ThreadPoolExecutor(2)
        self._work = [self._threads.submit(self._follow), self._threads.submit(self._answer)]
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._threads.shutdown()

    def learn(self, chunk: Chunk) -> None:
        """Call it before the chunk is sent."""
        self._check_threads()
        with self._lock:
            self._truth.add(chunk)

    def _check_threads(self) -> None:
        for work in self._work:
            if work.done():
                work.result()

    def _follow(self) -> None:
        for item in follow_queue(self._kafka, self._stop):
            with self._lock:
                self._items[item.id] = item
                self._due.setdefault(item.id, time.monotonic() + self._delay_s)
                self._last_activity = time.monotonic()

    def _verdicts(self) -> Iterator[Verdict]:
        """An item that grows may come to hold an anomaly, so each revision is looked at."""
        for name in [name for name, due in self._due.items() if due <= time.monotonic()]:
            item = self._items[name]
            is_a_persons = item.verdict is not None and item.verdict_by != NAME
            if not item.merged_into and not is_a_persons and self._truth.knows(item):
                labels = sorted({event.label for event in self._truth.events_in(item)})
                note = f"labelled {', '.join(labels[:5])}" if labels else ""
                verdict = Verdict(id=name, verdict="anomaly" if labels else "normal", by=NAME, note=note)
                if name not in self._given or self._given[name].verdict != verdict.verdict:
                    self._given[name], self._last_activity = verdict, time.monotonic()
                    yield verdict
            del self._due[name]

    def _answer(self) -> None:
        while not self._stop.wait(_POLL_S):
            with self._lock:
                verdicts = list(self._verdicts())
            if verdicts:
                send_feedback(self._kafka, *verdicts)

    def wait_for_detector(self, show: Callable[[int], None]) -> None:
        """Until the detectors have committed all the telemetry, and the queue has then gone quiet."""
        kafka = self._kafka
        with Consumer(kafka) as consumer:
            ends = consumer.end_offsets(consumer.partitions(kafka.topics.telemetry))
        least, deadline = sum(ends.values()), time.monotonic() + PATIENCE_S
        with Admin(kafka) as admin:
            while least:
                self._check_threads()
                lag = least
                with suppress(Unreachable):  # such as a group that has no coordinator yet
                    done = admin.committed(kafka.prefix)
                    lag = sum(max(0, end - done.get(partition, 0)) for partition, end in ends.items())
                show(lag)
                if lag < least:
                    least, deadline = lag, time.monotonic() + PATIENCE_S
                elif time.monotonic() > max(deadline, self._last_activity + PATIENCE_S):
                    log.warning("%d messages are unread: is `stream-ad run` running with this --prefix?", lag)
                    return
                time.sleep(2 * _POLL_S)
        caught_up = time.monotonic()
        # A stream that goes on would keep the queue busy for ever.
        while time.monotonic() < caught_up + self._delay_s + 6 * QUIET_S:
            self._check_threads()
            if not self._due and time.monotonic() > max(caught_up, self._last_activity) + QUIET_S:
                return
            time.sleep(_POLL_S)

    def report(self) -> Iterator[str]:
        with self._lock:
            items = [self._items[name] for name in self._given if not self._items[name].merged_into]
            coverage = self._truth.coverage(items)
        verdicts = Counter((item.priority, self._given[item.id].verdict) for item in items)
        yield f"The simulated analyst judged {len(items):,} items."
        for priority in ("alert", "review"):
            anomalies, normals = verdicts[priority, "anomaly"], verdicts[priority, "normal"]
            yield f"  {priority}s: {anomalies:,} anomaly, {normals:,} normal"
        found, sent = (sum(counts[at] for counts in coverage.values()) for at in (0, 1))
        yield f"They touch {found:,} of the {sent:,} stretches that are labelled anomalous."
        yield from (
            f"  {label!a}: {found:,} of {sent:,}" for label, (found, sent) in list(coverage.items())[:40]
        )
