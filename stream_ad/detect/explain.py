"""What an episode says about itself: its channels, its kind, its evidence and its vector."""

import hashlib
import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from stream_ad.features.extractor import Extractor
from stream_ad.features.signals import LEAD_ANGLE, LONE_ANGLE, OWN_ANGLE
from stream_ad.features.tape import CUT, EXPECTED, LOUDNESS, SAMPLE, SCORE
from stream_ad.features.tracks import FLOW, FREQUENCY, LEVEL, OTHER, PEER, ROUGH, SHIFT, STEP, TONE
from stream_ad.features.watch import CALM, LOUD
from stream_ad.features.windows import END, START
from stream_ad.records import Episode, Floats, ScoreTrace, Trace

MOST_CHANNELS = 12
TRACED_CHANNELS = 3
SPACE = "grid"
_SAME_EVENT = 20  # windows; a channel that has been held for longer belongs to an earlier event


def rank(weights: Floats) -> list[int]:
    """The channels that matter, most responsible first."""
    order = np.argsort(-weights, kind="stable")[:MOST_CHANNELS]
    return [int(channel) for channel in order if weights[channel] >= 0.3 * weights[order[0]]]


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


def largest_change(extractor: Extractor, channel: int, windows: slice) -> float:
    levels = extractor.tape.levels[windows, :, channel]
    changes = np.nan_to_num(levels[:, SAMPLE:].mean(axis=1) - levels[:, EXPECTED])
    return float(changes[np.argmax(np.abs(changes))])


def movement(extractor: Extractor, channel: int, peaks: Floats, change: float) -> str:
    """What a channel did, as the predicate of a sentence."""
    if max(peaks[ROUGH], peaks[TONE]) > 1.5 * peaks[[STEP, SHIFT, LEVEL, PEER]].max():
        return "swung far more than usual"
    turning = extractor.windower.signals["form"][channel] == LONE_ANGLE
    verb = ("turned slower", "turned faster") if turning else ("fell", "rose")
    return f"{verb[change > 0]} by {amount(extractor, channel, change, extractor.tracks['mid'][channel])}"


def numbers(values: np.ndarray) -> list[float | None]:
    """Rounded to the seven digits that single precision holds, so that they print short."""
    values = values.astype(np.float64)
    known = np.isfinite(values)
    largest = np.abs(values[known]).max(initial=1e-30)
    rounded = values.round(6 - math.floor(math.log10(largest)))
    return (rounded if known.all() else np.where(known, rounded, None)).tolist()  # type: ignore[no-any-return,call-overload]


def evidence(
    source: str, extractor: Extractor, channels: Sequence[int], windows: slice, limit: float, detailed: bool
) -> tuple[list[Trace], ScoreTrace | None]:
    """Traces over `windows` of the tape: a point a sample if `detailed`, else a point a window."""
    marks, levels = extractor.tape.marks[windows], extractor.tape.levels[windows]
    written = np.isfinite(marks[:, END])
    marks, levels = marks[written], levels[written][:, :, list(channels[:TRACED_CHANNELS])]
    observed = levels[:, SAMPLE:] if detailed else levels[:, SAMPLE:].mean(axis=1, keepdims=True)
    points = observed.shape[1]
    spans = (marks[:, END] - marks[:, START])[:, None]
    times = (marks[:, START, None] + spans * (np.arange(points) + 0.5) / points).ravel().round(3).tolist()
    traces = [
        Trace(
            source,
            extractor.channels[channel].name,
            unit_of(extractor, channel),
            times,
            numbers(observed[:, :, place].ravel()),
            numbers(levels[:, EXPECTED, place].repeat(points)),
        )
        for place, channel in enumerate(channels[:TRACED_CHANNELS])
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
        round(math.log1p(int(loud.any(axis=1).sum())) / 2, 3),
        round(float(loud.any(axis=0).mean()), 3),
        math.copysign(0.5, change),
        *(round(byte / 255 - 0.5, 3) for byte in owner),
    ]
