"""What `inspect` reports of a recording: its reading, and each source's clock and channels."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np
from msgspec import convert, structs

from stream_ad.records import Floats, Layout
from stream_ad.telemetry.channel import Channel
from stream_ad.telemetry.datasets import holds_independent_rows
from stream_ad.telemetry.files import in_time_order
from stream_ad.telemetry.recording import Chunk, Recording, join_chunks
from stream_ad.telemetry.role_settings import RoleSettings

_SAMPLE_ROWS = 1000
_GAP_STEPS = 1.5


def usual_step_s(times: Floats) -> float | None:
    """The median step between distinct stamps."""
    steps = np.diff(times)
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else None


class _Tally:
    """One source under one layout. Its first rows settle the usual step and the roles."""

    def __init__(self, chunk: Chunk) -> None:
        self._source, self._layout = chunk.frame.source, chunk.frame.layout
        self._independent = holds_independent_rows(chunk.frame)
        self._waiting: list[Chunk] = []
        self._sample: Floats | None = None
        self._step_s: float | None = None
        self._last = np.empty(0)
        self._missing = np.zeros(len(self._layout.channels), np.int64)
        self._start, self._end = np.inf, -np.inf
        self._records = self._steady = self._gaps = self._repeats = self._backward = 0
        self._steady_s = self._longest_gap_s = 0.0
        self._anomalous: int | None = None

    def add(self, chunk: Chunk) -> None:
        self._waiting.append(chunk)
        if sum(map(len, self._waiting)) >= _SAMPLE_ROWS:
            self._count()

    def _count(self) -> None:
        chunk, self._waiting = join_chunks(self._waiting), []
        times, values = chunk.frame.times, chunk.frame.values
        if self._sample is None:
            self._sample = values[:_SAMPLE_ROWS].copy()
        self._step_s = self._step_s or usual_step_s(times)
        steps = np.diff(np.concatenate([self._last, times]))
        is_gap = steps > _GAP_STEPS * (self._step_s or np.inf)
        steady = steps[~is_gap & (steps >= 0)]
        self._last = times[-1:].copy()
        self._start, self._end = min(self._start, times.min()), max(self._end, times.max())
        self._records += len(times)
        self._steady, self._steady_s = self._steady + len(steady), self._steady_s + steady.sum()
        self._gaps += int(is_gap.sum())
        self._longest_gap_s = float(steps[is_gap].max(initial=self._longest_gap_s))
        self._repeats += int((steps == 0).sum())
        self._backward += int((steps < 0).sum())
        self._missing += np.isnan(values).sum(axis=0)
        if chunk.anomalous is not None:
            self._anomalous = (self._anomalous or 0) + int(chunk.anomalous.sum())

    def report(self, roles: RoleSettings) -> dict[str, Any]:
        if self._waiting:
            self._count()
        channels = roles.channels(self._source, self._layout.channels, self._sample)
        return {
            "source": self._source,
            "records": self._records,
            "start": float(self._start),
            "end": float(self._end),
            "rate_hz": float(f"{self._steady / self._steady_s:.4g}") if self._steady_s else None,
            "gaps": self._gaps,
            "longest_gap_s": round(self._longest_gap_s, 6),
            "repeated_stamps": self._repeats,
            "backward_steps": self._backward,
            "anomalous_records": self._anomalous,
            "independent_rows": self._independent,
            "channels": [
                structs.asdict(it) | {"missing": missing}
                for it, missing in zip(channels, self._missing.tolist(), strict=True)
            ],
            "text_channels": self._layout.text_channels,
        }


def survey(recording: Recording, roles: RoleSettings) -> dict[str, Any]:
    tallies: dict[tuple[str, Layout], _Tally] = {}
    for chunk in in_time_order(recording):
        key = chunk.frame.source, chunk.frame.layout
        if key not in tallies:
            tallies[key] = _Tally(chunk)
        tallies[key].add(chunk)
    reading = asdict(recording.reading)
    del reading["units"]
    return reading | {"sources": [tally.report(roles) for tally in tallies.values()]}


def surveyed_channels(surveys: Iterable[dict[str, Any]]) -> dict[str, list[Channel]]:
    """Each source's channels, under all its layouts."""
    found: defaultdict[str, dict[str, Channel]] = defaultdict(dict)
    for source in (source for it in surveys for source in it["sources"]):
        for channel in source["channels"]:
            found[source["source"]].setdefault(channel["name"], convert(channel, Channel))
    return {source: list(channels.values()) for source, channels in found.items()}
