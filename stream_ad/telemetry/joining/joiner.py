"""The joining stage. Whole records pass through it untouched."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from stream_ad.packing import StoredFormat
from stream_ad.records import Frame, Layout
from stream_ad.telemetry.channel_map import ChannelMap
from stream_ad.telemetry.datasets import holds_independent_rows
from stream_ad.telemetry.joining.across import JointSources, as_part_of
from stream_ad.telemetry.joining.assembly import Assembly
from stream_ad.telemetry.joining.measurements import as_long, is_long, told_apart
from stream_ad.telemetry.joining.quality import with_quality_applied
from stream_ad.telemetry.messages import MAX_CHANNELS

# A source that reports on change shows it within its first records. Later, holes are dropouts.
_WATCHED_RECORDS = 256
_SPARSE_SHARE = 0.6  # of the source's channels
_SPARSE_CHANGES = 8  # of which channels report, with no fuller record between
# Seconds without input after which a record waits no longer, and the same while the timing is unknown.
_PAUSE_S, _FIRST_PAUSE_S = 2.0, 15.0


@dataclass
class PartsWatch:
    """Looks at a source's records for signs that each is only a part of one."""

    records: int = 0
    known: set[str] = field(default_factory=set)
    last: frozenset[str] = frozenset()  # the channels of the last record that had any
    last_time: float = 0.0
    layout: Layout | None = None
    changes: int = 0
    plain_layout: Layout | None = None  # one that needs no more looking at

    def note_whole(self, untouched: Frame | None) -> None:
        self.plain_layout = untouched.layout if untouched and self.records >= _WATCHED_RECORDS else None

    def sees_parts(self, frame: Frame) -> bool:
        if self.records >= _WATCHED_RECORDS and frame.layout == self.layout:
            self.last_time = frame.times[-1]
            return False
        if frame.layout != self.layout:
            self.known.update(frame.layout.channels)
        rows = np.arange(min(len(frame), max(1, _WATCHED_RECORDS - self.records)))
        present = ~np.isnan(frame.values[rows])
        if present.all():
            rows = rows[:1]
        else:
            rows = rows[present.any(axis=1)]
            rows = rows[np.diff(present[rows], axis=0, prepend=~present[rows[:1]]).any(axis=1)]
        for row in rows:
            names = frozenset(np.array(frame.layout.channels, dtype=object)[present[row]])
            before = frame.times[row - 1] if row else self.last_time
            if self.last and self.last.isdisjoint(names) and frame.times[row] <= before:
                return True
            is_sparse = len(names) <= _SPARSE_SHARE * len(self.known) and self.records < _WATCHED_RECORDS
            self.changes, self.last = (self.changes + (names != self.last)) * is_sparse, names
            if self.changes >= _SPARSE_CHANGES:
                return True
        self.records, self.layout, self.last_time = self.records + len(frame), frame.layout, frame.times[-1]
        return False


@dataclass
class _Source:
    """What must outlast a restart. It is empty for a source of whole records with no quality or tags."""

    good_codes: dict[str, float] = field(default_factory=dict)
    owners: dict[str, str] = field(default_factory=dict)  # the series that has each channel's plain name
    newest: dict[str, float] = field(default_factory=dict)  # each series' last stamp
    assembly: Assembly | None = None

    @property
    def is_worth_keeping(self) -> bool:
        return bool(self.good_codes or self.owners or self.assembly)


_STORED = StoredFormat("joining state", _Source)


def _apart(frame: Frame, owners: dict[str, str], newest: dict[str, float]) -> Frame:
    """A second series that sends a channel of the same name gets names of its own.

    A new series that starts after the other's last stamp takes its place, as when a tag changes.
    """
    signals = frame.text[:, 0].tolist() if is_long(frame.layout) and frame.text is not None else None
    names = frame.layout.channels if signals is None else signals
    if frame.series not in newest:
        owners.update(
            {
                name: frame.series
                for name in names
                if newest.get(owners.get(name, ""), -math.inf) < frame.times[0]
            }
        )
    if len(newest) < MAX_CHANNELS or frame.series in newest:
        newest[frame.series] = float(frame.times[-1])
    taken = [name for name in dict.fromkeys(names) if owners.get(name, frame.series) != frame.series]
    if len(owners) < MAX_CHANNELS:
        owners.update((name, frame.series) for name in names if name not in owners)
    if not taken:
        return frame
    own = {name: told_apart(name, frame.series, [owners[name]]) for name in taken}
    renamed = [own.get(name, name) for name in names]
    if signals is None:
        return replace(frame, layout=frame.layout._replace(channels=tuple(renamed)))
    return replace(frame, text=np.array(renamed, dtype=object)[:, None])


