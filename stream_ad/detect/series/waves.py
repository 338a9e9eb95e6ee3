"""Tells a sustained oscillation from a step or a ring-down, and measures it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_ad.features import spectrum
from stream_ad.features.extractor import Extractor
from stream_ad.features.history import KEPT_WINDOWS
from stream_ad.features.kinds import OPEN_Z, RELEASE_Z, ROUGH, STEP, TONE
from stream_ad.records import Flags, Floats

_PADDED = 2048  # samples, for a frequency to 5 mHz
_FAST_LENGTHS, _SLOW_LENGTHS = (400, 256, 160, 96, 64), (48, 24)  # samples that are tried, the longest first
# Tuned on the public recordings and the injected oscillations:
_VOTING_CHANNELS = 5
_LEAST_CYCLES = 3.0
_LEAST_EXCESS = 2.5  # over the usual amplitude
_RING_DOWN_WINDOWS = 6  # after a jolt, which are left out
_LEAST_SUSTAIN = 0.75  # amplitude of the last part over that of the largest
_LEAST_START = 0.4  # and of the first over that of the last
_STEADY_SAMPLES, _STEADY_SHARE = 96, 0.95
_COHERENT = (0.7, 1.4)  # amplitude of the whole over the mean of its parts
_TONE_POWER_SHARE = 0.6  # of its bin's power
_SLOW_SHARE = 0.4  # of the spread of its samples, which is usual in a source with no spectrum
_HARMONICS, _HARMONIC_CYCLES = 5, 0.001  # and the error of a frequency, in cycles a sample
_SAME_HZ = 0.05
_HEARD_CYCLES = 1.5
_HEARD_WINDOWS, _HEARD_HZ, _HEARD_SHARE = 8, 0.06, 0.7  # after a jolt a wave keeps its size this long


class Wave(NamedTuple):
    frequency_hz: float
    amplitude: float
    channel: int
    excess: float  # amplitude over the usual one
    sureness: float  # of the frequency
    window: int  # when it was measured
    steady: bool = False  # it has not faded over the last ten seconds


class Search(NamedTuple):
    strength: Floats  # of each channel, on the scale of a z; 0 where it is not to be searched
    age: int  # windows since the onset
    jolted: bool  # it began with a step
    known_hz: Sequence[float] = ()  # waves that are not wanted, nor are their harmonics
    growing: bool = False  # a wave may have only just begun


def _amplitudes(samples: Floats) -> Floats:
    time, taper = np.linspace(-1, 1, len(samples)), spectrum.hann(len(samples))
    centred = samples - samples.mean()
    wave = (centred - time * (time @ centred) / (time @ time)) * taper
    return np.abs(np.fft.rfft(wave, _PADDED)) * 2 / taper.sum()  # type: ignore[no-any-return]


def _sustained_peak(samples: Floats, usual: Floats, growing: bool) -> tuple[int, float, float] | None:
    """The bin, amplitude and excess that stand highest over `usual`, if all parts of `samples` carry them."""
    amplitudes = _amplitudes(samples)
    lobe = _PADDED // len(samples)
    lowest = round(_LEAST_CYCLES * lobe)
    near = lowest + int(np.argmax((amplitudes / usual)[lowest:]))
    first = max(near - lobe, 0)
    peak = first + int(np.argmax(amplitudes[first : near + lobe]))
    if peak < lowest or peak in (first, near + lobe - 1) or amplitudes[peak] < _LEAST_EXCESS * usual[peak]:
        return None
    parts = [_amplitudes(part)[peak] for part in np.array_split(samples, 3 if peak >= 4 * lobe else 2)]
    lasting = parts[-1] >= _LEAST_SUSTAIN * max(parts) and (growing or parts[0] >= _LEAST_START * parts[-1])
    if lasting and _COHERENT[0] < amplitudes[peak] / np.mean(parts) < _COHERENT[1]:
        return peak, float(amplitudes[peak]), float(amplitudes[peak] / usual[peak])
    return None


def _is_steady(samples: Floats, peak: int) -> bool:
    first, *later = (_amplitudes(part)[peak] for part in np.array_split(samples[-_STEADY_SAMPLES:], 3))
    cycles = peak / _PADDED * _STEADY_SAMPLES
    fading = later[-1] < _STEADY_SHARE * max(first, *later)
    return bool(
        len(samples) >= _STEADY_SAMPLES
        and cycles >= 2 * _LEAST_CYCLES
        and not fading
        and first >= _LEAST_START / 2 * later[-1]
    )


def _is_the_tone(extractor: Extractor, channel: int, peak: int, amplitude: float) -> bool:
    """Not an ambient mode beside the tone that was heard, and not what is left of it."""
    row, index = (
        extractor.spectra[channel],
        max(spectrum.FIRST_BIN, round(peak * spectrum.LENGTH / _PADDED) - 1),
    )
    return bool(
        row["evidence"][index] >= RELEASE_Z and amplitude**2 >= _TONE_POWER_SHARE * row["power"][index]
    )


def _unfold(frequency_hz: float, amplitude: float, extractor: Extractor, channel: int) -> float:
    """In samples, a wave above 5 Hz shows as a slower one. The records' own turn tells which it is."""
    row, shape = extractor.spectra[channel], extractor.shape
    if shape.per_sample == 1 or row["squares"] < amplitude**2:  # so fast a wave would make the records rough
        return frequency_hz
    if extractor.z[channel, ROUGH] < OPEN_Z and extractor.grid.swings["narrow_size"][channel] < 1:
        return frequency_hz
    crude_hz = np.arccos(np.clip(row["turn"] / row["squares"], -1, 1)) / (2 * np.pi * shape.step_s)
    folds = np.arange(shape.per_sample / 2 + 1) / shape.sample_s
    options = np.abs(np.concatenate([folds - frequency_hz, folds + frequency_hz]))
    return float(options[np.argmin(np.abs(options - crude_hz))])


