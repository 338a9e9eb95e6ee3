"""What an episode says about itself: its channels, its kind, its evidence and its vector."""

import hashlib
import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from stream_ad.compiled import compiled
from stream_ad.features.extractor import Extractor
from stream_ad.features.signals import LEAD_ANGLE, LONE_ANGLE, OWN_ANGLE
from stream_ad.features.tape import CUT, EXPECTED, LOUDNESS, SAMPLE, SCORE
from stream_ad.features.tracks import FLOW, FREQUENCY, LEVEL, OTHER, PEER, ROUGH, SHIFT, STEP, TONE
from stream_ad.features.watch import CALM, LOUD
from stream_ad.features.windows import END, START
from stream_ad.records import Episode, Floats, ScoreTrace, Singles, Trace

MOST_CHANNELS = 12
TRACED_CHANNELS = 3
SPACE = "grid"
_BYTE_PLACES = [round(byte / 255 - 0.5, 3) for byte in range(256)]
_SAME_EVENT = 20  # windows; a channel that has been held for longer belongs to an earlier event


def rank(weights: Floats) -> list[int]:
    """The channels that matter, most responsible first."""
    order = np.argsort(-weights, kind="stable")[:MOST_CHANNELS]
    ranked: list[int] = order[weights[order] >= 0.3 * weights[order[0]]].tolist()
    return ranked


def responsibility(extractor: Extractor, peaks: Floats) -> Floats:
    """From each channel's peak features (channels, features). Leaving its peers counts the most."""
    own, pmus = np.sqrt((peaks**2).sum(axis=1) + peaks[:, PEER] ** 2), extractor.windower.signals["pmu"]
    # A difference between two PMUs shows in both. The one whose other channels moved too has caused it.
    company = np.bincount(pmus, np.log1p(own)) / np.bincount(pmus)
    # A lone angle mostly repeats what the frequency says, and says it less plainly.
    own[extractor.windower.signals["form"] == LONE_ANGLE] /= 3
    return own * (1 + company[pmus]) ** 0.5  # type: ignore[no-any-return]


def stands_alone(extractor: Extractor, peaks: Floats, lead: int) -> bool | None:
    """Whether one PMU has left its neighbours while nothing that a real event would move has moved.

    None if the PMU is not far enough from anything to tell.
    """
    pmus, tracks, now = extractor.windower.signals["pmu"], extractor.tracks, extractor.features[0]
    own = pmus == pmus[lead]
    compared = own & (tracks["peers"] >= 0)
    if len(set(pmus[tracks["peers"] >= 0])) < 3 or not compared.any():
        return False
    apart = now[compared, PEER].max()
    others = ~own & (tracks["held"] <= tracks["held"][own].max() + _SAME_EVENT)
    flows = own & (tracks["group"] == FLOW) & (tracks["relative"] == 1)
    # A real event jolts the PMU's own flows or everyone's frequency, if only for a moment.
    jolted = peaks[flows | (others & (tracks["group"] == FREQUENCY))][:, [STEP, SHIFT]].max(initial=0)
    moved = now[others | flows][:, [SHIFT, LEVEL, PEER]].max(initial=0)
    if jolted >= max(CALM + 1, 0.1 * apart) or moved >= max(LOUD, 0.25 * apart):
        return False
    return True if apart >= CALM else None


def is_unexplained(extractor: Extractor, lead: int) -> bool:
    return bool(extractor.tracks["group"][lead] == OTHER)


def is_turning(extractor: Extractor, channel: int) -> bool:
    """A lone angle is judged by how fast it turns."""
    return bool(extractor.windower.signals["form"][channel] == LONE_ANGLE)


def unit_of(extractor: Extractor, channel: int) -> str:
    """Of the signal, which for an angle is not the unit of the input."""
    form, described = extractor.windower.signals["form"][channel], extractor.channels[channel]
    if form in (LEAD_ANGLE, OWN_ANGLE):
        return "deg, relative"
    if form == LONE_ANGLE:
        return "Hz off nominal"
    return {"frequency": "Hz", "rocof": "Hz/s"}.get(described.role, described.unit)


def amount(extractor: Extractor, channel: int, change: float, level: float | None) -> str:
    """A change from `level`, in the words that an engineer would use."""
    unit = unit_of(extractor, channel).split(",")[0].split(" off")[0]
    if (
        extractor.tracks["relative"][channel]
        and not is_unexplained(extractor, channel)
        and level
        and abs(change) <= 2 * abs(level)
    ):
        return f"{100 * abs(change / level):.3g}%"
    return (
        f"{1000 * abs(change):.3g} mHz"
        if unit == "Hz" and abs(change) < 1
        else f"{abs(change):.3g} {unit}".strip()
    )


def _means(levels: Singles) -> Singles:
    """Of each window's samples. A fleet explains so many candidates that np.mean's overhead would show."""
    return np.add.reduce(levels[:, SAMPLE:], axis=1) / (levels.shape[1] - SAMPLE)  # type: ignore[no-any-return]


