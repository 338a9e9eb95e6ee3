"""The chunks of several sources, merged by time."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from stream_ad.records import Flags, Frame, Layout
from stream_ad.telemetry.recording import Chunk, join_chunks
from stream_ad.telemetry.spill import Parked, Spill

STRETCH_S = 4.0
_LEAST_ROWS = 16
_LONE_CELLS = 1 << 19


@dataclass
class _Run:
    """One source's consecutive records of one layout in one file."""

    stretch_rows: int
    is_used: Flags  # by channel
    pieces: list[Parked] = field(default_factory=list)


def _stretch_rows(frame: Frame) -> int:
    steps = np.diff(frame.times)
    # The mean of all but the longest steps: gaps must not count, and coarse stamps repeat.
    step = np.mean(np.minimum(np.abs(steps), 1.0)) if len(steps) else 1.0
    return max(_LEAST_ROWS, round(STRETCH_S / max(float(step), 1e-3)))


def _without_unused(chunk: Chunk, is_used: Flags, layout: Layout) -> Chunk:
    if not is_used.all():
        chunk.frame.layout, chunk.frame.values = layout, chunk.frame.values[:, is_used]
    return chunk


def _replayed(runs: list[_Run], spill: Spill, is_lone: bool) -> Iterator[Chunk]:
    for run in runs:
        channels, text_channels = run.pieces[0].layout
        layout = Layout(tuple(np.array(channels, dtype=object)[run.is_used]), text_channels)
        rows = max(_LEAST_ROWS, _LONE_CELLS // len(channels)) if is_lone else run.stretch_rows
        held: list[Chunk] = []
        count = 0
        for parked in run.pieces:
            held.append(spill.fetch(parked))
            count += parked.records
            if count >= rows or parked is run.pieces[-1]:
                yield _without_unused(join_chunks(held), run.is_used, layout)
                held, count = [], 0


def merged(files: Iterable[Iterable[Chunk]]) -> Iterator[Chunk]:
    """Chunks of a few seconds in order of their first time, or big ones if there is one source.

    Everything is parked first, since a table may hold one source after another, and a fleet's files
    cannot all be open at once.
    """
    streams: list[list[_Run]] = []
    with Spill() as spill:
        for chunks in files:
            sources: dict[str, list[_Run]] = defaultdict(list)
            for chunk in chunks:
                frame, runs = chunk.frame, sources[chunk.frame.source]
                if not runs or runs[-1].pieces[0].layout != frame.layout:
                    runs.append(_Run(_stretch_rows(frame), np.zeros(len(frame.layout.channels), bool)))
                run = runs[-1]
                run.is_used |= ~np.isnan(frame.values).all(axis=0)
                for start in range(0, len(chunk), run.stretch_rows):
                    run.pieces.append(spill.park(chunk.take(slice(start, start + run.stretch_rows))))
            # A table of several sources has the columns of them all; each keeps those that it fills.
            for run in (run for runs in sources.values() for run in runs):
                run.is_used |= len(sources) == 1 or not run.is_used.any()
            streams += sources.values()
        is_lone = len({runs[0].pieces[0].source for runs in streams}) == 1
        replays = [_replayed(runs, spill, is_lone) for runs in streams]
        yield from heapq.merge(*replays, key=lambda chunk: chunk.frame.times[0])
