"""Each channel's baseline: what is normal for it, and how that follows slow change."""

import math
from collections.abc import Sequence

import numpy as np

from stream_ad.compiled import Row, Table, compiled, table_type
from stream_ad.features.kinds import FEATURE_COUNT, FLOORS, GROUP_OF, ROUGH, STEP, TONE, kind_of
from stream_ad.features.signals import LEAD_ANGLE, OWN_ANGLE
from stream_ad.records import Floats
from stream_ad.telemetry.channel import Channel

# The memories of the running means, in windows. For a PMU they are 2 s, 6 s, 20 s, 2 minutes, 10 minutes and
# half an hour: a few times apart, so that a change of any speed stands out against one of them.
FAST_WINDOWS, SMOOTH_WINDOWS, RECENT_WINDOWS = 4.0, 12.0, 40.0
PEER_MEAN_WINDOWS, LONG_WINDOWS, VARIANCE_WINDOWS = 240.0, 1200.0, 3600.0
VARIANCE_UPDATE_WINDOWS = 64  # half a minute; a ramp that matters raises its alert within two of these

# How many windows one independent look at each feature takes, and how many more on a wandering channel. They
# follow from the memories that the feature compares.
_PERSISTENCE = (FAST_WINDOWS, 2 * FAST_WINDOWS, 4 * SMOOTH_WINDOWS, 4 * FAST_WINDOWS, 2 * FAST_WINDOWS)
_WANDERING_PERSISTENCE = (2.0, RECENT_WINDOWS, LONG_WINDOWS, PEER_MEAN_WINDOWS / 8, FAST_WINDOWS)
# Tuned on the simulated healthy fleet:
_FEW_LOOKS, _LEAST_LOOKS = 3.0, 0.1  # a variance from this few looks is doubled
_ROUGHNESS_SHARE = 0.4  # the least scale of roughness, as a share of the usual roughness
_TONE_SHARE = 0.15  # the least scale of a tone, as a share of the spread of steps
OUTLIER_Z = 4.0  # a larger z counts as this much in a variance

CHANNEL_BASELINE = table_type(
    group="i4",
    peer_group="i4",  # the group within which it is compared with other PMUs, or -1
    regression_row="i4",  # its row among the channels that are predicted from each other, or -1
    wraps="i4",
    relative="i4",  # its floors are shares of its level
    least_level="f8",
    peer_unit="f8",  # what makes it comparable with its peers
    peer_gain="f8",  # one of two peers lies only half their difference from their middle
    reference_offset="f8",  # what was taken off its last mean before it was compared
    wander="f8",  # 0 for noise about a fixed level, 1 for a random walk
    floor=("f8", FEATURE_COUNT),
    variance=("f8", FEATURE_COUNT),
    scale=("f8", FEATURE_COUNT),
    learnt_windows="f8",  # behind `variance`
    newest_count="f8",  # windows since the last update of `variance`
    newest_squares=("f8", FEATURE_COUNT),
    pending_count="f8",  # windows before that, which the next update takes in
    pending_squares=("f8", FEATURE_COUNT),
    in_baseline="i4",
    fast_mean="f8",
    smooth_mean="f8",
    recent_level="f8",
    long_level="f8",
    peer_offset="f8",
    usual_peer_offset="f8",
    roughness="f8",
    usual_roughness="f8",
    missed_windows="f8",  # since its last value
)


def blank_baselines(channels: Sequence[Channel], forms: Sequence[int]) -> Table:
    baselines = np.zeros(len(channels), CHANNEL_BASELINE)
    for baseline, channel, form in zip(baselines, channels, forms, strict=True):
        kind = kind_of(channel, form)
        baseline["group"], baseline["floor"] = GROUP_OF[kind], FLOORS[kind]
        baseline["relative"] = kind in ("voltage", "flow", "other")
        baseline["wraps"] = form in (LEAD_ANGLE, OWN_ANGLE)
        comparable = kind in ("frequency", "voltage") or (kind == "angle" and form == LEAD_ANGLE)
        baseline["peer_group"] = GROUP_OF[kind] if comparable else -1
    baselines["peer_unit"] = baselines["peer_gain"] = baselines["wander"] = 1.0
    baselines["regression_row"], baselines["least_level"], baselines["fast_mean"] = -1, 1e-9, np.nan
    return baselines


@compiled
def rescale(baseline: Row) -> None:
    """A feature's scale is its spread, widened while that rests on few looks, and never under its floor."""
    level = max(abs(baseline.long_level), baseline.least_level) if baseline.relative else 1.0
    for feature in range(TONE):
        persistence = _PERSISTENCE[feature] + baseline.wander * _WANDERING_PERSISTENCE[feature]
        looks = max(baseline.learnt_windows / persistence, _LEAST_LOOKS)
        spread = math.sqrt(baseline.variance[feature] * (1.0 + _FEW_LOOKS / looks))
        baseline.scale[feature] = max(spread, baseline.floor[feature] * level)
    baseline.scale[ROUGH] = max(baseline.scale[ROUGH], _ROUGHNESS_SHARE * baseline.usual_roughness)
    # Real channels carry faint tones that come and go. One that is lost in the channel's noise is no event.
    baseline.scale[TONE] = max(baseline.floor[TONE] * level, _TONE_SHARE * math.sqrt(baseline.variance[STEP]))


@compiled
def discard_pending(baseline: Row) -> None:
    baseline.newest_count = baseline.pending_count = 0.0
    baseline.newest_squares[:] = 0.0


@compiled
def start_at(baseline: Row, mean: float) -> None:
    """Start on a channel that the baseline did not cover."""
    baseline.fast_mean = baseline.smooth_mean = baseline.recent_level = baseline.long_level = mean
    baseline.peer_group = baseline.regression_row = -1
    baseline.in_baseline = 0
    baseline.learnt_windows = baseline.roughness = baseline.usual_roughness = baseline.missed_windows = 0.0
    baseline.variance[:] = 0.0
    discard_pending(baseline)
    rescale(baseline)


@compiled
def follow(baseline: Row) -> None:
    """Move a channel's levels a little towards where it is now."""
    baseline.recent_level += (baseline.fast_mean - baseline.recent_level) / RECENT_WINDOWS
    baseline.long_level += (baseline.smooth_mean - baseline.long_level) / LONG_WINDOWS
    baseline.usual_peer_offset += (baseline.peer_offset - baseline.usual_peer_offset) / PEER_MEAN_WINDOWS
    memory = PEER_MEAN_WINDOWS if baseline.in_baseline or baseline.learnt_windows else FAST_WINDOWS
    baseline.usual_roughness += (baseline.roughness - baseline.usual_roughness) / memory


@compiled
def note_deviations(baseline: Row, deviations: Floats) -> None:
    baseline.newest_count += 1
    for feature in range(TONE):
        size = min(abs(deviations[feature]), OUTLIER_Z * baseline.scale[feature])
        baseline.newest_squares[feature] += size * size


@compiled
def update_variance(baseline: Row) -> None:
    """Learns one update late, so that a slow ramp raises its alert before it can widen the scales."""
    count = baseline.pending_count
    if count:
        baseline.learnt_windows = min(baseline.learnt_windows + count, VARIANCE_WINDOWS)
    for feature in range(TONE):
        if count:
            surplus = baseline.pending_squares[feature] - count * baseline.variance[feature]
            baseline.variance[feature] += surplus / baseline.learnt_windows
        baseline.pending_squares[feature] = baseline.newest_squares[feature]
        baseline.newest_squares[feature] = 0.0
    baseline.pending_count, baseline.newest_count = baseline.newest_count, 0.0
    rescale(baseline)
