"""The speed benchmark's parts that stream through Kafka. librdkafka publishes, as in most producers."""

import functools
import logging
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

import msgspec
import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition

from replay.bench.output import Row
from replay.bench.service.loads import RATE_HZ, START, Station
from replay.bench.service.rig import WorkerProcess, cpu_seconds, messages_on, peak_memory_mb, wait_for
from stream_ad.records import Floats
from stream_ad.service import wire
from stream_ad.service.kafka import Admin
from stream_ad.service.settings import KafkaSettings
from stream_ad.service.topics import ensure_topics
from stream_ad.telemetry.messages import encode_frame

log = logging.getLogger(__name__)

BASELINE_S = 12  # also longer than the first window of HalfSpaceTrees, in which it scores nothing
WARM_UP_S = 15
_DISTINCT_SIGNALS = 10
_OPTIONS = ("--baseline", f"{BASELINE_S}s")
_BACKLOGS = [
    (1, 16, 10),
    (1, 16, 500),
    (1, 128, 10),
    (1, 128, 500),
    (30, 16, 10),
    (30, 16, 500),
    (30, 128, 10),
    (30, 128, 500),
    (1, 1, 500),
    (1, 5000, 1),
]
_BACKLOG_RECORDS = {1: 1_500_000, 16: 900_000, 128: 240_000, 5000: 9000}
_STAGES = ("decode", "detect", "checkpoint")
_PEER_SHARE = 8  # the peer is timed on the first eighth of the backlog
_LIVE_S = 40
_TRIPS = 150


class _Fleet:
    """Encoded ahead of time, so that publishing costs little. Healthy sources share a few signals."""

    def __init__(
        self, sources: int, channels: int, seconds: int, trips: dict[int, float] | None = None
    ) -> None:
        @functools.cache
        def signal(seed: int, trip: float | None) -> list[bytes]:
            frame = Station("-", seed, channels, [] if trip is None else [trip]).advance(seconds)
            return [record.removeprefix(b'{"source":"-"') for record in encode_frame(frame)]

        self.keys = [b"pmu-%d" % number for number in range(sources)]
        self._heads = [b'{"source":"%s"' % key for key in self.keys]
        self._tails = [signal(n % _DISTINCT_SIGNALS, (trips or {}).get(n)) for n in range(sources)]

    def send(self, sender: Producer, topic: str, records: range) -> None:
        """Each message holds `records.step` records."""
        for first in records:
            for key, head, tails in zip(self.keys, self._heads, self._tails, strict=True):
                lines = (
                    tails[first]
                    if records.step == 1
                    else (b"\n" + head).join(tails[first : first + records.step])
                )
                sender.produce(topic, head + lines, key)
            while len(sender) * records.step > 100_000:
                sender.poll(0.01)
            sender.poll(0)


def _producer(kafka: KafkaSettings, config: dict[str, object]) -> Producer:
    limits = {"queue.buffering.max.messages": 1_000_000, "message.max.bytes": 4 * 2**20}
    return Producer({"bootstrap.servers": kafka.bootstrap, "enable.idempotence": True} | limits | config)


@contextmanager
def _topics(bootstrap: str, partitions: int = 1) -> Iterator[KafkaSettings]:
    kafka = KafkaSettings(bootstrap, f"speed-{uuid.uuid4().hex[:6]}", partitions=partitions)
    ensure_topics(kafka)
    yield kafka
    with Admin(kafka) as admin:
        admin.delete_topics(kafka.topics)


@contextmanager
def _peer(kafka: KafkaSettings, records_per_message: int, *marks: int) -> Iterator[tuple[int, IO[bytes]]]:
    """Its process id, and a stream with a line for each mark that it reaches."""
    arguments = [kafka.bootstrap, kafka.topics.telemetry, kafka.topics.episodes, records_per_message, *marks]
    command = [sys.executable, "-m", "replay.bench.speed.peer", *map(str, arguments)]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdout=subprocess.PIPE, cwd=folder) as peer,
    ):
        try:
            assert peer.stdout
            yield peer.pid, peer.stdout
        finally:
            peer.kill()


def _reach_mark(marks: IO[bytes]) -> None:
    if not marks.readline():
        raise RuntimeError("the peer ended early")


def _reach_records(workers: list[WorkerProcess], count: int) -> None:
    """Scrapes seldom until the end is near, since each scrape costs the worker time."""

    def reached() -> bool:
        left = count - sum(it.metrics().total("stream_ad_records_total") for it in workers)
        time.sleep(0.5 if left > 0.15 * count else 0)
        return left <= 0

    wait_for(reached, 900)


def _timed(pid: int, records: int, work: Callable[[], None]) -> tuple[float, float, float]:
    """Records per CPU-second and per second, and peak megabytes."""
    cpu_s, began = cpu_seconds(pid), time.monotonic()
    work()
    return records / (cpu_seconds(pid) - cpu_s), records / (time.monotonic() - began), peak_memory_mb(pid)


