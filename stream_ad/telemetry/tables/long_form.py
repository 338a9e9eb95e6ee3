"""A historian's long form, one measurement a row in any order, as records."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from stream_ad.errors import UserError
from stream_ad.records import Frame, Ints, Layout
from stream_ad.telemetry.messages import MAX_CHANNELS
from stream_ad.telemetry.recording import Chunk, join_chunks, unique_names
from stream_ad.telemetry.spill import Parked, Spill

log = logging.getLogger(__name__)

_PIECE_ROWS = 4096
_ROUND_PIECES = 64
_CHUNK_CELLS = 1 << 20


@dataclass
class _Source:
    signals: dict[str, int] = field(default_factory=dict)
    pieces: list[tuple[float, Parked]] = field(default_factory=list)  # with the first time of each

    def add(self, chunk: Chunk, spill: Spill) -> None:
        """Park the rows in pieces sorted by time, each with its signal's number in place of a status."""
        assert chunk.frame.text is not None
        names = chunk.frame.text[:, 0].tolist()
        for name in dict.fromkeys(names):
            self.signals.setdefault(name, len(self.signals))
        if len(self.signals) > MAX_CHANNELS:
            raise UserError(f"it has more than {MAX_CHANNELS:,} signals; split it, or check --signal-column")
        chunk.frame.text, chunk.frame.stat = None, np.array([*map(self.signals.get, names)])
        order = np.argsort(chunk.frame.times, kind="stable")
        for start in range(0, len(chunk), _PIECE_ROWS):
            piece = chunk.take(order[start : start + _PIECE_ROWS])
            self.pieces.append((piece.frame.times[0], spill.park(piece)))

    def in_time_order(self, spill: Spill) -> Iterator[Chunk]:
        """Stretches of time, each with all its rows."""
        pieces = sorted(self.pieces, key=lambda piece: piece[0])
        waiting: list[Chunk] = []
        start = 0
        while start < len(pieces):
            end = start + max(_ROUND_PIECES, sum(map(len, waiting)) // _PIECE_ROWS)
            rows = join_chunks(waiting + [spill.fetch(parked) for _, parked in pieces[start:end]])
            is_complete = rows.frame.times < (pieces[end][0] if end < len(pieces) else np.inf)
            waiting, start = [rows.take(~is_complete)], end
            if is_complete.any():
                yield rows.take(is_complete)


def _record_numbers(rows: Chunk) -> Ints:
    """Where stamps are coarse, a signal's second value under one stamp belongs to a second record."""
    assert rows.frame.stat is not None
    is_new_time = np.diff(rows.frame.times, prepend=-np.inf) > 0
    places = np.arange(len(rows))
    repeats = places - np.maximum.accumulate(
        np.where(is_new_time | (np.diff(rows.frame.stat, prepend=-1) != 0), places, 0)
    )
    per_time = np.maximum.reduceat(repeats, np.flatnonzero(is_new_time)) + 1
    return np.asarray((np.cumsum(per_time) - per_time)[np.cumsum(is_new_time) - 1] + repeats)


def _records(rows: Chunk, layout: Layout, first_row: int) -> Iterator[Chunk]:
    assert rows.frame.stat is not None
    rows = rows.take(np.lexsort((rows.rows, rows.frame.stat, rows.frame.times)))
    records = _record_numbers(rows)
    order = np.argsort(records, kind="stable")
    step = max(1, _CHUNK_CELLS // len(layout.channels))
    for places in np.split(order, np.flatnonzero(np.diff(records[order] // step)) + 1):
        part, numbers = rows.take(places), records[places]
        starts = np.flatnonzero(np.diff(numbers, prepend=-1))
        values = np.full((len(starts), len(layout.channels)), np.nan)
        values[numbers - numbers[0], part.frame.stat] = part.frame.values[:, 0]
        yield Chunk(
            Frame(part.frame.source, layout, part.frame.times[starts], values),
            part.path,
            first_row + numbers[starts],
            None if part.anomalous is None else np.logical_or.reduceat(part.anomalous, starts),
            None if part.labels is None else part.labels[starts],
        )


def widen(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Chunks with one value and its signal's name a row become chunks with a channel for each signal."""
    sources: dict[str, _Source] = defaultdict(_Source)
    with Spill() as spill:
        for chunk in chunks:
            sources[chunk.frame.source].add(chunk, spill)
        count = 0
        for source in sources.values():
            layout = Layout(tuple(unique_names([name or "value" for name in source.signals])))
            first = count
            for rows in source.in_time_order(spill):
                for chunk in _records(rows, layout, count):
                    count += len(chunk)
                    yield chunk
            filled = (
                sum(parked.records for _, parked in source.pieces) / (count - first) / len(layout.channels)
            )
            if filled < 0.6:
                log.warning(
                    "%s: the signals seldom share a stamp, so %.0f%% of the values are missing; "
                    "export them at a fixed interval",
                    chunk.path,
                    100 * (1 - filled),
                )