def in_samples(frequency_hz: float, sample_s: float) -> float:
    """The cycles a sample at which a wave shows."""
    return abs((frequency_hz * sample_s + 0.5) % 1 - 0.5)


def near_known(cycles: Floats, known_hz: Sequence[float], sample_s: float) -> Flags:
    """Which of `cycles` a sample lie within a spectrum's lobe of a known wave, or on one of its harmonics."""
    near = np.zeros(len(cycles), bool)
    for hz in known_hz:
        for order in range(1, _HARMONICS + 1):
            reach = 2 / spectrum.LENGTH if order == 1 else order * _HARMONIC_CYCLES
            near |= np.abs(cycles - in_samples(order * hz, sample_s)) <= reach
    return near


def _usual(extractor: Extractor, channel: int, recent: Floats, strong: float) -> Floats:
    """The amplitudes that are no news. A strong one always is, whatever was learnt."""
    scale = extractor.baselines["scale"][channel]
    if not extractor.has_spectra:
        return np.full(
            _PADDED // 2 + 1, _SLOW_SHARE * recent.std() + scale[STEP] * extractor.unknown[channel] + 1e-30
        )
    row, most = extractor.spectra[channel], strong / _LEAST_EXCESS
    if not (extractor.fitted and row["learnt_spectra"]):
        return np.full(_PADDED // 2 + 1, most)
    bins = np.arange(_PADDED // 2 + 1) * spectrum.LENGTH / _PADDED - 1
    usual = np.maximum(np.sqrt(np.interp(bins, np.arange(spectrum.BINS), row["usual_power"])), scale[TONE])
    return np.minimum(usual, most) if extractor.grid.swings["narrow_size"][channel] >= 1 else usual  # type: ignore[no-any-return]


def _wave_in(extractor: Extractor, channel: int, search: Search, strong: float) -> Wave | None:
    shape, has_spectra, history = extractor.shape, extractor.has_spectra, extractor.history
    # A tone is heard some time after it begins, while what follows a jolt is at first only its ring-down.
    age = search.age + (
        -_RING_DOWN_WINDOWS if search.jolted else extractor.spectrum_windows // 2 * has_spectra
    )
    reach = max(0, min(KEPT_WINDOWS, int(extractor.spectra["unbroken_windows"][channel]), age))
    samples = history.samples(channel, history.last(reach)).astype(np.float64)
    known = np.flatnonzero(np.isfinite(samples))
    unwanted = near_known(np.arange(_PADDED // 2 + 1) / _PADDED, search.known_hz, shape.sample_s)
    for length in _FAST_LENGTHS if has_spectra else _SLOW_LENGTHS:
        if length > len(samples) or len(known) < 2:
            continue
        recent = np.interp(np.arange(len(samples) - length, len(samples)), known, samples[known])
        usual = np.where(unwanted, np.inf, _usual(extractor, channel, recent, strong))
        found = _sustained_peak(recent, usual, search.growing)
        if found and (not has_spectra or found[1] >= strong or _is_the_tone(extractor, channel, *found[:2])):
            peak, amplitude, excess = found
            frequency_hz = _unfold(peak / (_PADDED * shape.sample_s), amplitude, extractor, channel)
            return Wave(
                round(frequency_hz, 3),
                amplitude,
                channel,
                excess,
                excess * length,
                extractor.window,
                _is_steady(recent, peak),
            )
    return None


def find_wave(extractor: Extractor, search: Search) -> Wave | None:
    strong = extractor.strong_amplitudes()
    channels = np.argsort(-search.strength, kind="stable")[:_VOTING_CHANNELS].tolist()
    found = (
        _wave_in(extractor, it, search, strong[it]) for it in channels if search.strength[it] >= RELEASE_Z
    )
    # A channel that is driven hard may show a harmonic, so the channels vote.
    waves = sorted(filter(None, found), key=lambda wave: wave.frequency_hz)
    middle_hz = waves[(len(waves) - 1) // 2].frequency_hz if waves else 0.0
    agreeing = [wave for wave in waves if abs(wave.frequency_hz - middle_hz) < _SAME_HZ]
    return max(agreeing, key=lambda wave: wave.sureness, default=None)


def has_lasted(wave: Wave, first: Wave | None, window_s: float) -> bool | None:
    """Whether a wave has kept the frequency and size of `first` for long. None if it is another."""
    if (
        first is None
        or abs(wave.frequency_hz - first.frequency_hz) > _HEARD_HZ
        or wave.excess < _HEARD_SHARE * first.excess
    ):
        return None
    return wave.window - first.window >= max(_HEARD_WINDOWS, _HEARD_CYCLES / (wave.frequency_hz * window_s))
