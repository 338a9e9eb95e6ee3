"""The chaos trial: a feed that never pauses, the blows, and the audit."""

import logging
import random
import signal
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from replay.bench.service.loads import RATE_HZ, Station
from replay.bench.service.rig import WorkerProcess, local_broker, messages_on, wait_for
from stream_ad.detect.detector import Detector
from stream_ad.detect.settings import DetectorSettings
from stream_ad.records import Episode, Verdict
from stream_ad.service import wire
from stream_ad.service.client import read_queue, send_feedback
from stream_ad.service.kafka import Delivery, Producer
from stream_ad.service.settings import KafkaSettings
from stream_ad.service.topics import ensure_topics
from stream_ad.settings import Span
from stream_ad.telemetry.messages import encode_frame
from stream_ad.triage.settings import DeskSettings

log = logging.getLogger(__name__)

PARTITIONS, SOURCES = 4, 8
BASELINE_S = 60
BAD_SHARE = 0.01
_SPEED = 8
_STEP_S = 2
_RECORDS_A_MESSAGE = 3
_TRIP_EVERY_S = 70
_BAD = (
    b"\xff\xfe not JSON",
    b'{"source": "cut-off", "time": 1, "fr',
    b"[" * 5000,
    b'{"py/reduce": []}',
    None,
)


class _Feed:
    """Publishes until told to stop, and scores the same frames with a detector that nothing disturbs."""

    def __init__(self, kafka: KafkaSettings, seed: int) -> None:
        self.stop = threading.Event()
        self.records = 0
        self.bad: list[Delivery] = []
        self.expected: dict[str, Episode] = {}
        self._kafka, self._random = kafka, random.Random(seed)
        self._stations = [
            Station(
                f"pmu-{n}", seed * SOURCES + n, trips=range(BASELINE_S + 20 + 9 * n, 20_000, _TRIP_EVERY_S)
            )
            for n in range(SOURCES)
        ]
        self._detector = Detector(DetectorSettings(baseline=Span(seconds=BASELINE_S)))

    def run(self) -> None:
        topic = self._kafka.topics.telemetry
        with Producer(self._kafka, bulk=True) as producer:
            while not self.stop.wait(_STEP_S / _SPEED):
                frames = [station.advance(_STEP_S) for station in self._stations]
                self.expected |= {it.id: it for it in self._detector.step(frames, 0).episodes}
                self.records += _STEP_S * RATE_HZ * SOURCES
                for number, frame in enumerate(frames):
                    key, partition = frame.source.encode(), number % PARTITIONS
                    for message in encode_frame(frame, _RECORDS_A_MESSAGE):
                        producer.send(topic, key, message, partition=partition)
                        if self._random.random() < BAD_SHARE:
                            self.bad.append(
                                producer.send(topic, key, self._random.choice(_BAD), partition=partition)
                            )
            producer.confirm()


def _covered(workers: list[WorkerProcess]) -> bool:
    """Every partition is being read, and the desk is active."""
    scrapes = [worker.metrics() for worker in workers]
    partitions = sum(len(it.series("stream_ad_lag_records")) for it in scrapes)
    return partitions == PARTITIONS and sum(it.total("stream_ad_desk_active") for it in scrapes) == 1


def _judge_one(kafka: KafkaSettings, verdicts: set[str]) -> None:
    for item in read_queue(kafka):
        if item.priority == "alert" and item.id not in verdicts and not item.merged_into:
            send_feedback(kafka, Verdict(id=item.id, verdict="anomaly"))
            verdicts.add(item.id)
            return


def _alerts(episodes: dict[str, Episode]) -> dict[str, Episode]:
    return {name: it for name, it in episodes.items() if it.priority == "alert" and it.kind != "data-quality"}


