"""How far a window lies from each channel's past and from its neighbours, and how the baseline follows."""

import math

import numpy as np

from stream_ad.compiled import Row, compiled
from stream_ad.features.signals import wrap
from stream_ad.features.tracks import (
    ANGLE,
    FAST,
    FREQUENCY,
    LEVEL,
    MID,
    NEIGHBOURLY,
    PEER,
    ROUGH,
    SHIFT,
    SLOW,
    SMOOTH,
    SPREAD,
    STEP,
    TONE,
    VOLTAGE,
)
from stream_ad.features.windows import MEAN, ROUGHNESS, SHARE
from stream_ad.records import Floats

# How many windows one independent look at each feature takes, and how many more on a wandering channel.
_PERSISTENCE = (FAST, 2 * FAST, 4 * SMOOTH, 4 * FAST, 2 * FAST)
_WANDERING_PERSISTENCE = (2.0, MID, SLOW, NEIGHBOURLY / 8, FAST)
_SUDDEN = 5.0  # scales


@compiled
def _median(values: Floats, count: int) -> float:
    """Of the first `count` values, which it sorts. A Shell sort compiles far quicker than np.median."""
    stride = count // 2
    while stride:
        for index in range(stride, count):
            while index >= stride and values[index - stride] > values[index]:
                values[index], values[index - stride] = values[index - stride], values[index]
                index -= stride
        stride = 1 if stride == 2 else stride * 5 // 11
    return float(values[count // 2] + values[(count - 1) // 2]) / 2


@compiled
def _shared_move(tracks: Row, group: int, levels: Floats, scratch: Floats) -> float:
    """What a group's channels have all done. NaN where too few of them report to tell."""
    count = 0
    for channel in range(len(tracks)):
        track = tracks[channel]
        if track.peers == group and not math.isnan(levels[channel]):
            scratch[count] = levels[channel] / track.unit - track.usually_apart
            count += 1
    return _median(scratch, count) if count > 1 else np.nan


@compiled
def rescale(track: Row) -> None:
    """A feature's scale is its spread, widened while that rests on few looks, and never under its floor."""
    level = max(abs(track.slow), track.least_level) if track.relative else 1.0
    for feature in range(TONE):
        looks = track.learnt / (_PERSISTENCE[feature] + track.wander * _WANDERING_PERSISTENCE[feature])
        spread = math.sqrt(track.variance[feature] * (1.0 + 3.0 / max(looks, 0.1)))
        track.scale[feature] = max(spread, track.floor[feature] * level)
    track.scale[ROUGH] = max(track.scale[ROUGH], 0.4 * track.usually_rough)
    # Real channels carry faint tones that come and go. One that is lost in the channel's noise is no event.
    track.scale[TONE] = max(track.floor[TONE] * level, 0.15 * math.sqrt(track.variance[STEP]))


@compiled
def _begin(track: Row, mean: float) -> None:
    """Start on a channel that the baseline did not cover."""
    track.fast = track.smooth = track.mid = track.slow = mean
    track.peers = track.mixed = -1
    track.in_baseline = track.held = 0
    track.learnt = track.rough = track.usually_rough = track.missed = 0.0
    track.variance[:] = 0.0
    unlearn(track)
    rescale(track)


@compiled
def _resume(track: Row, mean: float) -> None:
    """A wandering channel went on wandering while unseen: allow it the way that it may have gone."""
    reach = 4.0 * track.scale[LEVEL] * math.sqrt(1.0 + track.missed / SLOW)
    way = track.wander * min(reach, max(-reach, mean - track.fast))
    track.fast += way * (1.0 - math.exp(-track.missed / FAST))
    track.smooth += way * (1.0 - math.exp(-track.missed / FAST))
    if not track.held:
        track.mid += way * (1.0 - math.exp(-track.missed / SMOOTH))
        track.slow += way * (1.0 - math.exp(-track.missed / NEIGHBOURLY))


@compiled
def _against_itself(track: Row, mean: float, roughness: float, share: float, raw: Floats) -> None:
    if track.missed:
        _resume(track, mean)
    step = mean - track.fast
    raw[STEP] = step * math.sqrt(share / (1.0 + track.wander * min(track.missed, FAST) / 2))
    track.fast += share * step / FAST
    track.smooth += share * (mean - track.smooth) / SMOOTH
    raw[SHIFT] = track.fast - track.mid
    if track.held:
        # Averages that lag a large move would keep an item open long after the channel is back.
        noise = track.scale[STEP]
        track.fast = min(mean + 3 * noise, max(mean - 3 * noise, track.fast))
        track.smooth = min(track.fast + 1.5 * noise, max(track.fast - 1.5 * noise, track.smooth))
        # The recent level may have followed a ramp part of the way, so either level counts as home.
        home = min(max(track.mid, track.slow), max(min(track.mid, track.slow), track.fast))
        raw[SHIFT] = (track.fast - home) / min(3.0, math.sqrt(1.0 + track.wander * track.held / MID))
    raw[LEVEL] = track.smooth - track.slow
    if not math.isnan(roughness):
        track.rough += share * (roughness - track.rough) / FAST
    raw[ROUGH] = max(0.0, track.rough - track.usually_rough)


@compiled
def _against_peers(tracks: Row, mixing: Floats, levels: Floats, scratch: Floats, raw: Floats) -> None:
    shared = (
        _shared_move(tracks, FREQUENCY, levels, scratch),
        _shared_move(tracks, VOLTAGE, levels, scratch),
        _shared_move(tracks, ANGLE, levels, scratch),
    )
    complete = True
    for channel in range(len(tracks)):
        if tracks[channel].mixed >= 0:
            scratch[tracks[channel].mixed] = levels[channel]
            complete &= not math.isnan(levels[channel])
    for channel in range(len(tracks)):
        track, apart = tracks[channel], np.nan
        if track.peers >= 0:
            apart = levels[channel] / track.unit - shared[track.peers]
        elif track.mixed >= 0 and complete:
            apart = 0.0
            for other in range(len(mixing)):
                apart += mixing[track.mixed, other] * scratch[other]
        if not math.isnan(apart):
            if track.missed and not track.held:
                reach = 4.0 * track.scale[PEER] / track.unit * math.sqrt(1.0 + track.missed / NEIGHBOURLY)
                way = track.wander * min(reach, max(-reach, apart - track.usually_apart))
                track.usually_apart += way * (1.0 - math.exp(-track.missed / MID))
                track.apart = track.usually_apart
            sudden = (apart - track.apart) * track.unit
            track.apart += (apart - track.apart) / FAST
            if track.held:
                noise = 4.0 * track.scale[PEER] / (track.unit * track.gain)
                track.apart = min(apart + noise, max(apart - noise, track.apart))
            raw[channel, PEER] = (track.apart - track.usually_apart) * track.unit * track.gain
            # Voltages wander apart over minutes, but not within a window: that much is plain to see.
            if track.peers == VOLTAGE and track.variance[STEP]:
                jump = sudden / max(math.sqrt(track.variance[STEP]), 1.5 * track.floor[PEER] * track.unit)
                if abs(jump) > max(_SUDDEN, abs(raw[channel, PEER]) / track.scale[PEER]):
                    raw[channel, PEER] = jump * track.scale[PEER]


@compiled
def measure(tracks: Row, mixing: Floats, summary: Floats, work: Floats, raw: Floats) -> None:
    """Fill `raw` (channels, features) in each channel's own unit. `work` is (2, channels) of scratch."""
    levels, scratch = work[0], work[1]
    for channel in range(len(tracks)):
        track, mean = tracks[channel], summary[MEAN, channel]
        if math.isnan(track.fast) and not math.isnan(mean):
            _begin(track, mean)
        levels[channel] = track.slow + wrap(mean - track.slow) if track.wraps else mean
    # The reference angle is an average, so one PMU's drift leaks into the rest until this takes it out.
    leak = _shared_move(tracks, ANGLE, levels, scratch)
    for channel in range(len(tracks)):
        track = tracks[channel]
        raw[channel] = 0.0
        if not math.isnan(levels[channel]):
            mean = levels[channel] - (leak if track.peers == ANGLE and not math.isnan(leak) else 0.0)
            track.aside = summary[MEAN, channel] - mean
            _against_itself(track, mean, summary[ROUGHNESS, channel], summary[SHARE, channel], raw[channel])
            levels[channel] = mean
    _against_peers(tracks, mixing, levels, scratch, raw)
    for channel in range(len(tracks)):
        tracks[channel].missed = tracks[channel].missed + 1 if math.isnan(levels[channel]) else 0.0


@compiled
def follow(track: Row) -> None:
    """Move a channel's baseline a little towards where it is now."""
    track.mid += (track.fast - track.mid) / MID
    track.slow += (track.smooth - track.slow) / SLOW
    track.usually_apart += (track.apart - track.usually_apart) / NEIGHBOURLY
    track.usually_rough += (track.rough - track.usually_rough) / (
        NEIGHBOURLY if track.in_baseline or track.learnt else FAST
    )


@compiled
def note_spread(track: Row, raw: Floats) -> None:
    track.noted += 1
    for feature in range(TONE):
        size = min(abs(raw[feature]), 4.0 * track.scale[feature])
        track.noted_squares[feature] += size * size


@compiled
def learn_spread(track: Row) -> None:
    """Learn from the lesson before the last. By now a slow ramp in it would have raised its alert."""
    if track.ripe:
        track.learnt = min(track.learnt + track.ripe, SPREAD)
    for feature in range(TONE):
        if track.ripe:
            track.variance[feature] += (
                track.ripe_squares[feature] - track.ripe * track.variance[feature]
            ) / track.learnt
        track.ripe_squares[feature], track.noted_squares[feature] = track.noted_squares[feature], 0.0
    track.ripe, track.noted = track.noted, 0.0
    rescale(track)


@compiled
def unlearn(track: Row) -> None:
    track.noted = track.ripe = 0.0
    track.noted_squares[:] = 0.0