def largest_change(extractor: Extractor, channel: int, windows: slice) -> float:
    levels = extractor.tape.levels[windows, :, channel]
    changes: list[float] = (_means(levels) - levels[:, EXPECTED]).tolist()
    return max(filter(math.isfinite, changes), key=abs, default=0.0)


def movement(extractor: Extractor, channel: int, peaks: Floats, change: float) -> str:
    """What a channel did, as the predicate of a sentence."""
    if max(peaks[ROUGH], peaks[TONE]) > 1.5 * peaks[[STEP, SHIFT, LEVEL, PEER]].max():
        return "swung far more than usual"
    verb = ("turned slower", "turned faster") if is_turning(extractor, channel) else ("fell", "rose")
    return f"{verb[change > 0]} by {amount(extractor, channel, change, extractor.tracks['mid'][channel])}"


@compiled
def _round(curves: Floats) -> bool:
    """Returns whether all values are finite."""
    whole = True
    for curve in curves:
        largest = 1e-30
        for value in curve:
            whole &= math.isfinite(value)
            largest = max(largest, abs(value)) if math.isfinite(value) else largest
        digits = 6 - math.floor(math.log10(largest))
        unit = 10.0 ** float(abs(digits))
        for index, value in enumerate(curve):
            curve[index] = np.rint(value * unit) / unit if digits >= 0 else np.rint(value / unit) * unit
    return whole


def numbers(curves: np.ndarray) -> list[list[float | None]]:
    """Each row rounded to the seven digits that single precision holds, so that it prints short."""
    rounded = curves.astype(np.float64, order="C")
    return (rounded if _round(rounded) else np.where(np.isfinite(rounded), rounded, None)).tolist()  # type: ignore[no-any-return,call-overload]


def evidence(
    source: str, extractor: Extractor, channels: Sequence[int], windows: slice, limit: float, detailed: bool
) -> tuple[list[Trace], ScoreTrace | None]:
    """Traces over `windows` of the tape: a point a sample if `detailed`, else a point a window."""
    traced, marks = channels[:TRACED_CHANNELS], extractor.tape.marks[windows]
    unwritten = np.count_nonzero(np.isnan(marks[:, END]))  # these come first
    marks, levels = marks[unwritten:], extractor.tape.levels[windows][unwritten:].take(traced, axis=2)
    points = levels.shape[1] - SAMPLE if detailed else 1
    observed = levels[:, SAMPLE:].reshape(-1, len(traced)) if detailed else _means(levels)
    curves = numbers(np.concatenate([observed, levels[:, EXPECTED].repeat(points, axis=0)], axis=1).T)
    starts = marks[:, START, None]
    times = starts + (marks[:, END, None] - starts) * np.arange(0.5, points) / points
    shown_times = times.ravel().round(3).tolist()
    traces = [
        Trace(
            source, extractor.channels[channel].name, unit_of(extractor, channel), shown_times, seen, expected
        )
        for channel, seen, expected in zip(traced, curves, curves[len(traced) :], strict=False)
    ]
    scored = marks[np.isfinite(marks[:, SCORE])]
    if not len(scored):
        return traces, None
    scores = ScoreTrace(
        scored[:, END].round(3).tolist(),
        scored[:, SCORE].round(4).tolist(),
        round(float(scored[-1, CUT]), 4),
        limit,
    )
    return traces, scores


def extended(episode: Episode, traces: list[Trace], scores: ScoreTrace | None) -> Episode:
    """With later evidence of the same channels added."""
    evidence = [
        replace(
            old,
            times=old.times + new.times,
            observed=old.observed + new.observed,
            expected=old.expected + new.expected,
        )
        for old, new in zip(episode.evidence, traces, strict=True)
    ]
    if (before := episode.scores) and scores:
        scores = replace(scores, times=before.times + scores.times, score=before.score + scores.score)
    return replace(episode, evidence=evidence, scores=scores)


def vector(source: str, extractor: Extractor, lead: int, windows: slice, change: float) -> list[float]:
    """The policy's view, as long for any source: deviation by role and shape, duration, spread, owner."""
    tape = extractor.tape
    loud = tape.levels[windows, LOUDNESS] >= CALM
    owner = hashlib.blake2b(f"{source}\0{extractor.channels[lead].pmu}".encode(), digest_size=8).digest()
    return [
        *np.log1p(tape.vectors[windows].max(axis=0).astype(np.float64)).round(3).tolist(),
        round(math.log1p(np.count_nonzero(loud.any(axis=1))) / 2, 3),
        round(int(np.count_nonzero(loud.any(axis=0))) / loud.shape[1], 3),
        math.copysign(0.5, change),
        *map(_BYTE_PLACES.__getitem__, owner),
    ]
