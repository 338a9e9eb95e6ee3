"""What the labels say of the rows that were sent."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from stream_ad.records import Item
from stream_ad.telemetry.recording import Chunk

_ROUNDING_S = 1e-3


class Event(NamedTuple):
    """Consecutive anomalous rows of one source under one label."""

    start: float
    end: float
    label: str
    source: str


class Truth:
    def __init__(self) -> None:
        self._events: dict[str, list[Event]] = defaultdict(list)
        self._spans: dict[str, tuple[float, float]] = {}
        self._continues: set[str] = set()  # sources whose last row was anomalous

    def add(self, chunk: Chunk) -> None:
        if chunk.anomalous is None or chunk.labels is None:
            return
        source, times = chunk.frame.source, chunk.frame.times
        first, last = self._spans.get(source, (np.inf, -np.inf))
        self._spans[source] = min(first, times.min()), max(last, times.max())
        changes = (chunk.anomalous[1:] != chunk.anomalous[:-1]) | (chunk.labels[1:] != chunk.labels[:-1])
        starts = np.flatnonzero(np.concatenate([[True], changes]))
        lows, highs = np.minimum.reduceat(times, starts), np.maximum.reduceat(times, starts)
        events = self._events[source]
        for run in np.flatnonzero(chunk.anomalous[starts]):
            event = Event(float(lows[run]), float(highs[run]), chunk.labels[starts[run]], source)
            if run == 0 and source in self._continues and events[-1].label == event.label:
                events[-1] = events[-1]._replace(end=max(event.end, events[-1].end))
            else:
                events.append(event)
        (self._continues.add if chunk.anomalous[-1] else self._continues.discard)(source)

    def knows(self, item: Item) -> bool:
        """Whether the item is about labelled rows that were sent."""
        spans = (self._spans[source] for source in item.sources if source in self._spans)
        return any(
            item.start <= last + _ROUNDING_S and first - _ROUNDING_S <= item.end for first, last in spans
        )

    def events_in(self, item: Item) -> list[Event]:
        found = []
        for events in (self._events.get(source, []) for source in item.sources):
            first = bisect_left(events, item.start - _ROUNDING_S, key=lambda event: event.end)
            found += events[
                first : bisect_right(events, item.end + _ROUNDING_S, key=lambda event: event.start)
            ]
        return found

    def coverage(self, items: Iterable[Item]) -> dict[str, tuple[int, int]]:
        """By label: the events that some item touches, and all events."""
        found = Counter(event.label for event in {event for item in items for event in self.events_in(item)})
        sent = Counter(event.label for events in self._events.values() for event in events)
        return {label: (found[label], count) for label, count in sent.most_common()}
