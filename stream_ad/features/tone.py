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
NOW, USUAL, EVIDENCE = range(3)  # a channel's two power spectra, and its sum for each bin
_AMBIENT_REACH = 1.85  # in RMS amplitudes: ambient noise is above this 3% of the time
_SUSPECT = 1.5
_MEMORY = 900.0  # spectra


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
def _surroundings(values: Singles, index: int) -> float:
    """The level just outside a bin's own lobe, on the quieter side."""
    below = (values[index - 3] + values[index - 4]) / 2 if index >= 4 else np.inf
    above = (values[index + 3] + values[index + 4]) / 2 if index + 4 < BINS else np.inf
    return float(min(below, above))


@compiled
def _prominence(track: Row, spectrum: Singles, ratio: Singles) -> float:
    """The best bin's excess, on the scale of the other features.

    An ambient mode swells and fades, so each bin keeps a cumulative sum: a strong tone counts at once, and a
    weak one by lasting.
    """
    margin = 1.0 + 2.5 / math.sqrt(track.spectra + 4)
    for index in range(BINS):
        ratio[index] = spectrum[NOW, index] / (margin * spectrum[USUAL, index])
    best = 0.0
    for index in range(FIRST_BIN, BINS):
        if ratio[index] > 2.0 or spectrum[EVIDENCE, index] > 0.0:
            # A step or a burst lifts every bin. Only what rises above its surroundings is a tone.
            excess = math.sqrt(ratio[index] / max(1.0, _surroundings(ratio, index) / 2))
            # A slow mode's swell lasts longer, so it takes more to tell it from a tone.
            reach = _AMBIENT_REACH + max(0.0, 1.0 - index / 12)
            evidence = max(0.0, min(spectrum[EVIDENCE, index] + excess - reach, 8.0 * (excess - 1.2)))
            spectrum[EVIDENCE, index] = evidence
            # Plain noise fills dozens of bins, so some bin of it is always having a lucky streak.
            noise = 0.75 * math.sqrt(margin * _surroundings(spectrum[USUAL], index))
            floor = max(noise, track.scale[TONE] * (1.0 + 6.0 / (index + 1) ** 2))
            best = max(best, min(evidence, math.sqrt(spectrum[NOW, index]) / floor))
    return best


@compiled
def listen(
    track: Row, samples: Singles, spectrum: Singles, basis: Singles, sums: Singles, learn: bool
) -> None:
    """Update `track.tone` and the channel's `spectrum` (3, BINS) from its last LENGTH samples."""
    _power(samples, basis, sums)
    for index in range(BINS):
        spectrum[NOW, index] = sums[index]
    track.tone = _prominence(track, spectrum, sums) if track.spectra and track.learnt else 0.0
    if not learn:
        return
    # A young baseline learns fast, and would take a growing tone for usual.
    suspect = track.tone > _SUSPECT
    track.spectra = min(track.spectra + (not suspect), _MEMORY)
    rate = np.float32(1.0 / (_MEMORY if suspect else track.spectra))
    # It has also seen each bin too seldom, and borrows from the bins beside it.
    borrowed = np.float32(0.25 if track.spectra < 60 else 0.05)
    least = np.float32(max((0.05 * track.scale[TONE]) ** 2, 1e-30))
    now = spectrum[NOW]
    for index in range(BINS):
        beside = now[max(0, index - 1)] + now[min(BINS - 1, index + 1)]
        power = now[index] + borrowed * (beside - 2 * now[index]) + least
        usual = spectrum[USUAL, index]
        spectrum[USUAL, index] = (
            usual + rate * (min(power, 8 * usual) - usual) if track.spectra > 1 else power
        )
