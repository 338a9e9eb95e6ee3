"""How far a window lies from each channel's own past, and from its peers."""

import math
from typing import NamedTuple

import numpy as np

from stream_ad.compiled import Row, Table, compiled
from stream_ad.features.baseline import (
    FAST_WINDOWS,
    LONG_WINDOWS,
    OUTLIER_Z,
    PEER_MEAN_WINDOWS,
    RECENT_WINDOWS,
    SMOOTH_WINDOWS,
    start_at,
)
from stream_ad.features.kinds import ANGLE, FEATURE_COUNT, FREQUENCY, LEVEL, PEER, ROUGH, SHIFT, STEP, VOLTAGE
from stream_ad.features.signals import wrap
from stream_ad.features.summary import MEAN, ROUGHNESS, SHARE
from stream_ad.records import Floats

# Tuned on the injected faults and on SKAB. While an alert holds a channel, its running means stay this many
# scales from the window at most, or they would keep the alert open long after the channel is back.
_FAST_LAG_Z, _SMOOTH_LAG_Z, _PEER_LAG_Z = 3.0, 1.5, 4.0
_MOST_WIDENING = 3.0  # of a held channel's shift, for the way that it may have wandered meanwhile
_SUDDEN_Z, _SUDDEN_FLOORS = 5.0, 1.5  # a voltage that leaves its peers within one window, and its least scale


class Workspace(NamedTuple):
    deviations: Floats  # (channels, features) in each channel's own unit
    levels: Floats  # (channels,)
    sorted_levels: Floats  # (channels,)

    @classmethod
    def create(cls, channels: int) -> "Workspace":
        return cls(np.empty((channels, FEATURE_COUNT)), np.empty(channels), np.empty(channels))


