"""Tells a sustained oscillation from a step or a ring-down, and measures it."""

from typing import NamedTuple

import numpy as np

from stream_ad.features import spectrum
from stream_ad.features.extractor import Extractor
from stream_ad.features.history import KEPT_WINDOWS
from stream_ad.features.kinds import OPEN_Z, RELEASE_Z, ROUGH, SHIFT, STEP, TONE
from stream_ad.records import Floats

_CHANNELS = 5
_PADDED = 2048
_LEAST_CYCLES = 2.0
_LEAST_EXCESS = 2.5
_RING_DOWN = 6  # windows after a jolt that are left out
_LEAST_SUSTAIN = 0.75  # amplitude of the last part over that of the largest


class Oscillation(NamedTuple):
    frequency_hz: float
    amplitude: float
    channel: int
    excess: float  # amplitude over the usual one
    sureness: float  # of the frequency
    window: int  # when it was measured


def _amplitudes(samples: Floats) -> Floats:
    time = np.linspace(-1, 1, len(samples))
    taper = spectrum.hann(len(samples))
    centred = samples - samples.mean()
    wave = (centred - time * (time @ centred) / (time @ time)) * taper
    return np.abs(np.fft.rfft(wave, _PADDED)) * 2 / taper.sum()  # type: ignore[no-any-return]


def _sustained_peak(samples: Floats, usual: Floats) -> tuple[int, float, float] | None:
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
    lasting = parts[-1] >= _LEAST_SUSTAIN * max(parts) and parts[0] >= 0.4 * parts[-1]
    if lasting and 0.7 < amplitudes[peak] / np.mean(parts) < 1.4:
        return peak, float(amplitudes[peak]), float(amplitudes[peak] / usual[peak])
    return None


def _is_the_tone(extractor: Extractor, channel: int, peak: int, amplitude: float) -> bool:
    """Not an ambient mode beside the tone that was heard, and not what is left of it."""
    row, index = (
        extractor.spectra[channel],
        max(spectrum.FIRST_BIN, round(peak * spectrum.LENGTH / _PADDED) - 1),
    )
    return bool(row["evidence"][index] >= RELEASE_Z and amplitude**2 >= 0.6 * row["power"][index])


def _unfold(frequency_hz: float, extractor: Extractor, channel: int) -> float:
    """In samples, a wave above 5 Hz shows as a slower one. The records' own turn tells which it is."""
    track, shape = extractor.spectra[channel], extractor.shape
    if extractor.z[channel, ROUGH] < OPEN_Z or shape.per_sample == 1:
        return frequency_hz
    crude_hz = np.arccos(np.clip(track["turn"] / track["squares"], -1, 1)) / (2 * np.pi * shape.step_s)
    folds = np.arange(shape.per_sample / 2 + 1) / shape.sample_s
    options = np.abs(np.concatenate([folds - frequency_hz, folds + frequency_hz]))
    return float(options[np.argmin(np.abs(options - crude_hz))])


def find_oscillation(extractor: Extractor, age: int, jolted: bool) -> Oscillation | None:
    """Look at the channels that now move the most, `age` windows after an episode's onset."""
    now, history, shape = extractor.z, extractor.history, extractor.shape
    has_spectra, window = extractor.has_spectra, extractor.window
    # A tone is heard some time after it begins, while what follows a jolt is at first only its ring-down.
    age += -_RING_DOWN if jolted else spectrum.LENGTH // shape.samples // 2 if has_spectra else 0
    strength = now[:, TONE] if has_spectra else np.maximum(now[:, STEP], now[:, ROUGH])
    strength = strength * (extractor.holds["held_windows"] > 0)  # a faint wave elsewhere is not this episode
    waves = []
    for channel in map(int, np.argsort(-strength)[:_CHANNELS]):
        # A ripple on top of a far larger step is not what happened.
        if strength[channel] < max(RELEASE_Z, 0.4 * now[channel, SHIFT]):
            break
        track = extractor.baselines[channel]
        reach = max(0, min(KEPT_WINDOWS, int(extractor.spectra["unbroken_windows"][channel]), age))
        samples = history.samples(channel, slice(history.end - reach, history.end)).astype(np.float64)
        known = np.flatnonzero(np.isfinite(samples))
        for length in (400, 256, 160, 96, 64) if has_spectra else (48, 24):
            if length > len(samples) or len(known) < 2:
                continue
            recent = np.interp(np.arange(len(samples) - length, len(samples)), known, samples[known])
            if has_spectra:
                bins = np.arange(_PADDED // 2 + 1) * spectrum.LENGTH / _PADDED - 1
                usual = np.sqrt(
                    np.interp(bins, np.arange(spectrum.BINS), extractor.spectra["usual_power"][channel])
                )
                usual = np.maximum(usual, track["scale"][TONE])
            else:
                # With no usual spectrum to go by, the wave must make up most of the movement.
                usual = np.full(_PADDED // 2 + 1, 0.4 * recent.std() + track["scale"][STEP])
            found = _sustained_peak(recent, usual)
            if found and (not has_spectra or _is_the_tone(extractor, channel, *found[:2])):
                frequency_hz = _unfold(found[0] / (_PADDED * shape.sample_s), extractor, channel)
                waves.append(
                    Oscillation(
                        round(frequency_hz, 3), found[1], channel, found[2], found[2] * length, window
                    )
                )
                break
    # A channel that is driven hard may show a harmonic, so the channels vote.
    waves.sort(key=lambda wave: wave.frequency_hz)
    middle_hz = waves[(len(waves) - 1) // 2].frequency_hz if waves else 0.0
    agreeing = [wave for wave in waves if abs(wave.frequency_hz - middle_hz) < 0.05]
    return max(agreeing, key=lambda wave: wave.sureness, default=None)
