"""Finds a narrow peak that stands out of a channel's usual spectrum."""

import math

import numpy as np

from stream_ad.compiled import Row, compiled, compiled_sums
from stream_ad.features.tracks import TONE
from stream_ad.records import Singles

LENGTH = 128  # samples: 12.8 s of a fast source, so bins 0.08 Hz apart
BINS = LENGTH // 2
FIRST_BIN = 1  # of BINS, which start at one cycle; a slower wave is a drift at this length
EVERY = 4  # windows
NOW, USUAL, EVIDENCE = range(3)  # a channel's two power spectra, and its sum for each bin
_AMBIENT_REACH = 1.85  # in RMS amplitudes: ambient noise is above this 3% of the time
_SUSPECT = 1.5
_MEMORY = 900.0  # spectra


def _basis() -> Singles:
    """A Fourier transform in amplitudes, with detrending and a Hann taper built in.

    About the middle the cosines are even and the sines odd, so half of each is enough: (2, BINS, LENGTH / 2).
    """
    time = np.arange(LENGTH) - (LENGTH - 1) / 2
    phase = 2 * np.pi * np.outer(time, np.arange(1, BINS + 1)) / LENGTH
    taper = np.hanning(LENGTH + 2)[1:-1, None]
    waves = np.stack([np.cos(phase), np.sin(phase)]) * taper * 2 / taper.sum()
    line = np.column_stack([np.ones(LENGTH), time])
    halves = (waves - line @ np.linalg.pinv(line) @ waves)[:, : LENGTH // 2]
    return np.ascontiguousarray(halves.swapaxes(1, 2), np.float32)


BASIS = _basis()


@compiled
def _fill_holes(samples: Singles) -> None:
    """A hole repeats the value before it, or the first there is."""
    holes = False
    for index in range(len(samples)):
        holes |= math.isnan(samples[index])
    if holes:
        for index in range(len(samples)):
            samples[0] = samples[index] if math.isnan(samples[0]) else samples[0]
        for index in range(1, len(samples)):
            samples[index] = samples[index - 1] if math.isnan(samples[index]) else samples[index]


@compiled_sums
def _add_power(folded: Singles, waves: Singles, power: Singles) -> None:
    for index in range(0, BINS, 4):  # four at a time share each load of a sample
        first = second = third = fourth = np.float32(0.0)
        four = waves[index : index + 4]
        for at in range(len(folded)):
            first += folded[at] * four[0, at]
            second += folded[at] * four[1, at]
            third += folded[at] * four[2, at]
            fourth += folded[at] * four[3, at]
        power[index] += first * first
        power[index + 1] += second * second
        power[index + 2] += third * third
        power[index + 3] += fourth * fourth


@compiled
def _power(samples: Singles, basis: Singles, folded: Singles, power: Singles) -> None:
    _fill_holes(samples)
    origin = samples[0]
    power[:] = 0.0
    for part in range(2):
        sign = np.float32(1 - 2 * part)
        for at in range(len(folded)):
            folded[at] = (samples[at] - origin) + sign * (samples[LENGTH - 1 - at] - origin)
        _add_power(folded, basis[part], power)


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
    margin = np.float32(1.0 + 2.5 / math.sqrt(track.spectra + 4))
    for index in range(len(ratio)):
        ratio[index] = spectrum[NOW, index] / (margin * spectrum[USUAL, index])
    best = 0.0
    for index in range(FIRST_BIN, BINS):
        if ratio[index] > _AMBIENT_REACH**2 or spectrum[EVIDENCE, index] > 0.0:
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
    _power(samples, basis, sums, spectrum[NOW])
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
    sums[0], sums[BINS - 1] = now[0], now[BINS - 1]
    for index in range(BINS - 2):
        sums[index + 1] = now[index + 1] + borrowed * (
            now[index] + now[index + 2] - now[index + 1] - now[index + 1]
        )
    first, most = track.spectra <= 1, np.float32(8.0)
    for index in range(len(sums)):
        power, usual = sums[index] + least, spectrum[USUAL, index]
        spectrum[USUAL, index] = power if first else usual + rate * (min(power, most * usual) - usual)
