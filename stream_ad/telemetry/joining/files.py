"""A file's measurements, in whatever order it holds them, brought to the joining step in time order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from stream_ad.errors import UserError
from stream_ad.records import Floats, Frame, Layout
from stream_ad.telemetry.channel_map import ChannelMap
from stream_ad.telemetry.joining.across import as_part_of, joint_names
from stream_ad.telemetry.joining.assembly import CODE, TIME, Assembly
from stream_ad.telemetry.joining.measurements import is_long, told_apart
from stream_ad.telemetry.messages import MAX_CHANNELS
from stream_ad.telemetry.recording import Chunk, join_chunks
from stream_ad.telemetry.spill import Parked, Spill

_PIECE_ROWS = 4096
_ROUND_PIECES = 64
_ASSEMBLED_CELLS = 1 << 20  # at once, if every measurement were a record
_PARKED = Layout(("time", "code", "value", "stat"))


def _widen(spans: dict[str, tuple[float, float]], key: str, frame: Frame) -> None:
    first, last = spans.get(key, (np.inf, -np.inf))
    spans[key] = min(first, frame.times.min()), max(last, frame.times.max())


@dataclass
class _Source:
    path: Path
    channels: dict[tuple[str, str], int] = field(default_factory=dict)  # by name and series
    pieces: list[tuple[float, Parked]] = field(default_factory=list)  # with the first time of each
    spans: dict[str, tuple[float, float]] = field(default_factory=dict)  # of each series
    labels: dict[float, str] | None = None  # of the anomalous stamps

    def _codes(self, names: Iterable[str], series: str) -> dict[str, int]:
        codes = {name: self.channels.setdefault((name, series), len(self.channels)) for name in names}
        if len(self.channels) > MAX_CHANNELS:
            raise UserError(f"it has more than {MAX_CHANNELS:,} signals; split it, or check --signal-column")
        return codes

    def _table(self, frame: Frame) -> Floats:
        stat = np.full(len(frame), -1) if frame.stat is None else frame.stat
        if is_long(frame.layout) and frame.text is not None:
            names = frame.text[:, 0].tolist()
            codes = np.array([*map(self._codes(dict.fromkeys(names), frame.series).get, names)])
            return np.column_stack([frame.times, codes, frame.values[:, 0], stat])
        rows, columns = np.nonzero(present := ~np.isnan(frame.values))
        used = [frame.layout.channels[at] for at in np.flatnonzero(present.any(axis=0))]
        known = self._codes(used, frame.series)
        codes = np.array([known.get(name, -1) for name in frame.layout.channels])[columns]
        return np.column_stack([frame.times[rows], codes, frame.values[rows, columns], stat[rows]])

    def add(self, chunk: Chunk, spill: Spill) -> None:
        """Park the measurements in pieces that are sorted by time."""
        if chunk.anomalous is not None and chunk.labels is not None:
            self.labels = self.labels or {}
            self.labels.update(
                zip(chunk.frame.times[chunk.anomalous], chunk.labels[chunk.anomalous], strict=True)
            )
        _widen(self.spans, chunk.frame.series, chunk.frame)
        table = self._table(chunk.frame)
        table = table[np.argsort(table[:, TIME], kind="stable")]
        for start in range(0, len(table), _PIECE_ROWS):
            piece = table[start : start + _PIECE_ROWS]
            turn = np.full(len(piece), len(self.pieces))
            parked = spill.park(Chunk(Frame("", _PARKED, piece[:, TIME], piece), self.path, turn))
            self.pieces.append((piece[0, TIME], parked))

    def names(self) -> list[str]:
        series = defaultdict(list)
        for name, its in self.channels:
            series[name].append(its)
        # A series that only follows another is the same one, under a tag that has changed.
        rivals = {
            name: its
            for name, its in series.items()
            if any(
                first[1] >= second[0] for first, second in pairwise(sorted(map(self.spans.__getitem__, its)))
            )
        }
        return [
            told_apart(name, its, rivals[name]) if name in rivals else name for name, its in self.channels
        ]

    def in_time_order(self, spill: Spill) -> Iterator[Floats]:
        """Equal stamps keep the order of the file."""
        pieces = sorted(self.pieces, key=lambda piece: piece[0])
        waiting: list[Chunk] = []
        start = 0
        while start < len(pieces):
            end = start + max(_ROUND_PIECES, sum(map(len, waiting)) // _PIECE_ROWS)
            rows = join_chunks(waiting + [spill.fetch(parked) for _, parked in pieces[start:end]])
            is_complete = rows.frame.times < (pieces[end][0] if end < len(pieces) else np.inf)
            waiting, start, rows = [rows.take(~is_complete)], end, rows.take(is_complete)
            yield rows.frame.values[np.lexsort((rows.rows, rows.frame.times))]

    def records(self, name: str, spill: Spill) -> Iterator[Frame]:
        assembly = Assembly(name)
        assembly.expect(names := self.names())
        codes = np.array([assembly.codes[it] for it in names])
        for table in self.in_time_order(spill):
            table[:, CODE] = codes[table[:, CODE].astype(np.int64)]
            is_sparse = assembly.timing is None or assembly.timing.is_grid
            step = max(_PIECE_ROWS // 8, _ASSEMBLED_CELLS // (len(self.channels) * 16 if is_sparse else 1))
            for start in range(0, len(table), step):
                yield from assembly.add_table(table[start : start + step])
        yield from assembly.flush()


def joined_chunks(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Each source's records, which are numbered in place of the file's rows."""
    sources: dict[str, _Source] = {}
    with Spill() as spill:
        for chunk in chunks:
            sources.setdefault(chunk.frame.source, _Source(chunk.path)).add(chunk, spill)
        count = 0
        for name, source in sources.items():
            for frame in source.records(name, spill):
                chunk = Chunk(frame, source.path, count + np.arange(len(frame)))
                count += len(frame)
                if source.labels is not None:
                    times = frame.times.tolist()
                    labels = np.array([source.labels.get(it, "") for it in times], dtype=object)
                    chunk = replace(chunk, anomalous=np.isin(times, list(source.labels)), labels=labels)
                yield chunk


