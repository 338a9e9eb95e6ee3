"""What time series and sources of independent rows have in common."""

import math

import numpy as np
from msgspec import Struct

from stream_ad.detect.threshold import RollingCut
from stream_ad.records import Floats, Frame, Shelve
from stream_ad.settings import Span


class Countdown(Struct):
    """What is left of a span of a source's data."""

    seconds: float = 0.0
    rows: float = 0

    @classmethod
    def of(cls, span: Span | Shelve) -> "Countdown":
        return cls(span.seconds, span.rows)

    def __bool__(self) -> bool:
        return bool(self.seconds > 1e-6 or self.rows > 0)

    def spend(self, rows: int, step_s: float) -> int:
        """Count off up to `rows` records, and return how many of them lay within the span."""
        within = int(min(rows, max(self.rows, math.ceil(self.seconds / step_s - 1e-3), 0)))
        self.rows -= within
        self.seconds = self.seconds - within * step_s if within == rows else 0.0
        return within


class Source(Struct, kw_only=True):
    name: str
    baseline: Countdown
    shelved: Countdown
    cut: RollingCut
    inbox: list[Frame] = []  # not yet looked at
    waiting: int = 0  # records in the inbox
    records: int = 0  # in all
    heard: float | None = None  # wall-clock time of the last frame
    limit: float = 1.0
    score: float | None = None  # of the last window, and its cut
    threshold: float | None = None
    typical_scores: list[float] = []  # the medians of the latest spans, for watching drift
    spans: int = 0

    def note_span(self, scores: Floats) -> None:
        self.typical_scores = [
            *self.typical_scores[-119:],
            float(np.sort(scores)[len(scores) // 2]) / self.limit,
        ]
        self.spans += 1
