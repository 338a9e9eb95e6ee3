"""The console's views over a finished recording, as one file."""

from collections.abc import Iterable, Sequence

import numpy as np

from stream_ad.console.page import render_page
from stream_ad.records import Event, Item, ScoreTrace, SourceStatus

POINTS_PER_SOURCE = 4000
POINTS_IN_ALL = 400_000


def _thinned(trace: ScoreTrace, points: int) -> ScoreTrace:
    """At most `points` scores in order of time. Each is the highest of its stretch, so no peak is lost."""
    times, score = np.asarray(trace.times, float), np.asarray(trace.score, float)
    kept = np.flatnonzero(np.isfinite(score))
    kept = kept[np.argsort(times[kept], kind="stable")]
    if len(kept) > points:
        kept = np.array([part[score[part].argmax()] for part in np.array_split(kept, points)])
    rounded = [float(f"{value:.4g}") for value in score[kept]]
    return ScoreTrace(times[kept].round(3).tolist(), rounded, trace.threshold, trace.limit)


def render_report(
    items: Iterable[Item],
    sources: list[SourceStatus],
    scores: dict[str, ScoreTrace],
    warnings: Sequence[str] = (),
    events: Sequence[Event] = (),
) -> str:
    points = min(POINTS_PER_SOURCE, max(100, POINTS_IN_ALL // max(len(scores), 1)))
    recording = {
        "items": [item for item in items if item.merged_into is None],
        "sources": sources,
        "warnings": list(warnings),
        "events": list(events),
        "scores": [(name, _thinned(trace, points)) for name, trace in scores.items()],
    }
    return render_page(recording)
