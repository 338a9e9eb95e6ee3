"""The speed benchmark's parts that read files."""

import csv
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import accumulate
from pathlib import Path

import numpy as np
import pandas as pd

from replay.bench.output import Row
from replay.bench.service.loads import PMU_CHANNELS, RATE_HZ, Station
from replay.bench.service.rig import cost_of
from replay.bench.speed.peer import RiverScorer
from replay.playback.settings import ReplaySettings
from replay.pmu.layout import PmuLayout
from replay.pmu.pcap import packet, pcap
from stream_ad.records import Frame
from stream_ad.telemetry.c37118.config import build_config
from stream_ad.telemetry.messages import encode_frame

_RIVER_ROWS = 50_000


def _recording(rows: int, channels: int = PMU_CHANNELS) -> Frame:
    return Station("pmu", 0, channels, trips=[0.9 * rows / RATE_HZ]).advance(rows / RATE_HZ)


def _table(frame: Frame) -> pd.DataFrame:
    times = pd.Index(frame.times, name="time")
    return pd.DataFrame(frame.values, times, list(frame.layout.channels)).reset_index()


def save(path: Path, rows: int) -> Path:
    """One PMU's recording, as Parquet or CSV."""
    (_parquet if path.suffix == ".parquet" else _csv)(_recording(rows), path)
    return path


def _csv(frame: Frame, path: Path) -> None:
    _table(frame).to_csv(path, index=False)


def _parquet(frame: Frame, path: Path) -> None:
    _table(frame).to_parquet(path)


def _workbook(frame: Frame, path: Path) -> None:
    _table(frame).to_excel(path, index=False)


def _json_lines(frame: Frame, path: Path) -> None:
    path.write_bytes(b"\n".join(encode_frame(frame, 100)))


def _capture(frame: Frame, path: Path) -> None:
    layout = PmuLayout(frame, ReplaySettings())
    frames = [build_config(layout.format.config), *layout.data_frames(frame)]
    path.write_bytes(pcap(map(packet, frames, accumulate(map(len, frames), initial=0))))


def _lossy(frame: Frame, path: Path) -> None:
    _csv(frame.take(np.random.default_rng(0).random(len(frame)) > 0.02), path)


def _whole_seconds(frame: Frame, path: Path) -> None:
    _table(frame).assign(time=frame.times // 1).to_csv(path, index=False)


def _hundred_sources(frame: Frame, path: Path) -> None:
    table = _table(frame)[: len(frame) // 100]
    sources = pd.concat([table.assign(source=f"pmu-{number}") for number in range(100)])
    sources.sort_values("time", kind="stable").to_csv(path, index=False)


_FILES: list[tuple[str, int, int, Callable[[Frame, Path], None]]] = [
    ("small.csv", 2000, 16, _csv),
    ("plain.csv", 200_000, 16, _csv),
    ("narrow.csv", 1_000_000, 1, _csv),
    ("concentrator.csv", 50_000, 128, _csv),
    ("wide.csv", 1800, 5000, _csv),
    ("wide.parquet", 1800, 5000, _parquet),
    ("2%-lost.csv", 200_000, 16, _lossy),
    ("whole-seconds.csv", 200_000, 16, _whole_seconds),
    ("100-sources.csv", 1_200_000, 16, _hundred_sources),
    ("lines.jsonl", 200_000, 16, _json_lines),
    ("book.xlsx", 50_000, 16, _workbook),
    ("tcp.pcap", 200_000, 16, _capture),
]


def formats(scale: float) -> Iterator[Row]:
    for name, most_rows, channels, write in _FILES:
        rows = max(600, round(most_rows * min(scale, 1)))
        with tempfile.TemporaryDirectory() as folder:
            write(_recording(rows, channels), path := Path(folder, name))
            inspect, scan = cost_of("inspect", path), cost_of("scan", path)
        yield {
            "file": name,
            "rows": f"{rows:,}",
            "channels": channels,
            "inspect seconds": round(inspect.seconds, 1),
            "scan seconds": round(scan.seconds, 1),
            "scan peak MB": scan.peak_mb,
        }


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
            (save(Path(folder, name), rows), rows)
            for name, rows in (("long.csv", many), ("long.parquet", many), ("7-minutes.csv", few))
        ]
        river = _river_rows_per_cpu_s(files[0][0])
        # The first use may compile the kernels.
        start_up_s = min(cost_of("scan", save(Path(folder, "tiny.csv"), 2000)).cpu_s for _ in range(2))
        for path, rows in files:
            cost = cost_of("scan", path)
            yield {
                "file": path.name,
                "rows": f"{rows:,}",
                "seconds": round(cost.seconds, 1),
                "peak MB": cost.peak_mb,
                "rows/CPU-s": rows / cost.cpu_s,
                "River rows/CPU-s": river,
                "times River": round(rows / cost.cpu_s / river, 1),
                "by the wall clock": round(rows / cost.seconds / river, 1),
                "without start-up": round(rows / (cost.cpu_s - start_up_s) / river, 1)
                if rows > few * 10
                else None,
            }
