"""From a window's deviations to its feature vector, and what the baselines then learn from it."""

from typing import NamedTuple

from stream_ad.compiled import Row, Table, compiled
from stream_ad.features.baseline import (
    PEER_MEAN_WINDOWS,
    RECENT_WINDOWS,
    VARIANCE_UPDATE_WINDOWS,
    discard_pending,
    follow,
    note_deviations,
    update_variance,
)
from stream_ad.features.history import EXPECTED, PEAK_Z
from stream_ad.features.hold import update_hold
from stream_ad.features.kinds import FEATURE_COUNT, JOIN_Z, LEVEL, OTHER, PEER, RELEASE_Z, SHIFT, STEP, TONE
from stream_ad.records import Floats, Singles

_LARGEST_Z = 1e4  # keeps the ensemble's input finite
# A step is a new onset if it comes this long after the last one, and stands this far above the steps since,
# which fade by this much a window. Tuned on SKAB and the injected faults.
_ONSET_WINDOWS, _ONSET_RATIO, _ONSET_FADING = 8, 2.5, 0.95


class Statistics(NamedTuple):
    baselines: Table
    spectra: Table
    holds: Table
    regression: Floats
    z: Floats  # (channels, features) of the last window
    peak_z: Floats  # the highest since the alerts last looked


@compiled
def _standardise(state: Statistics, channel: int, deviations: Floats, vector: Singles) -> float:
    """Fold one channel's z for each feature into the source's vector, and return the largest."""
    baseline, hold, largest = state.baselines[channel], state.holds[channel], 0.0
    learnt = baseline.learnt_windows >= RECENT_WINDOWS or baseline.in_baseline
    for feature in range(FEATURE_COUNT):
        z = (
            state.spectra[channel].tone_z
            if feature == TONE
            else abs(deviations[feature]) / baseline.scale[feature]
        )
        if feature in (LEVEL, PEER):
            z = max(0.0, z - hold.slack_z)
        state.z[channel, feature] = z = min(z, _LARGEST_Z) if learnt and not baseline.missed_windows else 0.0
        state.peak_z[channel, feature] = max(state.peak_z[channel, feature], z)
        place = baseline.group * FEATURE_COUNT + feature
        vector[place] = max(vector[place], z)
        largest = max(largest, z)
    hold.slack_z *= 1.0 - 1.0 / PEER_MEAN_WINDOWS
    return largest


@compiled
def _expected(baseline: Row, z: Floats, deviations: Floats) -> float:
    by_peers = z[PEER] > max(RELEASE_Z, z[SHIFT])
    level = baseline.fast_mean - deviations[PEER] if by_peers else baseline.recent_level
    return float(baseline.reference_offset + level)


@compiled
def _learn(state: Statistics, source: Row, deviations: Floats, largest_z: float) -> None:
    for channel in range(len(state.baselines)):
        baseline = state.baselines[channel]
        if not baseline.missed_windows and not state.holds[channel].held_windows:
            follow(baseline)
            if largest_z < JOIN_Z:
                note_deviations(baseline, deviations[channel])
        if not source.learning:
            discard_pending(baseline)
        if source.windows % VARIANCE_UPDATE_WINDOWS == 0:
            update_variance(baseline)


@compiled
def judge(
    state: Statistics, source: Row, deviations: Floats, levels: Singles, vector: Singles, time: float
) -> bool:
    """Returns whether the channels of unknown role need a look. Only those alert by their z alone."""
    changed, onset_z, step_z, largest_z, unknown_z = False, 0.0, 0.0, 0.0, 0.0
    for channel in range(len(state.baselines)):
        baseline, hold, z = state.baselines[channel], state.holds[channel], state.z[channel]
        levels[PEAK_Z, channel] = channel_z = _standardise(state, channel, deviations[channel], vector)
        levels[EXPECTED, channel] = _expected(baseline, z, deviations[channel])
        largest_z = max(largest_z, channel_z)
        if channel_z >= RELEASE_Z:
            hold.last_abnormal = time
        if baseline.group != OTHER:
            continue
        unknown_z, step_z = max(unknown_z, channel_z), max(step_z, z[STEP])
        distance, hold.distance = hold.distance, abs(baseline.fast_mean - baseline.recent_level)
        # A step back towards the baseline ends an alert; it does not begin one.
        if not hold.held_windows or hold.distance > distance:
            onset_z = max(onset_z, z[STEP])
        if source.deviating and update_hold(hold, channel_z, baseline.missed_windows > 0):
            changed = True
            if not hold.held_windows:
                baseline.recent_level = baseline.fast_mean
    _learn(state, source, deviations, largest_z)
    source.new_onset = (
        onset_z >= max(JOIN_Z, _ONSET_RATIO * source.recent_step_z)
        and source.windows - source.last_onset > _ONSET_WINDOWS
    )
    source.recent_step_z = max(_ONSET_FADING * source.recent_step_z, step_z)
    return bool(changed or source.new_onset) if source.deviating else bool(unknown_z >= source.open_z)
