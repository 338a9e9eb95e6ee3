"""A source's line in the fleet view."""

from typing import Literal

import numpy as np

from stream_ad.detect.context import Context
from stream_ad.detect.quality import duration
from stream_ad.detect.rows import Rows
from stream_ad.detect.series import Series
from stream_ad.detect.source import Countdown
from stream_ad.records import SourceStatus


def _left(span: Countdown, step_s: float | None) -> str:
    if span.rows <= 0 or (step_s and span.seconds > span.rows * step_s):
        return f"{duration(span.seconds)} to go"
    return f"{max(span.rows, 1):.0f} rows to go"


def source_status(source: Series | Rows, context: Context, drifting: bool) -> SourceStatus:
    step_s, completeness, silent, learning = None, 1.0, False, source.is_learning(context)
    if isinstance(source, Rows):
        channels, time, alerting = sum(map(len, source.layout)), source.time, source.alarm is not None
    else:
        channels, time, alerting = len(source.intake.names), None, bool(source.alerts.open)
        silent = bool(source.provisional)
        if (clock := source.intake.clock) and source.extractor:
            step_s, completeness = clock.step_s, float(source.extractor.watch["completeness"][0])
            time = clock.newest if np.isfinite(clock.newest) else None
    state: Literal["learning", "scoring", "silent", "shelved"] = "scoring"
    detail = "" if completeness > 0.05 else "its values are missing or unusable"
    if silent:
        state, detail = "silent", "no records are arriving"
    elif source.shelved:
        state, detail = "shelved", _left(source.shelved, step_s)
    elif learning:
        state, detail = "learning", detail or _left(source.baseline, step_s)
    return SourceStatus(
        source=source.name,
        state=state,
        detail=detail,
        channels=channels,
        rate_hz=step_s and round(1 / step_s, 6),
        completeness=round(completeness, 3),
        time=time,
        score=source.score,
        threshold=source.threshold,
        limit=None if learning else source.limit,
        alerting=alerting,
        drifting=drifting,
        model=context.bundle.version,
    )
