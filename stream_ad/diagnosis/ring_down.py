"""The mode in which a grid rings after an event, by the matrix pencil method (Hua and Sarkar, 1990).

Modes lie too close for one PMU to part them. So each PMU sends its swings, and the desk fits them together.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from stream_ad.diagnosis.samples import PmuSamples, filled
from stream_ad.findings import Ringing
from stream_ad.records import Floats

RING_S = 12.0  # several cycles of an inter-area mode, and seldom anything but noise later
LEAST_RING_S = 6.0
_STEP_S = 0.2  # enough for the machines' swings, which stay under 2.3 Hz
_SWINGS_HZ = (0.15, 2.3)
_SKIPPED_S = 0.4  # the fault itself
NOISE_S = (2.0, 8.0)  # the least and the most that is taken from before the onset
_LEVELS = 8  # to one standard deviation of the noise, so that whole numbers lose nothing
_LEAST_SWING = 3.0  # times the noise
_SIGNALS_A_PMU, _MOST_SIGNALS = 3, 48
_FASTEST_GROWTH = 2.0  # in a sample; the powers of a larger pole would overflow
_MOST_DAMPING = 0.25  # such a mode is gone in two cycles

# Tuned on the ANDES grids `ieee39`, `wecc` and `kundur`:
_STARTS = (0, 1, 2, 4)  # samples that are left out; the spread of these fits is the error
_WIDTH = 0.5  # of the samples
_ABOVE_NOISE = 0.7  # times the largest singular value that white noise would have
_MOST_ORDER = 24
_LEAST_SIZE = 2.0  # times that of the luckiest mode that can be fitted to white noise
_LEAST_ERROR, _MOST_ERROR = 0.003, 0.04

_Complex = NDArray[np.complex128]


class RingDown(NamedTuple):
    frequency_hz: float
    damping: float


def read_ringing(pmu: PmuSamples, onset: float) -> Ringing | None:
    """The changes of the angle, the flows and the voltage, as far as they stand out of their noise."""
    each = round(_STEP_S / pmu.step_s)
    first = int(np.searchsorted(pmu.times, onset + _SKIPPED_S - pmu.step_s / 2))
    calm = slice(
        int(np.searchsorted(pmu.times, onset - NOISE_S[1])), int(np.searchsorted(pmu.times, onset)) - 1
    )
    ringing = slice(first, first + round((RING_S - _SKIPPED_S) / pmu.step_s))
    if not each or pmu.times[-1] < onset + LEAST_RING_S or (calm.stop - calm.start) * pmu.step_s < NOISE_S[0]:
        return None
    turn = pmu.angle if np.isfinite(pmu.angle).any() else np.cumsum(filled(pmu.hz[None])[0])
    signals = np.array([turn, pmu.voltage, *(line.active for line in pmu.lines)])

    def changes(part: slice) -> Floats:
        values = filled(signals[:, part])
        steps = values[:, : values.shape[1] // each * each].reshape(len(values), -1, each)
        return np.asarray(np.diff(steps.mean(axis=2)))

    before, after = changes(calm), changes(ringing)
    usual, noise = before.mean(axis=1, keepdims=True), before.std(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        swings = np.nan_to_num((after - usual) / noise, posinf=0, neginf=0)
    sizes = np.ptp(swings, axis=1) / 2
    best = [row for row in np.argsort(-sizes)[:_SIGNALS_A_PMU] if sizes[row] >= _LEAST_SWING]
    whole = np.round(_LEVELS * swings[best]).clip(-(2**31), 2**31).astype(int)
    return Ringing(round(each * pmu.step_s, 5), whole.tolist()) if best else None


def fit_ring_down(ringings: Sequence[Ringing]) -> RingDown | None:
    """The mode that is largest and best told, if any. Give the PMUs that moved most first."""
    if not ringings:
        return None
    step_s = ringings[0].step_s
    rows = [row for it in ringings if math.isclose(it.step_s, step_s, rel_tol=0.01) for row in it.swings]
    length = int(np.median([len(row) for row in rows[:_MOST_SIGNALS]]))
    signals = np.array([row[:length] for row in rows[:_MOST_SIGNALS] if len(row) >= length]) / _LEVELS
    fits = [_swings(signals[:, start:], step_s) for start in _STARTS]
    best, best_merit = None, 0.0
    for root, size in zip(*fits[0], strict=True):
        again = np.array([roots[np.argmin(abs(roots - root))] if len(roots) else 0 for roots, _ in fits])
        error = again.std() / abs(root)
        clear = size > _LEAST_SIZE * (2 + math.sqrt(len(signals)))
        if clear and error < _MOST_ERROR and (merit := size / (error + _LEAST_ERROR)) > best_merit:
            root = again.mean()
            best, best_merit = RingDown(float(root.imag / (2 * np.pi)), float(-root.real / abs(root))), merit
    return best


def _swings(signals: Floats, step_s: float) -> tuple[_Complex, Floats]:
    """The roots that swing, and the size of each in all the signals."""
    width = int(signals.shape[1] * _WIDTH)
    hankel = sliding_window_view(signals, width, axis=1).reshape(-1, width)
    powers, vectors = np.linalg.eigh(hankel.T @ hankel)
    floor = _ABOVE_NOISE * (math.sqrt(len(hankel)) + math.sqrt(width))
    space = vectors[:, -max(1, min(_MOST_ORDER, width - 2, int(np.sum(powers > floor**2)))) :]
    poles = np.linalg.eigvals(np.linalg.lstsq(space[:-1], space[1:])[0]).astype(complex) + 1e-12
    poles = poles[abs(poles) < _FASTEST_GROWTH]
    waves = poles ** np.arange(signals.shape[1])[:, None]
    sizes = np.linalg.norm(np.linalg.lstsq(waves / np.linalg.norm(waves, axis=0), signals.T)[0], axis=1)
    roots = np.log(poles) / step_s
    hz = roots.imag / (2 * np.pi)
    swings = (hz > _SWINGS_HZ[0]) & (hz < _SWINGS_HZ[1]) & (abs(roots.real) < _MOST_DAMPING * abs(roots))
    return roots[swings], sizes[swings]