class Joiner:
    """Applies quality flags, and joins by time what comes as single measurements or as parts of records."""

    def __init__(self, channel_map: ChannelMap | None = None) -> None:
        self._joint = JointSources(channel_map or ChannelMap())
        self.late = 0  # measurements that came after their record had been given out
        self._sources: defaultdict[str, _Source] = defaultdict(_Source)
        self._quiet_since: dict[str, float] = {}
        self._watches: defaultdict[str, PartsWatch] = defaultdict(PartsWatch)

    def step(self, frames: Iterable[Frame]) -> list[Frame]:
        whole: list[Frame] = []
        parts: defaultdict[str, list[Frame]] = defaultdict(list)
        for frame in frames:
            watch = self._watches.get(frame.source)
            if watch and watch.plain_layout is frame.layout and not frame.series:
                watch.last_time = frame.times[-1]
                whole.append(frame)
                continue
            joint = self._joint.joint_name(frame.source)
            name, is_joint = joint or frame.source, bool(joint)
            source = self._sources[name]
            sent, frame = frame, with_quality_applied(frame, source.good_codes)
            frame = as_part_of(frame, name) if is_joint else frame
            if frame.series:
                frame = _apart(frame, source.owners, source.newest)
            if source.assembly is None:
                if not (is_joint or is_long(frame.layout)) and (
                    not self._watches[name].sees_parts(frame) or holds_independent_rows(frame)
                ):
                    self._watches[name].note_whole(frame if frame is sent else None)
                    whole.append(frame)
                    continue
                # What showed the parts in this step is joined along with them.
                source.assembly, parts[name] = Assembly(name), [it for it in whole if it.source == name]
                whole = [it for it in whole if it.source != name] if parts[name] else whole
                self._watches.pop(name, None)
            parts[name].append(frame)
        for name, its in parts.items():
            self._quiet_since.pop(name, None)
            if assembly := self._sources[name].assembly:
                whole += assembly.add([as_long(it) for it in its])
                self.late, assembly.dropped = self.late + assembly.dropped, 0
        return whole

    def _assemblies(self, sources: Iterable[str]) -> list[Assembly]:
        return [it for name in sources if name in self._sources and (it := self._sources[name].assembly)]

    def __contains__(self, source: str) -> bool:
        return source in self._sources

    def names(self) -> list[str]:
        """The sources that have something to keep."""
        return [name for name, it in self._sources.items() if it.is_worth_keeping]

    def idle(self, now: float) -> list[Frame]:
        """Give out what waits for sources that have paused. Call it only while no input is waiting."""
        paused = []
        for assembly in self._assemblies(self._sources):
            pause_s = _PAUSE_S if assembly.timing else _FIRST_PAUSE_S
            if len(assembly.waiting) and now - self._quiet_since.setdefault(assembly.source, now) >= pause_s:
                paused.append(assembly.source)
        return self.flush(paused)

    def flush(self, sources: Sequence[str] | None = None) -> list[Frame]:
        """Give out what waits, as when the input has ended or paused."""
        return [
            it
            for each in self._assemblies(self._sources if sources is None else sources)
            for it in each.flush()
        ]

    def snapshot(self, source: str) -> bytes:
        """Empty where there is nothing to keep."""
        state = self._sources.get(source)
        return _STORED.pack(state) if state and state.is_worth_keeping else b""

    def restore(self, source: str, snapshot: bytes) -> None:
        self.forget(source)
        if snapshot:
            self._sources[source] = _STORED.unpack(snapshot)

    def forget(self, source: str) -> None:
        self._sources.pop(source, None)
        self._quiet_since.pop(source, None)
        self._watches.pop(source, None)