def _scaled(sources: int, scale: float, least: int = 8) -> int:
    return max(min(sources, least), round(sources * scale))


def _stage_seconds(worker: WorkerProcess) -> Floats:
    scrape = worker.metrics()
    return np.array([scrape.total("stream_ad_stage_seconds_sum", stage=stage) for stage in _STAGES])


def _backlog(bootstrap: str, per_message: int, channels: int, sources: int, scale: float) -> Row:
    """The timed records wait in an open transaction until the worker has learned its baselines."""
    seconds = max(1, round(scale * _BACKLOG_RECORDS[channels] / (sources * RATE_HZ)))
    fleet, warm = _Fleet(sources, channels, WARM_UP_S + seconds), WARM_UP_S * RATE_HZ
    early, timed = warm * sources, seconds * RATE_HZ * sources
    with _topics(bootstrap) as kafka:
        sender = _producer(kafka, {"transactional.id": kafka.prefix, "transaction.timeout.ms": 900_000})
        sender.init_transactions()
        sender.begin_transaction()
        fleet.send(sender, kafka.topics.telemetry, range(0, warm, per_message))
        sender.commit_transaction()
        sender.begin_transaction()
        fleet.send(sender, kafka.topics.telemetry, range(warm, warm + seconds * RATE_HZ, per_message))
        sender.flush()
        with WorkerProcess(kafka, *_OPTIONS, "--checkpoint-interval", 5) as worker:
            _reach_records([worker], early)
            if worker.metrics().total("stream_ad_windows_total") < sources:
                raise RuntimeError("the worker is still learning")
            before = _stage_seconds(worker)
            sender.commit_transaction()
            ours = _timed(worker.process.pid, timed, lambda: _reach_records([worker], early + timed))
            steps = dict(zip(_STAGES, (_stage_seconds(worker) - before) * 1e6 / timed, strict=True))
        with _peer(kafka, per_message, early, early + timed // _PEER_SHARE) as (pid, marks):
            _reach_mark(marks)
            peer = _timed(pid, timed // _PEER_SHARE, lambda: _reach_mark(marks))
    row: dict[str, object] = {"records a message": per_message, "channels": channels, "sources": sources}
    for name, mine, theirs in zip(("records/CPU-s", "records/s", "peak MB"), ours, peer, strict=True):
        row |= {name: mine, f"peer {name}": theirs}
    return (
        row
        | {"times the peer": round(ours[0] / peer[0], 1)}
        | {f"{stage} µs": round(float(cost), 1) for stage, cost in steps.items()}
    )


def backlogs(bootstrap: str, scale: float) -> Iterator[Row]:
    for per_message, channels, sources in _BACKLOGS:
        yield (row := _backlog(bootstrap, per_message, channels, _scaled(sources, min(scale, 1), 2), scale))
        log.info("%s", row)


def _publish_live(sender: Producer, kafka: KafkaSettings, fleet: _Fleet, seconds: int) -> dict[int, float]:
    """At the recorded pace. Returns when each record was due, by its number."""
    began, due = time.time(), {}
    for tick in range(seconds * RATE_HZ):
        record = WARM_UP_S * RATE_HZ + tick
        due[record] = began + tick / RATE_HZ
        time.sleep(max(0, due[record] - time.time()))
        fleet.send(sender, kafka.topics.telemetry, range(record, record + 1))
    sender.flush()
    return due


def _warm_up(kafka: KafkaSettings, fleet: _Fleet, per_message: int) -> Producer:
    sender = _producer(kafka, {"linger.ms": 10})
    fleet.send(sender, kafka.topics.telemetry, range(0, WARM_UP_S * RATE_HZ, per_message))
    sender.flush()
    return sender


def _live_fleet(bootstrap: str, sources: int, worker_count: int, seconds: int) -> Row:
    fleet = _Fleet(sources, 16, WARM_UP_S + seconds)
    with _topics(bootstrap, partitions=4) as kafka, ExitStack() as stack:
        workers = [stack.enter_context(WorkerProcess(kafka, *_OPTIONS)) for _ in range(worker_count)]
        wait_for(lambda: all(it.ready() and it.metrics().series("stream_ad_lag_records") for it in workers))
        sender = _warm_up(kafka, fleet, RATE_HZ)
        _reach_records(workers, sources * WARM_UP_S * RATE_HZ)
        before, began = [cpu_seconds(it.process.pid) for it in workers], time.monotonic()
        _publish_live(sender, kafka, fleet, seconds)
        _reach_records(workers, sources * (WARM_UP_S + seconds) * RATE_HZ)
        behind_s = time.monotonic() - began - seconds
        cores = [
            (cpu_seconds(it.process.pid) - cpu_s) / seconds for it, cpu_s in zip(workers, before, strict=True)
        ]
        return {
            "sources": sources,
            "workers": worker_count,
            "cores": round(sum(cores), 3),
            "cores of the busiest": round(max(cores), 3),
            "peak MB": sum(peak_memory_mb(it.process.pid) for it in workers),
            "seconds behind at the end": round(max(0, behind_s), 1),
            "seconds to restore": _restore_s(workers[0]) if worker_count == 1 else None,
        }


def _restore_s(worker: WorkerProcess) -> float:
    worker.stop()
    worker.start()
    wait_for(worker.ready)
    return round(worker.metrics().total("stream_ad_stage_seconds_sum", stage="restore"), 1)


def fleets(bootstrap: str, scale: float) -> Iterator[Row]:
    for sources, workers in ((1, 1), (25, 1), (250, 1), (2500, 1), (2500, 2)):
        yield (row := _live_fleet(bootstrap, _scaled(sources, scale), workers, _live_seconds(scale)))
        log.info("%s", row)


def _live_seconds(scale: float) -> int:
    return max(5, round(_LIVE_S * min(scale, 1)))


@contextmanager
def _arrivals(kafka: KafkaSettings, topic: str) -> Iterator[list[tuple[float, bytes]]]:
    """Messages, each with the time at which a `read_committed` reader had it."""
    reader = Consumer({"bootstrap.servers": kafka.bootstrap, "group.id": "-", "enable.auto.commit": False})
    reader.assign([TopicPartition(topic, 0, 0)])
    arrived: list[tuple[float, bytes]] = []
    done = threading.Event()

    def listen() -> None:
        while not done.is_set():
            if (message := reader.poll(0.1)) and (value := message.value()):
                arrived.append((time.time(), value))

    thread = threading.Thread(target=listen)
    thread.start()
    try:
        yield arrived
        time.sleep(2)
    finally:
        done.set()
        thread.join()
        reader.close()


def _latency_row(name: str, sources: int, cores: float, delays_s: list[float]) -> Row:
    quantiles = np.quantile(delays_s, [0.5, 0.9, 0.99]) * 1000 if delays_s else [None] * 3
    row = {"consumer": name, "sources": sources, "cores": round(cores, 2), "results": len(delays_s)}
    return row | dict(zip(("median ms", "p90 ms", "p99 ms"), quantiles, strict=True))


def _record_number(stamp: float) -> int:
    return round((stamp - START) * RATE_HZ)


def _our_latency(bootstrap: str, sources: int, seconds: int) -> Row:
    """An episode's `raised` is the time of the record that let the detector close the window."""
    tripped = min(_TRIPS, sources)
    chosen = np.random.default_rng(0).permutation(sources)[:tripped].tolist()
    trips = {source: WARM_UP_S + 1 + (seconds - 4) * n / tripped for n, source in enumerate(chosen)}
    fleet = _Fleet(sources, 16, WARM_UP_S + seconds, trips)
    with _topics(bootstrap) as kafka, WorkerProcess(kafka, *_OPTIONS) as worker:
        wait_for(worker.ready)
        sender = _warm_up(kafka, fleet, RATE_HZ)
        _reach_records([worker], sources * WARM_UP_S * RATE_HZ)
        with _arrivals(kafka, kafka.topics.queue) as arrived:
            cpu_s = cpu_seconds(worker.process.pid)
            due = _publish_live(sender, kafka, fleet, seconds)
            cores = (cpu_seconds(worker.process.pid) - cpu_s) / seconds
        queued = {
            name: at for at, item in reversed(arrived) for name in msgspec.json.decode(item)["episodes"]
        }
        episodes = map(wire.decode_episode, reversed(messages_on(kafka, kafka.topics.episodes)))
        raised = {it.id: _record_number(it.raised) for it in episodes if it.priority == "alert"}
    delays_s = [
        queued[name] - due[record] for name, record in raised.items() if record in due and name in queued
    ]
    return _latency_row("stream-ad: alert on the queue", sources, cores, delays_s)


def _peer_latency(bootstrap: str, sources: int, seconds: int) -> Row:
    fleet = _Fleet(sources, 16, WARM_UP_S + seconds)
    with _topics(bootstrap) as kafka, _peer(kafka, 1, sources * WARM_UP_S * RATE_HZ) as (pid, marks):
        sender = _warm_up(kafka, fleet, 1)
        _reach_mark(marks)
        with _arrivals(kafka, kafka.topics.episodes) as arrived:
            cpu_s = cpu_seconds(pid)
            due = _publish_live(sender, kafka, fleet, seconds)
            cores = (cpu_seconds(pid) - cpu_s) / seconds
    records = [(at, _record_number(msgspec.json.decode(value)["time"])) for at, value in arrived]
    return _latency_row(
        "peer: score on a topic", sources, cores, [at - due[n] for at, n in records if n in due]
    )


def latencies(bootstrap: str, scale: float) -> Iterator[Row]:
    """The larger fleet keeps a worker about half busy on the hardware in the docs; the smaller, the peer."""
    for sources in (1250, 125):
        yield _our_latency(bootstrap, _scaled(sources, scale), _live_seconds(scale))
    yield _peer_latency(bootstrap, _scaled(125, scale), _live_seconds(scale))
