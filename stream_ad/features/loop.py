"""The loop over a source's windows. It stops wherever an episode may begin, change or end.

The baseline must not learn from an open episode, yet scoring is done in batches. Stopping at those few
windows lets both hold, wherever the stream happens to be cut.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_ad.compiled import Row, Table, compiled, table_type
from stream_ad.features.baseline import (
    PEER_MEAN_WINDOWS,
    RECENT_WINDOWS,
    VARIANCE_UPDATE_WINDOWS,
    discard_pending,
    follow,
    note_deviations,
    update_variance,
)
from stream_ad.features.deviation import Workspace, measure
from stream_ad.features.history import EXPECTED, PEAK_Z, SAMPLE, HistoryArrays
from stream_ad.features.hold import update_hold
from stream_ad.features.kinds import FEATURE_COUNT, JOIN_Z, LEVEL, OPEN_Z, PEER, RELEASE_Z, SHIFT, STEP, TONE
from stream_ad.features.outage import update_outage
from stream_ad.features.quality import RESCALED
from stream_ad.features.spectrum import EVERY_WINDOWS, LENGTH, Transform, update_spectrum
from stream_ad.features.windows import END, FIRST_SAMPLE, FLAG, ROUGHNESS, SHARE, TURN, Windows
from stream_ad.records import Floats, Singles

_LARGEST_Z = 1e4  # keeps the ensemble's input finite
_LONGEST_COUNT = 1 << 30
_TURN_WINDOWS = 8  # the memory of the figures that tell an alias
# A step is a new onset if it comes this long after the last one, and stands this far above the steps since,
# which fade by this much a window. Tuned on the ring-downs of the injected trips.
_ONSET_WINDOWS, _ONSET_RATIO, _ONSET_FADING = 8, 2.5, 0.95

SOURCE_STATE = table_type(
    windows="i8",  # seen so far
    fitted="i8",
    has_spectra="i8",
    outage_windows="i8",
    open_z="f8",
    completeness="f8",
    recent_step_z="f8",  # the largest, fading
    new_onset="i8",  # the last window began a new event
    # What the alerts have asked for:
    alerting="i8",
    inspect_at="i8",
    last_onset="i8",
)


class State(NamedTuple):
    """One row for the source, and one in each other table for each channel."""

    source: Table
    baselines: Table
    spectra: Table
    holds: Table
    outages: Table
    regression: Floats
    z: Floats  # (channels, features) of the last window
    peak_z: Floats  # the highest since the alerts last looked


@compiled
def _keep_window(state: State, summary: Floats, times: Floats, history: HistoryArrays, at: int) -> bool:
    """Returns whether an outage has begun or ended."""
    source, levels, changed, share = state.source[0], history.levels[at], False, 0.0
    history.vectors[at], history.meta[at] = 0.0, np.nan
    for index in range(len(times)):
        history.meta[at, index] = times[index]
    for channel in range(summary.shape[1]):
        spectrum, flag = state.spectra[channel], int(summary[FLAG, channel])
        levels[EXPECTED, channel], levels[PEAK_Z, channel] = np.nan, 0.0
        for sample in range(len(summary) - FIRST_SAMPLE):
            levels[SAMPLE + sample, channel] = summary[FIRST_SAMPLE + sample, channel]
        unbroken = summary[SHARE, channel] > 0
        spectrum.unbroken_windows = min(spectrum.unbroken_windows + 1, _LONGEST_COUNT) if unbroken else 0
        share += summary[SHARE, channel] / summary.shape[1]
        if not math.isnan(summary[ROUGHNESS, channel]):
            spectrum.turn += (summary[TURN, channel] - spectrum.turn) / _TURN_WINDOWS
            spectrum.squares += (summary[ROUGHNESS, channel] ** 2 - spectrum.squares) / _TURN_WINDOWS
        if flag == RESCALED:
            state.baselines[channel].fast_mean, state.holds[channel].held_windows = np.nan, 0
            spectrum.learnt_spectra = spectrum.unbroken_windows = 0
        changed |= update_outage(state.outages[channel], flag, times, source.outage_windows)
    source.completeness += (share - source.completeness) / min(source.windows, RECENT_WINDOWS)
    return changed


@compiled
def _update_spectra(state: State, levels: Singles, transform: Transform) -> None:
    """`levels` end with the newest window."""
    source, per_window = state.source[0], levels.shape[1] - SAMPLE
    windows = -(-LENGTH // per_window)
    recent, surplus = levels[len(levels) - windows :, SAMPLE:], windows * per_window - LENGTH
    for channel in range(len(state.spectra)):
        spectrum, baseline = state.spectra[channel], state.baselines[channel]
        if spectrum.unbroken_windows >= windows and baseline.floor[TONE] < np.inf:
            for sample in range(per_window):
                first = int(sample < surplus)
                values = recent[first:, sample, channel]
                target = transform.samples[first * per_window + sample - surplus :: per_window]
                for window in range(len(values)):
                    target[window] = values[window]
            learn = not source.fitted or (not source.alerting and spectrum.tone_z < OPEN_Z)
            update_spectrum(spectrum, baseline, transform, learn)
        elif baseline.missed_windows > windows:
            spectrum.tone_z = 0.0


@compiled
def _standardise(state: State, channel: int, deviations: Floats, vector: Singles) -> float:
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
def _learn(state: State, deviations: Floats, largest_z: float) -> None:
    source = state.source[0]
    for channel in range(len(state.baselines)):
        baseline = state.baselines[channel]
        if not baseline.missed_windows and not state.holds[channel].held_windows:
            follow(baseline)
            if largest_z < JOIN_Z:
                note_deviations(baseline, deviations[channel])
        if source.alerting:
            discard_pending(baseline)
        if source.windows % VARIANCE_UPDATE_WINDOWS == 0:
            update_variance(baseline)


@compiled
def _judge(state: State, deviations: Floats, history: HistoryArrays, at: int) -> bool:
    """Returns whether the alerts need to look at this window."""
    source, levels = state.source[0], history.levels[at]
    stop, onset_z, step_z, largest_z = False, 0.0, 0.0, 0.0
    for channel in range(len(state.baselines)):
        baseline, hold, z = state.baselines[channel], state.holds[channel], state.z[channel]
        channel_z = _standardise(state, channel, deviations[channel], history.vectors[at])
        levels[EXPECTED, channel], levels[PEAK_Z, channel] = (
            _expected(baseline, z, deviations[channel]),
            channel_z,
        )
        largest_z, step_z = max(largest_z, channel_z), max(step_z, z[STEP])
        if channel_z >= RELEASE_Z:
            hold.last_abnormal = history.meta[at, END]
        distance, hold.distance = hold.distance, abs(baseline.fast_mean - baseline.recent_level)
        # A step back towards the baseline ends an event; it does not begin one.
        if not hold.held_windows or hold.distance > distance:
            onset_z = max(onset_z, z[STEP])
        if source.alerting and update_hold(hold, channel_z, baseline.missed_windows > 0):
            stop = True
            if not hold.held_windows:
                baseline.recent_level = baseline.fast_mean
    _learn(state, deviations, largest_z)
    source.new_onset = (
        onset_z >= max(JOIN_Z, _ONSET_RATIO * source.recent_step_z)
        and source.windows - source.last_onset > _ONSET_WINDOWS
    )
    source.recent_step_z = max(_ONSET_FADING * source.recent_step_z, step_z)
    if source.alerting:
        return bool(stop or source.new_onset or source.windows >= source.inspect_at)
    return bool(largest_z >= source.open_z)


@compiled
def advance(
    state: State, windows: Windows, history: HistoryArrays, work: Workspace, transform: Transform
) -> tuple[int, bool]:
    """Add windows to the history. Returns how many were taken, and whether the last one needs a look."""
    source = state.source[0]
    for window in range(len(windows.times)):
        summary, at = windows.summaries[window], history.end + window
        source.windows += 1
        stop = _keep_window(state, summary, windows.times[window], history, at)
        if source.has_spectra and source.windows % EVERY_WINDOWS == 0:
            _update_spectra(state, history.levels[: at + 1], transform)
        if source.fitted:
            measure(state.baselines, state.holds, state.regression, summary, work)
            stop |= _judge(state, work.deviations, history, at)
        if stop:
            return window + 1, True
    return len(windows.times), False