def _audit(kafka: KafkaSettings, feed: _Feed, verdicts: set[str]) -> dict[str, int]:
    found: dict[str, Episode] = {}
    for episode in map(wire.decode_episode, messages_on(kafka, kafka.topics.episodes)):
        if episode.revision >= found.get(episode.id, episode).revision:
            found[episode.id] = episode
    expected, found = _alerts(feed.expected), _alerts(found)
    revisions = [wire.decode_item(message) for message in messages_on(kafka, kafka.topics.queue)]
    items = {item.id: item for item in revisions}
    queued = Counter(name for item in items.values() if not item.merged_into for name in item.episodes)
    letters = [dict(message.headers) for message in messages_on(kafka, kafka.topics.dead_letters)]
    dead = {(int(headers["partition"]), int(headers["offset"])) for headers in letters}
    bad = {delivery.place for delivery in feed.bad}
    reviews = {item.id for item in revisions if item.priority == "review"}
    return {
        "alerts lost": sum(name not in queued for name in expected),
        "alerts in two items": sum(queued[name] > 1 for name in expected),
        "alerts that no undisturbed run gives": len(found.keys() - expected.keys()),
        "alerts that differ": sum(
            (found[name].start, found[name].end, found[name].channels) != (it.start, it.end, it.channels)
            for name, it in expected.items()
            if it.state == "closed" and name in found
        ),
        "revisions seen twice": len(revisions) - len({(item.id, item.revision) for item in revisions}),
        "verdicts lost": sum(not items[name].verdict and not items[name].merged_into for name in verdicts),
        "reviews over the budget": max(0, len(reviews) - int(DeskSettings().budget)),
        "bad messages not in the dead letters": len(bad - dead),
        "good messages in the dead letters": len(dead - bad),
    }


def run_chaos(
    kills: int, broker_restarts: int, session_timeout_s: float, seed: int
) -> tuple[dict[str, object], dict[str, int]]:
    """What was done, and counts that must all be 0."""
    chance, began = random.Random(seed), time.monotonic()
    blows = ["worker"] * kills + ["broker"] * broker_restarts + ["freeze"] * (kills // 10)
    chance.shuffle(blows)
    options = [
        "--baseline",
        f"{BASELINE_S}s",
        "--session-timeout",
        session_timeout_s,
        "--checkpoint-interval",
        3,
    ]
    takeovers_s, verdicts = [], set[str]()
    with local_broker() as broker, ThreadPoolExecutor(1) as pool:
        kafka = KafkaSettings(broker.address, "chaos", partitions=PARTITIONS)
        ensure_topics(kafka)
        feed = _Feed(kafka, seed)
        with WorkerProcess(kafka, *options) as first, WorkerProcess(kafka, *options) as second:
            workers, feeding = [first, second], pool.submit(feed.run)
            try:
                for number, blow in enumerate(blows, 1):
                    wait_for(lambda: first.ready() and second.ready() and _covered(workers), every_s=0.25)
                    _judge_one(kafka, verdicts)
                    time.sleep(chance.uniform(0, 3))
                    log.info("blow %d of %d: %s", number, len(blows), blow)
                    if blow == "broker":
                        chance.choice([broker.kill, broker.stop])()
                        broker.start()
                        continue
                    chance.shuffle(workers)
                    if blow == "freeze":  # it wakes up believing that it still owns its partitions
                        workers[0].process.send_signal(signal.SIGSTOP)
                        wait_for(lambda: _covered(workers[1:]))
                        time.sleep(chance.uniform(0, 4))
                        workers[0].process.send_signal(signal.SIGCONT)
                        continue
                    workers[0].kill()
                    killed = time.monotonic()
                    if number % 5 == 0:  # the other dies too, around the time that it takes over
                        time.sleep(session_timeout_s + chance.uniform(-0.5, 1))
                        workers[1].kill()
                        workers[1].start()
                    else:
                        wait_for(lambda: _covered(workers[1:]))
                        takeovers_s.append(time.monotonic() - killed)
                    workers[0].start()
                wait_for(lambda: len(_alerts(feed.expected)) >= SOURCES)
            finally:
                feed.stop.set()
            feeding.result()
            deadline = time.monotonic() + 60
            while any((faults := _audit(kafka, feed, verdicts)).values()) and time.monotonic() < deadline:
                time.sleep(1)
    figures: dict[str, object] = {
        "workers killed": kills + sum(blow == "worker" for blow in blows[4::5]),
        "workers frozen": blows.count("freeze"),
        "broker restarts": broker_restarts,
        "records": feed.records,
        "bad messages": len(feed.bad),
        "alerting episodes": len(_alerts(feed.expected)),
        "verdicts": len(verdicts),
        "median seconds from a kill to scoring": statistics.median(takeovers_s) if takeovers_s else None,
        "most seconds from a kill to scoring": max(takeovers_s, default=None),
        "seconds": time.monotonic() - began,
    }
    return figures, faults
