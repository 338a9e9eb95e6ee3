"""What an episode carries besides its sentence: traces for the analyst, and a vector for the policy."""

import hashlib
import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from stream_ad.detect.leading import TRACED_CHANNELS, printable
from stream_ad.detect.series.wording import unit_of
from stream_ad.features.extractor import Extractor
from stream_ad.features.history import CUT, EXPECTED, PEAK_Z, SAMPLE, SCORE
from stream_ad.features.kinds import RELEASE_Z
from stream_ad.features.summary import END, START
from stream_ad.records import Episode, ScoreTrace, Singles, Trace

SPACE = "grid"
_BYTE_PLACES = [round(byte / 255 - 0.5, 3) for byte in range(256)]


def _means(levels: Singles) -> Singles:
    """Of each window's samples. A fleet explains so many candidates that np.mean's overhead would show."""
    return np.add.reduce(levels[:, SAMPLE:], axis=1) / (levels.shape[1] - SAMPLE)  # type: ignore[no-any-return]


def largest_change(extractor: Extractor, channel: int, windows: slice) -> float:
    levels = extractor.history.levels[windows, :, channel]
    changes: list[float] = (_means(levels) - levels[:, EXPECTED]).tolist()
    return max(filter(math.isfinite, changes), key=abs, default=0.0)


def furthest(extractor: Extractor, channel: int, windows: slice) -> tuple[float, float]:
    """A channel's level just before `windows`, and the mean among theirs that lies furthest from it."""
    levels = extractor.history.levels[windows, :, channel]
    before = float(np.nan_to_num(levels[0, EXPECTED], nan=extractor.baselines["recent_level"][channel]))
    return before, max(
        filter(math.isfinite, _means(levels).tolist()), key=lambda it: abs(it - before), default=before
    )


def abnormal_windows(extractor: Extractor, channel: int, most: int) -> int:
    """How many windows in a row before the newest a channel had been on its way out."""
    history = extractor.history
    calm = history.levels[history.end - 1 - most : history.end - 1, PEAK_Z, channel][::-1] < RELEASE_Z - 1
    return int(np.argmax(np.append(calm, True)))


def traces(
    source: str, extractor: Extractor, channels: Sequence[int], windows: slice, limit: float, detailed: bool
) -> tuple[list[Trace], ScoreTrace | None]:
    """Over `windows` of the history: a point a sample if `detailed`, else a point a window."""
    traced, meta = channels[:TRACED_CHANNELS], extractor.history.meta[windows]
    unwritten = np.count_nonzero(np.isnan(meta[:, END]))  # these come first
    meta, levels = meta[unwritten:], extractor.history.levels[windows][unwritten:].take(traced, axis=2)
    points = levels.shape[1] - SAMPLE if detailed else 1
    observed = levels[:, SAMPLE:].reshape(-1, len(traced)) if detailed else _means(levels)
    curves = printable(np.concatenate([observed, levels[:, EXPECTED].repeat(points, axis=0)], axis=1).T)
    starts = meta[:, START, None]
    times = (
        (starts + (meta[:, END, None] - starts) * np.arange(0.5, points) / points).ravel().round(3).tolist()
    )
    shown = [
        Trace(source, extractor.channels[channel].name, unit_of(extractor, channel), times, seen, expected)
        for channel, seen, expected in zip(traced, curves, curves[len(traced) :], strict=False)
    ]
    scored = meta[np.isfinite(meta[:, SCORE])]
    if not len(scored):
        return shown, None
    cut = round(float(scored[-1, CUT]), 4)
    return shown, ScoreTrace(scored[:, END].round(3).tolist(), scored[:, SCORE].round(4).tolist(), cut, limit)


def extended(episode: Episode, later: list[Trace], scores: ScoreTrace | None) -> Episode:
    """With later evidence of the same channels added."""
    evidence = [
        replace(
            old,
            times=old.times + new.times,
            observed=old.observed + new.observed,
            expected=old.expected + new.expected,
        )
        for old, new in zip(episode.evidence, later, strict=True)
    ]
    if (before := episode.scores) and scores:
        scores = replace(scores, times=before.times + scores.times, score=before.score + scores.score)
    return replace(episode, evidence=evidence, scores=scores)


def vector(source: str, extractor: Extractor, lead: int, windows: slice, change: float) -> list[float]:
    """The policy's view, as long for any source: deviation by role and shape, duration, spread, owner."""
    history = extractor.history
    abnormal = history.levels[windows, PEAK_Z] >= RELEASE_Z
    owner = hashlib.blake2b(f"{source}\0{extractor.channels[lead].pmu}".encode(), digest_size=8).digest()
    return [
        *np.log1p(history.vectors[windows].max(axis=0).astype(np.float64)).round(3).tolist(),
        round(math.log1p(np.count_nonzero(abnormal.any(axis=1))) / 2, 3),
        round(int(np.count_nonzero(abnormal.any(axis=0))) / abnormal.shape[1], 3),
        math.copysign(0.5, change),
        *map(_BYTE_PLACES.__getitem__, owner),
    ]
