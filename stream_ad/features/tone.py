"""Finds a narrow peak that stands out of a channel's usual spectrum."""

import math

import numpy as np

from stream_ad.compiled import Row, compiled
from stream_ad.features.tracks import TONE
from stream_ad.records import Singles

LENGTH = 128  # samples: 12.8 s of a fast source, so bins 0.08 Hz apart
BINS = 64
FIRST_BIN = 1  # of BINS, which start at one cycle; a slower wave is a drift at this length
EVERY = 4  # windows
NOW, USUAL = range(2)  # a channel's two power spectra
_RECENT, _USUAL_MEMORY = 4.0, 900.0  # spectra


def _basis() -> Singles:
    """(LENGTH, 2 BINS): a Fourier transform with detrending and a Hann taper built in, in amplitudes."""
    time = np.arange(LENGTH)
    phase = 2 * np.pi * np.outer(time, np.arange(1, BINS + 1)) / LENGTH
    taper = np.hanning(LENGTH + 2)[1:-1, None]
    waves = np.hstack([np.cos(phase), np.sin(phase)]) * taper * 2 / taper.sum()
    line = np.column_stack([np.ones(LENGTH), time])
    return np.ascontiguousarray(waves - line @ np.linalg.pinv(line) @ waves, dtype=np.float32)


BASIS = _basis()


@compiled
def _power(samples: Singles, basis: Singles, sums: Singles) -> None:
    """Leave the power spectrum of `samples` in the first half of `sums`. A hole repeats the last value."""
    sums[:] = 0.0
    origin, value = np.float32(np.nan), np.float32(0.0)
    for index in range(LENGTH):
        if not math.isnan(samples[index]):
            origin = samples[index] if math.isnan(origin) else origin
            value = samples[index] - origin
        for wave in range(2 * BINS):
            sums[wave] += value * basis[index, wave]
    for index in range(BINS):
        sums[index] = sums[index] * sums[index] + sums[BINS + index] * sums[BINS + index]


@compiled
def _prominence(track: Row, spectrum: Singles, ratio: Singles) -> float:
    """The best bin's excess, on the scale of the other features."""
    margin = 1.0 + 8.0 / (track.spectra + 2)
    for index in range(BINS):
        ratio[index] = spectrum[NOW, index] / (margin * spectrum[USUAL, index])
    best = 0.0
    for index in range(FIRST_BIN, BINS):
        if ratio[index] > 2.0:
            # A step or a burst lifts every bin. Only what rises above its surroundings is a tone.
            low = (ratio[index - 3] + ratio[index - 4]) / 2 if index >= 4 else np.inf
            high = (ratio[index + 3] + ratio[index + 4]) / 2 if index + 4 < BINS else np.inf
            excess = 4.0 * (math.sqrt(ratio[index] / max(1.0, min(low, high) / 2)) - 1.5)
            floor = track.scale[TONE] * (1.0 + 3.0 / (index + 1))
            best = max(best, min(excess, math.sqrt(spectrum[NOW, index]) / floor))
    return best


@compiled
def listen(
    track: Row, samples: Singles, spectrum: Singles, basis: Singles, sums: Singles, learn: bool
) -> None:
    """Update `track.tone` and the channel's `spectrum` (2, BINS) from its last LENGTH samples."""
    _power(samples, basis, sums)
    least = np.float32(max((0.05 * track.scale[TONE]) ** 2, 1e-30)) if track.learnt else np.float32(1e-30)
    if learn:
        track.spectra = min(track.spectra + 1, _USUAL_MEMORY)
    for index in range(BINS):
        spectrum[NOW, index] += (sums[index] - spectrum[NOW, index]) / np.float32(_RECENT)
    if learn:
        rate = np.float32(1.0 / track.spectra)
        for index in range(BINS):
            around = (sums[max(0, index - 1)] + 2 * sums[index] + sums[min(BINS - 1, index + 1)]) / 4 + least
            usual = spectrum[USUAL, index] if track.spectra > 1 else around
            spectrum[USUAL, index] = usual + rate * (min(around, 6 * usual) - usual)
    track.tone = _prominence(track, spectrum, sums) if track.spectra else 0.0
