"""The speed benchmark's parts that time whole commands, and the policy."""

import csv
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from msgspec.structs import replace

from replay.bench.loads import RATE_HZ, Station
from replay.bench.output import Row
from replay.bench.rig import Metrics, cpu_seconds, fetch, free_address, peak_memory_mb, wait_for
from replay.bench.speed_peer import RiverScorer
from stream_ad.detect.detector import Detector
from stream_ad.detect.settings import DetectorSettings
from stream_ad.records import Episode, Verdict
from stream_ad.service import wire
from stream_ad.service.kafka import producer
from stream_ad.service.settings import KafkaSettings
from stream_ad.service.topics import ensure_topics
from stream_ad.settings import Span
from stream_ad.triage.desk import Desk
from stream_ad.triage.settings import DeskSettings

_COMMAND = [sys.executable, "-m", "stream_ad"]
_RIVER_ROWS = 50_000
_QUEUE_ITEMS = 1000
_DECISIONS = 100


class _Cost(NamedTuple):
    seconds: float
    cpu_s: float
    peak_mb: float


def _cost(*arguments: object) -> _Cost:
    """Of the whole command, start-up included."""
    began, peak_mb = time.monotonic(), 0.0
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen([*_COMMAND, *map(str, arguments)], stdout=output, stderr=output) as child:
            # The peak in `wait4` would include this process's memory from before the exec.
            while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
                peak_mb = max(peak_mb, peak_memory_mb(child.pid))
                time.sleep(0.01)
        if ended[1]:
            output.seek(0)
            raise RuntimeError(output.read().decode())
    return _Cost(time.monotonic() - began, ended[2].ru_utime + ended[2].ru_stime, peak_mb)


def _save(path: Path, rows: int) -> Path:
    frame = Station(path.stem, 0, trips=[0.9 * rows / RATE_HZ]).advance(rows / RATE_HZ)
    table = pd.DataFrame(
        frame.values, pd.Index(frame.times, name="time"), list(frame.layout.channels)
    ).reset_index()
    if path.suffix == ".parquet":
        table.to_parquet(path)
    else:
        table.to_csv(path, index=False)
    return path


def _river_rows_per_cpu_s(path: Path) -> float:
    """On the file's first rows, as its pace is steady."""
    score, began = RiverScorer(), time.process_time()
    with path.open(newline="") as file:
        for count, row in enumerate(csv.DictReader(file), 1):
            del row["time"]
            score("", {name: float(text) for name, text in row.items()})
            if count == _RIVER_ROWS:
                break
    return count / (time.process_time() - began)


def scans(scale: float) -> Iterator[Row]:
    many, few = max(20_000, round(1_000_000 * scale)), 7 * 60 * RATE_HZ
    with tempfile.TemporaryDirectory() as folder:
        files = [
            (_save(Path(folder, name), rows), rows)
            for name, rows in (("long.csv", many), ("long.parquet", many), ("7-minutes.csv", few))
        ]
        river = _river_rows_per_cpu_s(files[0][0])
        # The first use may compile the kernels.
        start_up_s = min(_cost("scan", _save(Path(folder, "tiny.csv"), 2000)).cpu_s for _ in range(2))
        for path, rows in files:
            cost = _cost("scan", path)
            yield {
                "file": path.name,
                "rows": f"{rows:,}",
                "seconds": round(cost.seconds, 1),
                "peak MB": cost.peak_mb,
                "rows/CPU-s": rows / cost.cpu_s,
                "River rows/CPU-s": river,
                "times River": round(rows / cost.cpu_s / river, 1),
                "without start-up": round(rows / (cost.cpu_s - start_up_s) / river, 1)
                if rows > few * 10
                else None,
            }


def _bridge_records_per_cpu_s(path: Path, where: list[str], records: int) -> float:
    pmu, http = f"tcp://{free_address()}", free_address()
    with ExitStack() as stack:
        for arguments in (
            ["replay", str(path), "--serve", pmu, "--speed", "max", "--loop"],
            ["bridge", pmu, "--http", http, *where],
        ):
            child = stack.enter_context(subprocess.Popen([*_COMMAND, *arguments], stderr=subprocess.DEVNULL))
            stack.callback(child.kill)

        def progress(least: float) -> tuple[float, float] | None:
            done = Metrics(fetch(f"http://{http}/metrics") or "").total("stream_ad_bridge_delivered_records")
            return (done, cpu_seconds(child.pid)) if done >= least else None

        first = wait_for(lambda: progress(1))
        last = wait_for(lambda: progress(first[0] + records), every_s=0.5)
    return (last[0] - first[0]) / (last[1] - first[1])


def publishers(bootstrap: str, scale: float) -> Iterator[Row]:
    rows, where = (
        max(20_000, round(1_000_000 * scale)),
        ["--bootstrap", bootstrap, "--prefix", "speed-publish"],
    )
    with tempfile.TemporaryDirectory() as folder:
        path = _save(Path(folder, "pmu.parquet"), rows)
        for options in ([], ["--records-per-message", "1"]):
            cost = _cost("replay", path, "--speed", "max", *where, *options)
            yield {
                "command": " ".join(["replay", *options]),
                "records/CPU-s": rows / cost.cpu_s,
                "records/s": rows / cost.seconds,
            }
        yield {"command": "bridge", "records/CPU-s": _bridge_records_per_cpu_s(path, where, rows)}


def _episodes(priority: str) -> list[Episode]:
    frames = [Station(f"pmu-{n}", n, trips=[100, 200]).advance(600) for n in range(8)]
    found = Detector(DetectorSettings(baseline=Span(seconds=60))).step(frames, 0).episodes
    return [it for it in found if it.priority == priority and it.state == "closed"]


def start_ups(bootstrap: str) -> Iterator[Row]:
    kafka = KafkaSettings(bootstrap, "speed-start")
    where = ["--bootstrap", bootstrap, "--prefix", kafka.prefix]
    ensure_topics(kafka)
    item = Desk(DeskSettings()).step(_episodes("alert")[:1], 0)[0]
    with producer(kafka) as sender:
        for number in range(_QUEUE_ITEMS):
            sent = sender.send(kafka.topics.queue, wire.encode(replace(item, id=str(number))), b"%d" % number)
        sent.get(60)
    with tempfile.TemporaryDirectory() as folder:
        commands: dict[str, list[object]] = {
            "--help": ["--help"],
            "inspect, 7 minutes of CSV": ["inspect", _save(Path(folder, "pmu.csv"), 7 * 60 * RATE_HZ)],
            f"queue, {_QUEUE_ITEMS:,} items": ["queue", *where],
            "label, on that queue": ["label", "7", "normal", *where],
        }
        for name, arguments in commands.items():
            yield {
                "command": name,
                "seconds": round(float(np.median([_cost(*arguments).seconds for _ in range(3)])), 2),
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

    alerts, candidates, costs_ms = _episodes("alert"), _episodes("review"), list[float]()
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
    yield {
        "pool": pool,
        "verdicts": verdicts,
        "median ms": float(np.median(costs_ms)),
        "most ms": max(costs_ms),
    }
