"""The speed benchmark's parts that the analyst waits for."""

import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from replay.bench.output import Row
from replay.bench.service.loads import RATE_HZ, Station
from replay.bench.service.rig import (
    WorkerProcess,
    cost_of,
    direct,
    wait_for,
)
from replay.bench.speed.files import save
from stream_ad.detect.detector import Detector
from stream_ad.detect.settings import DetectorSettings
from stream_ad.records import Episode, Verdict
from stream_ad.service import wire
from stream_ad.service.kafka import Producer
from stream_ad.service.settings import KafkaSettings
from stream_ad.service.topics import ensure_topics
from stream_ad.settings import Span
from stream_ad.triage.desk import Desk
from stream_ad.triage.settings import DeskSettings

_QUEUE_ITEMS = 1000
_CONSOLE_ITEMS = (10, 10_000)
_DECISIONS = 100


def episodes_of(priority: str) -> list[Episode]:
    frames = [Station(f"pmu-{n}", n, trips=[100, 200]).advance(600) for n in range(8)]
    found = Detector(DetectorSettings(baseline=Span(seconds=60))).step(frames, 0).episodes
    return [it for it in found if it.priority == priority and it.state == "closed"]


def _full_queue(bootstrap: str, items: int) -> KafkaSettings:
    kafka = KafkaSettings(bootstrap, f"speed-queue-{items}")
    ensure_topics(kafka)
    item = Desk(DeskSettings()).step(episodes_of("alert")[:1], 0)[0]
    with Producer(kafka) as producer:
        for number in range(items):
            producer.send(kafka.topics.queue, b"%d" % number, wire.encode(replace(item, id=str(number))))
        producer.confirm()
    return kafka


def _answer_ms(url: str, body: bytes | None = None) -> float:
    """The median of five."""
    request, costs_s = urllib.request.Request(url, body, {"Content-Type": "application/json"}), []
    for _ in range(5):
        began = time.perf_counter()
        with direct.open(request) as response:
            response.read()
        costs_s.append(time.perf_counter() - began)
    return round(1000 * float(np.median(costs_s)), 1)


def consoles(bootstrap: str, scale: float) -> Iterator[Row]:
    for items in _CONSOLE_ITEMS:
        kafka = _full_queue(bootstrap, count := max(8, round(items * min(scale, 1))))
        began = time.monotonic()
        with WorkerProcess(kafka) as worker:
            wait_for(worker.ready)
            newest = f"{worker.url}/api/queue/{count - 1}"
            yield {
                "items": count,
                "seconds to ready": round(time.monotonic() - began, 1),
                "page ms": _answer_ms(f"{worker.url}/"),
                "list ms": _answer_ms(f"{worker.url}/api/changes"),
                "item ms": _answer_ms(newest),
                "verdict ms": _answer_ms(f"{newest}/verdict", b'{"verdict": "normal"}'),
                "/api/queue ms": _answer_ms(f"{worker.url}/api/queue"),
                "/metrics ms": _answer_ms(f"{worker.url}/metrics"),
            }


def start_ups(bootstrap: str) -> Iterator[Row]:
    where = ["--bootstrap", bootstrap, "--prefix", _full_queue(bootstrap, _QUEUE_ITEMS).prefix]
    with tempfile.TemporaryDirectory() as folder:
        commands: dict[str, list[object]] = {
            "--help": ["--help"],
            "inspect, 7 minutes of CSV": ["inspect", save(Path(folder, "pmu.csv"), 7 * 60 * RATE_HZ)],
            f"queue, {_QUEUE_ITEMS:,} items": ["queue", *where],
            "label, on that queue": ["label", "7", "normal", *where],
        }
        for name, arguments in commands.items():
            yield {
                "command": name,
                "seconds": round(float(np.median([cost_of(*arguments).seconds for _ in range(3)])), 2),
            }


def decisions(scale: float) -> Iterator[Row]:
    """Times the desk's whole step. Real episodes are copied with noise, each to a new source."""
    chance, desk, now, serial = np.random.default_rng(0), Desk(DeskSettings()), 0.0, 0

    def copy(models: list[Episode]) -> Episode:
        nonlocal serial
        serial += 1
        model, at = models[chance.integers(len(models))], 1000.0 * serial
        vector = (model.vector * chance.lognormal(0, 1, len(model.vector))).tolist()
        return replace(
            model, id=f"e{serial}", source=f"s{serial}", start=at, raised=at, end=at, vector=vector
        )

    def judge(item_id: str) -> None:
        desk.step([Verdict(id=item_id, verdict="anomaly" if chance.random() < 0.3 else "normal")], now)

    alerts, candidates, costs_ms = episodes_of("alert"), episodes_of("review"), list[float]()
    while desk.status(now).verdicts < 1000 * min(scale, 1):
        now += 600
        for item in desk.step([copy(alerts)], now):
            judge(item.id)
    verdicts, pool = desk.status(now).verdicts, round(10_000 * min(scale, 1))
    while len(costs_ms) < _DECISIONS:
        desk.step([copy(candidates) for _ in range(pool - desk.status(now).pool)], now)
        now += 601
        began = time.perf_counter()
        reviews = [item for item in desk.step([], now) if item.priority == "review" and not item.verdict]
        costs_ms += [(time.perf_counter() - began) * 1000] * bool(reviews)
        for item in reviews:
            judge(item.id)
    parts, began = desk.snapshot(), time.perf_counter()
    Desk(DeskSettings()).restore(parts)
    yield {
        "pool": pool,
        "verdicts": verdicts,
        "median ms": float(np.median(costs_ms)),
        "most ms": max(costs_ms),
        "seconds to restore": round(time.perf_counter() - began, 1),
    }
