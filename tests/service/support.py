"""Workers in threads, and ways to look at their topics."""

import threading
from concurrent.futures import Future
from contextlib import closing, suppress

from kafka import KafkaAdminClient, KafkaProducer, TopicPartition
from prometheus_client import generate_latest

from replay.bench.service.loads import Station
from replay.bench.service.rig import Metrics, messages_on, wait_for
from stream_ad.console.board import Board
from stream_ad.detect.detector import Detector
from stream_ad.detect.settings import DetectorSettings
from stream_ad.service import wire
from stream_ad.service.client import read_queue
from stream_ad.service.kafka import Admin, Consumer, Unreachable
from stream_ad.service.publisher import Publisher
from stream_ad.service.settings import WorkerSettings
from stream_ad.service.worker import Worker
from stream_ad.settings import Span
from stream_ad.triage.settings import DeskSettings

DETECTOR = DetectorSettings(baseline=Span(seconds=40))


class Running:
    def __init__(self, kafka, detector=DETECTOR, budget=0.0, bundle=None, messages=None, **settings):
        self.board = Board()
        settings = WorkerSettings(**{"session_timeout_s": 2, "batch_wait_s": 0.05} | settings)
        self.worker = Worker(kafka, self.board, detector, DeskSettings(budget), bundle, settings, messages)
        self.outcome = Future()
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self):
        try:
            self.outcome.set_result(self.worker.run())
        except BaseException as error:
            self.outcome.set_exception(error)

    def until(self, condition):
        """Fails at once, with the worker's own error, if the worker does."""

        def check():
            if self.outcome.done():
                self.outcome.result()
            return condition()

        return wait_for(check, every_s=0.2)

    def ready(self):
        self.until(self.worker.ready)
        return self

    def source(self, name):
        return next((status for status in self.board.sources() if status.source == name), None)

    def stop(self):
        self.worker.stop.set()
        self.outcome.result(60)


def scrape():
    return Metrics(generate_latest().decode())


def recording(name="bus", seconds=100, trips=(60,), seed=1):
    return Station(name, seed, trips=trips).advance(seconds)


def between(frame, start_s, end_s):
    return frame.take(slice(start_s * 30, end_s * 30))


def publish(kafka, *frames, records_per_message=30):
    with Publisher(kafka, records_per_message) as publisher:
        for frame in frames:
            publisher.publish(frame)


def their_admin(kafka):
    """The library's own clients stand for other people's tools."""
    return closing(KafkaAdminClient(bootstrap_servers=kafka.brokers))


def their_producer(kafka, **options):
    return closing(KafkaProducer(bootstrap_servers=kafka.brokers, **{"max_request_size": 2**24} | options))


def send(kafka, topic, *values, key=b"key", partition=None, **options):
    with their_producer(kafka, **options) as sender:
        for future in [sender.send(topic, value, key, partition=partition) for value in values]:
            future.get(30)


def committed(kafka):
    return {partition: offset for partition, (offset, _) in _progress(kafka).items() if offset}


def is_drained(kafka):
    return all(offset == end for offset, end in _progress(kafka).values())


def _progress(kafka):
    done = {}
    with Consumer(kafka) as consumer, Admin(kafka) as admin:
        ends = consumer.end_offsets(consumer.partitions(kafka.topics.telemetry))
        with suppress(Unreachable):  # the group has no coordinator yet
            done = admin.committed(kafka.prefix)
    return {it.partition: (done.get(it, 0), end) for it, end in ends.items()}


def telemetry(kafka, partition=0):
    return TopicPartition(kafka.topics.telemetry, partition)


def alerts(kafka, quality=False):
    items = [item for item in read_queue(kafka) if item.priority == "alert" and not item.merged_into]
    return [item for item in items if (item.kind == "data-quality") == quality]


def last_revisions(episodes):
    """Of closed episodes other than data quality, which the wall clock has no part in."""
    last = {it.id: it for it in sorted(episodes, key=lambda it: it.revision)}
    return {name: it for name, it in last.items() if it.kind != "data-quality" and it.state == "closed"}


def episodes(kafka):
    return last_revisions(map(wire.decode_episode, messages_on(kafka, kafka.topics.episodes)))


def undisturbed(*frames):
    found = last_revisions(Detector(DETECTOR).step(frames, 0).episodes)
    assert any(it.priority == "alert" for it in found.values())
    return found


def has_episodes(kafka, expected):
    found = episodes(kafka)
    return all(
        name in found and (found[name].start, found[name].end) == (it.start, it.end)
        for name, it in expected.items()
    )


def dead_letters(kafka):
    return [
        (message, {name: value.decode() for name, value in message.headers})
        for message in messages_on(kafka, kafka.topics.dead_letters)
    ]