def joined_across(files: Iterable[Iterable[Chunk]], channel_map: ChannelMap) -> Iterator[Iterable[Chunk]]:
    """Each file's chunks, and last those of the sources that share a PMU and a stretch of time."""
    pmus: defaultdict[str, set[str]] = defaultdict(set)
    spans: dict[str, tuple[float, float]] = {}
    with Spill() as spill:
        parked: list[list[Parked]] = []
        for chunks in files:
            parked.append([])
            for chunk in chunks:
                parked[-1].append(spill.park(chunk))
                _widen(spans, chunk.frame.source, chunk.frame)
        for source, layout in {(it.source, it.layout) for its in parked for it in its}:
            pmus[source].update(it["pmu"] for it in channel_map.cells(source, layout.channels) if "pmu" in it)
        names = joint_names(pmus)
        # One PMU's files of Monday and Tuesday are not parts of the same records.
        for joint in set(names.values()):
            starts, ends = zip(*(spans[source] for source, it in names.items() if it == joint), strict=True)
            if max(starts) > min(ends):
                names = {source: it for source, it in names.items() if it != joint}
        yield from (map(spill.fetch, [it for it in its if it.source not in names]) for its in parked)
        parts = (spill.fetch(it) for its in parked for it in its if it.source in names)
        yield joined_chunks(replace(it, frame=as_part_of(it.frame, names[it.frame.source])) for it in parts)


def joined_if_in_blocks(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Looks through the file for a row that goes back in time with other channels than the last."""
    last: dict[str, Frame] = {}
    parked, in_blocks = [], False
    with Spill() as spill:
        for chunk in chunks:
            parked.append(spill.park(chunk))
            frame, before = chunk.frame, last.get(chunk.frame.source, chunk.frame.take(np.array([0])))
            present = ~np.isnan(np.vstack([before.values, frame.values]))
            is_apart = (
                ~(present[1:] & present[:-1]).any(axis=1) & present[1:].any(axis=1) & present[:-1].any(axis=1)
            )
            in_blocks |= bool((is_apart & (np.diff(frame.times, prepend=before.times) < 0)).any())
            last[frame.source] = frame.take(np.array([-1]))
        yield from joined_chunks(map(spill.fetch, parked)) if in_blocks else map(spill.fetch, parked)
