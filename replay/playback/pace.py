"""Records at the pace at which they were recorded."""

import heapq
import math
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from stream_ad.records import Floats, Frame
from stream_ad.telemetry.recording import Chunk
from stream_ad.telemetry.survey import usual_step_s

TICK_S = 0.01
LONGEST_PAUSE_S = 60.0
_LONGEST_PAUSE_STEPS = 10
# After a longer hold-up the replay goes on at its pace, instead of sending the backlog in a burst.
_MOST_BEHIND_S = 2.0


class _Timeline:
    """Seconds from the start at which records are due. Jumps of a clock take no time."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[float, float, float]] = {}  # by source: stamp, its place, latest place
        self._reference = (math.nan, 0.0)  # the newest chunk's first stamp, and its place
        self._end = 0.0

    def place(self, frame: Frame) -> Floats:
        step_s = usual_step_s(frame.times) or 0.0
        longest_s = max(LONGEST_PAUSE_S, _LONGEST_PAUSE_STEPS * step_s)
        if frame.source not in self._last:
            start = self._reference[1] + frame.times[0] - self._reference[0]
            start = start if start <= self._end + longest_s else self._end
            self._last[frame.source] = frame.times[0], start, start
        stamp, place, latest = self._last[frame.source]
        steps = np.diff(frame.times, prepend=stamp)
        places = place + np.cumsum(np.where(np.abs(steps) > longest_s, step_s, steps))
        due = np.maximum(np.maximum.accumulate(places), latest)
        self._last[frame.source] = frame.times[-1], places[-1], due[-1]
        self._reference, self._end = (frame.times[0], due[0]), max(self._end, due[-1])
        return due


def paced(
    chunks: Iterable[Chunk],
    speed: float,
    clock: Callable[[], float] = time.monotonic,
    sleep: Callable[[float], None] = time.sleep,
) -> Iterator[Chunk]:
    """Each part of each chunk when it is due, with the sources interleaved."""
    waiting: list[tuple[float, int, Floats, Chunk]] = []
    started = math.nan

    def due_before(until: float) -> Iterator[Chunk]:
        nonlocal started
        while waiting and waiting[0][0] < until:
            first, order, due, chunk = heapq.heappop(waiting)
            if not clock() - started - first < _MOST_BEHIND_S:
                started = clock() - first
            if (early_s := started + first - clock()) > 0:
                sleep(max(early_s, TICK_S))
            count = max(1, int(np.searchsorted(due, clock() - started, side="right")))
            yield chunk.take(slice(count))
            if count < len(chunk):
                heapq.heappush(waiting, (due[count], order, due[count:], chunk.take(slice(count, None))))

    if speed == math.inf:
        yield from chunks
        return
    timeline = _Timeline()
    for order, chunk in enumerate(chunks):
        due = timeline.place(chunk.frame) / speed
        yield from due_before(due[0])
        heapq.heappush(waiting, (due[0], order, due, chunk))
    yield from due_before(math.inf)
