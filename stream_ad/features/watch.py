"""The loop over a source's windows. It stops wherever an episode may begin, change or end.

The baseline must not learn from an open episode, yet scoring is done in batches. Stopping at those few
windows lets both hold, wherever the stream happens to be cut.
"""

import math
from functools import lru_cache

import numpy as np

from stream_ad.compiled import Row, compiled
from stream_ad.features import tone
from stream_ad.features.deviation import follow, learn_spread, measure, note_spread, unlearn
from stream_ad.features.signals import FINE, RESCALED, STUCK
from stream_ad.features.tape import EXPECTED, LOUDNESS, SAMPLE
from stream_ad.features.tracks import FEATURES, LEVEL, MID, NEIGHBOURLY, PEER, SHIFT, STEP, TONE
from stream_ad.features.windows import DOUBT, END, FIRST_SAMPLE, ROUGHNESS, SAMPLES, SHARE, START, TURN
from stream_ad.records import Floats, Singles

# In scales of a feature. No episode opens unless some channel is LOUD; once one is open, a channel joins it
# when it is STRIKING and leaves it when it is back under CALM.
CALM, LOUD, STRIKING = 3.5, 6.0, 8.0
LARGEST = 1e4
CALM_WINDOWS = 4
LESSON = 64  # windows
SETTLING = 8  # windows after an episode begins in which any jolt is part of it
_FEATURES = len(FEATURES)

WATCH = np.dtype(
    [
        (name, "i8")
        for name in (
            "windows",  # seen so far
            "fitted",
            "listens",  # fast enough for spectra
            "alerting",
            "inspect_at",
            "last_begun",
            "jolted",  # the last window began a new event
            "lost_windows",  # to count as lost
        )
    ]
    + [("completeness", "f8"), ("gate", "f8"), ("unrest", "f8")]  # unrest: the largest recent step, fading
)


@compiled
def _note_doubt(track: Row, doubt: int, times: Floats, lost_windows: int) -> bool:
    """Whether the channel has just become lost, or been found."""
    was_lost = track.lost >= lost_windows
    if doubt == RESCALED:
        track.fast, track.spectra, track.intact = np.nan, 0, 0
    if doubt in (FINE, RESCALED):
        track.lost = 0
    else:
        if not track.lost:
            track.lost_from = times[START]
        # A channel that froze by itself had already stood still for long when that was noticed.
        track.lost = lost_windows if doubt == STUCK else min(track.lost + 1, lost_windows)
        track.doubt, track.lost_until = doubt, times[END]
    return bool(was_lost != (track.lost >= lost_windows))


