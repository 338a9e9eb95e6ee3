"""What one PMU can tell of an oscillation from its own samples.

The energy is the dissipating energy flow of Chen, Min and Hu (IEEE Trans. Power Systems, 2013): the mean of
P d(angle)/dt + Q d(ln V)/dt at the mode's frequency. It flows from the source to whatever damps the mode.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stream_ad.diagnosis.samples import PmuSamples, filled, known
from stream_ad.findings import LineSwing, ModeReading
from stream_ad.records import Floats

LEAST_CYCLES = 3.0
_NOISE_BINS = np.array([-6, -5, -4, -3, 3, 4, 5, 6])  # beside the two that a Hann taper spreads a tone over
_MOST_CYCLES = 0.9  # in a sample, whose mean leaves next to nothing of a faster wave
_PADDING = 32
_Complex = NDArray[np.complex128]


def read_modes(pmus: Sequence[PmuSamples], frequency_hz: float) -> list[ModeReading]:
    """The PMUs share their times, and `frequency_hz` need be right only to within a cycle in all of them."""
    if not pmus or len(pmus[0].times) * pmus[0].step_s * frequency_hz < LEAST_CYCLES:
        return []
    if pmus[0].step_s * frequency_hz > _MOST_CYCLES:
        return []
    times, step_s = pmus[0].times[1:], pmus[0].step_s
    changes = [_changes(pmu) for pmu in pmus]
    frequency_hz = _peak_hz(np.vstack(changes), step_s, frequency_hz)
    readings = (_reading(pmu, own, times, frequency_hz) for pmu, own in zip(pmus, changes, strict=True))
    return [reading for reading in readings if reading.clarity > 0]


def _changes(pmu: PmuSamples) -> Floats:
    """From sample to sample, which takes out the drift: (3 + 2 * lines, samples - 1). An unknown row is 0."""
    with np.errstate(all="ignore"):
        rows = [pmu.angle, pmu.hz, np.log(pmu.voltage)]
    changes = np.diff(
        filled(np.array(rows + [it for line in pmu.lines for it in (line.active, line.reactive)]))
    )
    return np.asarray(changes - changes.mean(axis=1, keepdims=True))


def _taper(length: int) -> Floats:
    taper = np.hanning(length)
    return taper * 2 / float(taper.sum())


def _amplitudes(changes: Floats, step_s: float, hz: Floats) -> _Complex:
    """(rows, frequencies), with the phases of the middle sample."""
    seconds = (np.arange(changes.shape[1]) - (changes.shape[1] - 1) / 2) * step_s
    waves = _taper(len(seconds))[:, None] * np.exp(-2j * np.pi * np.outer(seconds, hz))
    return np.asarray(changes @ waves, complex)


def _peak_hz(changes: Floats, step_s: float, near_hz: float) -> float:
    """Each row has a say by the share of its motion that the tone makes up."""
    bin_hz = 1 / (changes.shape[1] * step_s)
    hz = near_hz + np.linspace(-bin_hz, bin_hz, 2 * _PADDING + 1)
    shares = abs(_amplitudes(changes, step_s, hz)) ** 2 / np.maximum(changes.var(axis=1), 1e-300)[:, None]
    return float(hz[np.argmax(shares.sum(axis=0))])


def _reading(pmu: PmuSamples, changes: Floats, times: Floats, hz: float) -> ModeReading:
    span_s, turn = len(times) * pmu.step_s, 2 * math.pi * hz
    beside = abs(hz + _NOISE_BINS / span_s)
    seen = _amplitudes(changes, pmu.step_s, np.append(hz, beside))
    clarity = abs(seen[:, 0]) / np.maximum(np.median(abs(seen[:, 1:]), axis=1), 1e-300)
    # A sample is a mean over its step, and a change is a difference of two.
    gain = (1 - np.exp(-1j * turn * pmu.step_s)) * (np.sinc(hz * pmu.step_s) if pmu.averaged else 1)
    angle, frequency, voltage, *flows = np.where(changes.any(axis=1), seen[:, 0] / gain, np.nan)
    # The angle comes without the delay that a PMU's own frequency has.
    swing = frequency if np.isnan(angle) else 1j * hz * angle
    lines = [
        LineSwing(
            line.name,
            line.to,
            float(np.nan_to_num(abs(active))),
            float(np.nan_to_num(abs(reactive))),
            known(turn / 2 * (active * np.conj(angle) + np.nan_to_num(reactive * np.conj(voltage))).imag),
            float(np.nan_to_num(turn / 2 * (reactive * np.conj(voltage)).real)),
        )
        for line, active, reactive in zip(pmu.lines, flows[::2], flows[1::2], strict=True)
        if np.isfinite(active) or np.isfinite(reactive)
    ]
    return ModeReading(
        pmu=pmu.pmu,
        position=pmu.position,
        frequency_hz=hz,
        time=float(times[0] + times[-1]) / 2,
        span_s=span_s,
        damping=_damping(changes[np.argmax(clarity)], pmu.step_s, hz),
        amplitude_mhz=known(1e3 * abs(swing)),
        phase_deg=known(np.angle(swing, deg=True)),
        voltage=known(abs(voltage)),
        clarity=float(clarity.max()),
        lines=lines,
        in_mw=pmu.in_mw,
    )


def _damping(changes: Floats, step_s: float, hz: float) -> float | None:
    """From the amplitudes of the first two thirds and the last two. One that grows has a negative damping."""
    shift = len(changes) // 3
    early, late = abs(_amplitudes(np.array([changes[:-shift], changes[shift:]]), step_s, np.array([hz])))[
        :, 0
    ]
    if not (early and late):
        return None
    decay = math.log(early / late) / (shift * step_s)
    return decay / math.hypot(decay, 2 * math.pi * hz)
