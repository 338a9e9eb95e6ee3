"""Plays the demo's grid through the production stages, in one process or through Kafka."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import click

from replay.demo.scenario import HISTORY_S, Scenario
from stream_ad.console.backend import Backend
from stream_ad.console.board import Board
from stream_ad.console.server import serve
from stream_ad.console.settings import HttpSettings
from stream_ad.detect.detector import Detector
from stream_ad.detect.settings import DetectorSettings
from stream_ad.offline.pipeline import Pipeline
from stream_ad.records import Event, Feedback, Frame, Item
from stream_ad.service.client import read_queue
from stream_ad.service.events import EventQuery
from stream_ad.service.monitoring import metrics
from stream_ad.service.publisher import Publisher
from stream_ad.service.readback.telemetry import Feed
from stream_ad.service.settings import KafkaSettings
from stream_ad.service.topics import ensure_topics
from stream_ad.service.worker import Worker
from stream_ad.telemetry.message_settings import MessageSettings
from stream_ad.triage.desk import Desk
from stream_ad.triage.settings import DeskSettings

log = logging.getLogger(__name__)

TICK_S = 0.2


class _PrintingBoard(Board):
    """Prints each item of this run when it appears, and again when its kind changes."""

    def __init__(self) -> None:
        super().__init__()
        self.since = time.time() - HISTORY_S
        self._kinds: dict[str, str] = {}

    def put_items(self, items: Iterable[Item]) -> None:
        items = list(items)
        super().put_items(items)
        for item in items:
            if item.start >= self.since and not item.merged_into and self._kinds.get(item.id) != item.kind:
                self._kinds[item.id] = item.kind
                line = f"{item.priority:6}  {item.kind:12}  {item.id}  {item.summary}"
                click.secho(line, bold=item.priority == "alert")


def _paced(scenario: Scenario, seconds: float, stop: threading.Event) -> Iterator[list[Frame]]:
    """The grid in real time, from now."""
    began, ticks = time.monotonic(), 1
    while ticks * TICK_S <= seconds and not stop.wait(began + ticks * TICK_S - time.monotonic()):
        yield scenario.advance(TICK_S)
        ticks += 1


def play_here(seconds: float, http: HttpSettings, stop: threading.Event) -> None:
    board, lock, ready = _PrintingBoard(), threading.Lock(), threading.Event()
    pipeline = Pipeline(Detector(DetectorSettings()), Desk(DeskSettings(), event_time=True))

    def submit(feedback: Feedback) -> None:
        with lock:
            board.put_items(pipeline.give(feedback))

    def step(frames: list[Frame]) -> None:
        with lock:
            before = pipeline.detector.counts.copy()
            board.put_items(pipeline.step(frames))
            board.put_sources(pipeline.status())
            board.put_desk(pipeline.desk.status(pipeline.now))
            for name, counter in metrics.DETECTOR_COUNTS.items():
                counter.inc(pipeline.detector.counts[name] - before[name])

    def events(query: EventQuery) -> list[Event]:
        with lock:
            return list(filter(query.matches, pipeline.events))

    with serve(http, board, Backend(submit, lambda: True, ready.is_set, events=events)):
        log.info("learning five minutes of healthy grid")
        scenario = Scenario(round(time.time()))
        step(scenario.advance(HISTORY_S))
        ready.set()
        for frames in _paced(scenario, seconds, stop):
            step(frames)


def play_through_kafka(
    seconds: float, http: HttpSettings, kafka: KafkaSettings, stop: threading.Event
) -> None:
    ensure_topics(kafka)
    # The detector remembers an earlier demo's sources, and this grid does not continue theirs.
    suffix = time.strftime("-%H%M%S") if read_queue(kafka) else ""
    board = _PrintingBoard()
    worker = Worker(kafka, board, DetectorSettings(), DeskSettings())
    scenario = Scenario(round(time.time()), suffix)
    backend = Backend.of(worker, Feed(kafka, MessageSettings(), DetectorSettings()))
    with serve(http, board, backend), ThreadPoolExecutor(1) as pool:
        running = pool.submit(worker.run)
        running.add_done_callback(lambda _: stop.set())
        try:
            with Publisher(kafka, records_per_message=100) as publisher:
                for frame in scenario.advance(HISTORY_S):
                    publisher.publish(frame)
                while not any(it.state == "scoring" for it in board.sources()) and not stop.wait(TICK_S):
                    pass
                for frames in _paced(scenario, seconds, stop):
                    for frame in frames:
                        publisher.publish(frame)
        finally:
            worker.stop.set()
    running.result()