@compiled
def _listen(
    watch: Row, tracks: Row, spectra: Singles, basis: Singles, levels: Singles, end: int, scratch: Singles
) -> None:
    per_window = levels.shape[1] - SAMPLE
    windows = -(-tone.LENGTH // per_window)
    recent, sums = levels[end - windows : end, SAMPLE:], scratch[: tone.BINS]
    samples = scratch[tone.BINS : tone.BINS + windows * per_window]
    for channel in range(len(tracks)):
        track = tracks[channel]
        if track.intact >= windows and track.floor[TONE] < np.inf:
            for sample in range(per_window):
                source, target = recent[:, sample, channel], samples[sample::per_window]
                for window in range(len(source)):
                    target[window] = source[window]
            learn = not watch.fitted or (not watch.alerting and track.tone < LOUD)
            tone.listen(track, samples[-tone.LENGTH :], spectra[channel], basis, sums, learn)
        elif track.missed > windows:
            track.tone = 0.0


@compiled
def _scale(track: Row, raw: Floats, scaled: Floats, peak: Floats, vector: Singles) -> float:
    """Scale one channel's features, fold them into the source's vector and return the largest."""
    loudness = 0.0
    trusted = not track.missed and (track.learnt >= MID or track.in_baseline)
    for feature in range(_FEATURES):
        size = track.tone if feature == TONE else abs(raw[feature]) / track.scale[feature]
        if feature in (LEVEL, PEER):
            size = max(0.0, size - track.slack)
        scaled[feature] = size = min(size, LARGEST) if trusted else 0.0
        peak[feature] = max(peak[feature], size)
        place = track.group * _FEATURES + feature
        vector[place] = max(vector[place], size)
        loudness = max(loudness, size)
    track.slack *= 1.0 - 1.0 / NEIGHBOURLY
    return loudness


@compiled
def _hold(track: Row, loudness: float) -> bool:
    """Whether the channel has just joined or left the open episodes."""
    if not track.held:
        track.held, track.calm, track.loudest = loudness >= STRIKING, 0, 0.0
        return bool(track.held)
    track.held = min(track.held + 1, 1 << 30)
    # After a large move, a channel that has come most of the way back is back.
    track.loudest = max(track.loudest, loudness)
    back = loudness < min(STRIKING - 1, max(CALM, track.loudest / 6))
    track.calm = 0 if not back else track.calm + (not track.missed)
    if track.calm >= CALM_WINDOWS:
        track.held, track.mid, track.loudest, track.slack = 0, track.fast, 0.0, loudness / 2
    return not track.held


@compiled
def _judge(
    watch: Row,
    tracks: Row,
    raw: Floats,
    scaled: Floats,
    peak: Floats,
    time: float,
    levels: Singles,
    vector: Singles,
) -> bool:
    stop, jolt, steps, loudest = False, 0.0, 0.0, 0.0
    for channel in range(len(tracks)):
        track = tracks[channel]
        loudness = _scale(track, raw[channel], scaled[channel], peak[channel], vector)
        by_peers = scaled[channel, PEER] > max(CALM, scaled[channel, SHIFT])
        levels[EXPECTED, channel] = track.aside + (track.fast - raw[channel, PEER] if by_peers else track.mid)
        levels[LOUDNESS, channel] = loudness
        loudest, steps = max(loudest, loudness), max(steps, scaled[channel, STEP])
        if loudness >= CALM:
            track.last_abnormal = time
        away, track.away = track.away, abs(track.fast - track.mid)
        # A step back towards the baseline ends an event; it does not begin one.
        if not track.held or track.away > away:
            jolt = max(jolt, scaled[channel, STEP])
        if watch.alerting:
            stop |= _hold(track, loudness)
    for channel in range(len(tracks)):
        track = tracks[channel]
        if not track.missed and not track.held:
            follow(track)
            if loudest < STRIKING:
                note_spread(track, raw[channel])
        if watch.alerting:
            unlearn(track)
        if watch.windows % LESSON == 0:
            learn_spread(track)
    watch.jolted = jolt >= max(STRIKING, 2.5 * watch.unrest) and watch.windows - watch.last_begun > SETTLING
    watch.unrest = max(0.95 * watch.unrest, steps)
    if watch.alerting:
        return bool(stop or watch.jolted or watch.windows >= watch.inspect_at)
    return bool(loudest >= watch.gate)


@lru_cache(maxsize=64)
def watch_scratch(channels: int) -> tuple[Floats, Floats, Singles]:
    """The last three arguments of `watch_windows`."""
    spectrum = np.empty(tone.BINS + tone.LENGTH + SAMPLES, np.float32)
    return np.empty((channels, _FEATURES)), np.empty((2, channels)), spectrum


@compiled
def watch_windows(
    watches: Row,
    tracks: Row,
    spectra: Singles,
    mixing: Floats,
    features: Floats,
    basis: Singles,
    summaries: Floats,
    times: Floats,
    levels: Singles,
    marks: Floats,
    vectors: Singles,
    end: int,
    raw: Floats,
    work: Floats,
    scratch: Singles,
) -> tuple[int, bool]:
    """Write windows to the tape from `end` on. Returns how many were taken, and whether that was a stop.

    `features` is (2, channels, features): the last window's, scaled, and their peaks.
    """
    watch = watches[0]
    for window in range(len(summaries)):
        summary, at, stop, share = summaries[window], end + window, False, 0.0
        watch.windows += 1
        vectors[at], marks[at] = 0.0, np.nan
        for mark in range(times.shape[1]):
            marks[at, mark] = times[window, mark]
        for channel in range(len(tracks)):
            track = tracks[channel]
            levels[at, EXPECTED, channel], levels[at, LOUDNESS, channel] = np.nan, 0.0
            for sample in range(len(summary) - FIRST_SAMPLE):
                levels[at, SAMPLE + sample, channel] = summary[FIRST_SAMPLE + sample, channel]
            track.intact = min(track.intact + 1, 1 << 30) if summary[SHARE, channel] > 0 else 0
            share += summary[SHARE, channel] / len(tracks)
            if not math.isnan(summary[ROUGHNESS, channel]):
                track.turn += (summary[TURN, channel] - track.turn) / 8
                track.squares += (summary[ROUGHNESS, channel] ** 2 - track.squares) / 8
            stop |= _note_doubt(track, int(summary[DOUBT, channel]), times[window], watch.lost_windows)
        watch.completeness += (share - watch.completeness) / min(watch.windows, MID)
        if watch.listens and watch.windows % tone.EVERY == 0:
            _listen(watch, tracks, spectra, basis, levels, at + 1, scratch)
        if watch.fitted:
            measure(tracks, mixing, summary, work, raw)
            stop |= _judge(
                watch, tracks, raw, features[0], features[1], times[window, END], levels[at], vectors[at]
            )
        if stop:
            return window + 1, True
    return len(summaries), False