@compiled
def _median(values: Floats) -> float:
    """Sorts `values` by Shell's method. np.median allocates, which a kernel cannot."""
    count = len(values)
    stride = count // 2
    while stride:
        for index in range(stride, count):
            while index >= stride and values[index - stride] > values[index]:
                values[index], values[index - stride] = values[index - stride], values[index]
                index -= stride
        stride = 1 if stride == 2 else stride * 5 // 11
    return float(values[count // 2] + values[(count - 1) // 2]) / 2


@compiled
def _shared_move(baselines: Table, group: int, work: Workspace) -> float:
    """What a group's channels have all done. NaN where too few of them report to tell."""
    count = 0
    for channel in range(len(baselines)):
        baseline = baselines[channel]
        if baseline.peer_group == group and not math.isnan(work.levels[channel]):
            work.sorted_levels[count] = work.levels[channel] / baseline.peer_unit - baseline.usual_peer_offset
            count += 1
    return _median(work.sorted_levels[:count]) if count > 1 else np.nan


@compiled
def _clip(value: float, centre: float, reach: float) -> float:
    return min(centre + reach, max(centre - reach, value))


@compiled
def _resume(baseline: Row, held_windows: int, mean: float) -> None:
    """A wandering channel went on wandering while unseen: allow it the way that it may have gone."""
    missed = baseline.missed_windows
    reach = OUTLIER_Z * baseline.scale[LEVEL] * math.sqrt(1.0 + missed / LONG_WINDOWS)
    way = baseline.wander * _clip(mean - baseline.fast_mean, 0.0, reach)
    baseline.fast_mean += way * (1.0 - math.exp(-missed / FAST_WINDOWS))
    baseline.smooth_mean += way * (1.0 - math.exp(-missed / FAST_WINDOWS))
    if not held_windows:
        baseline.recent_level += way * (1.0 - math.exp(-missed / SMOOTH_WINDOWS))
        baseline.long_level += way * (1.0 - math.exp(-missed / PEER_MEAN_WINDOWS))


@compiled
def _against_itself(
    baseline: Row, held_windows: int, mean: float, summary: Floats, deviations: Floats
) -> None:
    if baseline.missed_windows:
        _resume(baseline, held_windows, mean)
    share, step = summary[SHARE], mean - baseline.fast_mean
    unseen = baseline.wander * min(baseline.missed_windows, FAST_WINDOWS) / 2
    deviations[STEP] = step * math.sqrt(share / (1.0 + unseen))
    baseline.fast_mean += share * step / FAST_WINDOWS
    baseline.smooth_mean += share * (mean - baseline.smooth_mean) / SMOOTH_WINDOWS
    deviations[SHIFT] = baseline.fast_mean - baseline.recent_level
    if held_windows:
        noise, recent, long = baseline.scale[STEP], baseline.recent_level, baseline.long_level
        baseline.fast_mean = _clip(baseline.fast_mean, mean, _FAST_LAG_Z * noise)
        baseline.smooth_mean = _clip(baseline.smooth_mean, baseline.fast_mean, _SMOOTH_LAG_Z * noise)
        # The recent level may have followed a ramp part of the way, so either level counts as normal.
        normal = min(max(recent, long), max(min(recent, long), baseline.fast_mean))
        widening = min(_MOST_WIDENING, math.sqrt(1.0 + baseline.wander * held_windows / RECENT_WINDOWS))
        deviations[SHIFT] = (baseline.fast_mean - normal) / widening
    deviations[LEVEL] = baseline.smooth_mean - baseline.long_level
    if not math.isnan(summary[ROUGHNESS]):
        baseline.roughness += share * (summary[ROUGHNESS] - baseline.roughness) / FAST_WINDOWS
    deviations[ROUGH] = max(0.0, baseline.roughness - baseline.usual_roughness)


@compiled
def _peer_deviation(baseline: Row, held_windows: int, offset: float) -> float:
    """`offset` is how far the channel lies from its peers in this window."""
    missed, scale, unit = baseline.missed_windows, baseline.scale[PEER], baseline.peer_unit
    if missed and not held_windows:
        reach = OUTLIER_Z * scale / unit * math.sqrt(1.0 + missed / PEER_MEAN_WINDOWS)
        way = baseline.wander * _clip(offset - baseline.usual_peer_offset, 0.0, reach)
        baseline.usual_peer_offset += way * (1.0 - math.exp(-missed / RECENT_WINDOWS))
        baseline.peer_offset = baseline.usual_peer_offset
    sudden = (offset - baseline.peer_offset) * unit
    baseline.peer_offset += (offset - baseline.peer_offset) / FAST_WINDOWS
    if held_windows:
        lag = _PEER_LAG_Z * scale / (unit * baseline.peer_gain)
        baseline.peer_offset = _clip(baseline.peer_offset, offset, lag)
    deviation: float = (baseline.peer_offset - baseline.usual_peer_offset) * unit * baseline.peer_gain
    # Voltages wander apart over minutes, but not within a window: that much is plain to see.
    if baseline.peer_group == VOLTAGE and baseline.variance[STEP]:
        noise = max(math.sqrt(baseline.variance[STEP]), _SUDDEN_FLOORS * baseline.floor[PEER] * unit)
        if abs(sudden / noise) > max(_SUDDEN_Z, abs(deviation) / scale):
            deviation = sudden / noise * scale
    return deviation


@compiled
def _against_peers(baselines: Table, holds: Table, regression: Floats, work: Workspace) -> None:
    shared = (
        _shared_move(baselines, FREQUENCY, work),
        _shared_move(baselines, VOLTAGE, work),
        _shared_move(baselines, ANGLE, work),
    )
    regressors, complete = work.sorted_levels, True
    for channel in range(len(baselines)):
        if baselines[channel].regression_row >= 0:
            regressors[baselines[channel].regression_row] = work.levels[channel]
            complete &= not math.isnan(work.levels[channel])
    for channel in range(len(baselines)):
        baseline, offset = baselines[channel], np.nan
        if baseline.peer_group >= 0:
            offset = work.levels[channel] / baseline.peer_unit - shared[baseline.peer_group]
        elif baseline.regression_row >= 0 and complete:
            offset = 0.0
            for other in range(len(regression)):
                offset += regression[baseline.regression_row, other] * regressors[other]
        if not math.isnan(offset):
            work.deviations[channel, PEER] = _peer_deviation(baseline, holds[channel].held_windows, offset)


@compiled
def measure(baselines: Table, holds: Table, regression: Floats, summary: Floats, work: Workspace) -> None:
    """Fill `work.deviations` from one window's `summary` (rows, channels)."""
    levels = work.levels
    for channel in range(len(baselines)):
        baseline, mean = baselines[channel], summary[MEAN, channel]
        if math.isnan(baseline.fast_mean) and not math.isnan(mean):
            start_at(baseline, mean)
        levels[channel] = baseline.long_level + wrap(mean - baseline.long_level) if baseline.wraps else mean
    # The reference angle is an average, so one PMU's drift leaks into the rest until this takes it out.
    leak = _shared_move(baselines, ANGLE, work)
    for channel in range(len(baselines)):
        baseline, deviations = baselines[channel], work.deviations[channel]
        deviations[:] = 0.0
        if not math.isnan(levels[channel]):
            if baseline.peer_group == ANGLE and not math.isnan(leak):
                levels[channel] -= leak
            baseline.reference_offset = summary[MEAN, channel] - levels[channel]
            held_windows = holds[channel].held_windows
            _against_itself(baseline, held_windows, levels[channel], summary[:, channel], deviations)
    _against_peers(baselines, holds, regression, work)
    for channel in range(len(baselines)):
        baseline = baselines[channel]
        baseline.missed_windows = baseline.missed_windows + 1 if math.isnan(levels[channel]) else 0.0
