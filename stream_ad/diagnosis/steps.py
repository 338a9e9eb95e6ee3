"""What one PMU can tell of an event from its own samples."""

import math

import numpy as np

from stream_ad.diagnosis.ring_down import NOISE_S, RING_S, read_ringing
from stream_ad.diagnosis.samples import LineSamples, PmuSamples, known, mean
from stream_ad.findings import EventReading, LineStep
from stream_ad.records import Flags, Floats

READ_AFTER_S = (5.5, RING_S + 0.5)  # the frequency has told the type by the first
LEAD_IN_S = NOISE_S[1]
_COURSE_S = 13  # of frequency after the onset: governors have caught a loss by then
_SEARCH_S = 1.5  # on either side of the detector's onset
_BEFORE_S = 1.0
_FIRST_MOVE = 0.25  # of the largest move: a fault's clearing may move more than its start
_MOVES = 3  # samples, since PMUs may place the onset one apart
_SUDDEN, _AROUND = 2.5, 15  # times the most in so many samples on either side
_CLEAR_STEP = 10.0  # times the usual third difference
_STEP_SAMPLES = 7  # that the differences of a step, or of a fault and its clearing, spread over
_FAULT_S = 0.3  # protection has cleared nearly every transmission fault by then
_SLOW_FAULT_S, _SAG = 1.5, 0.1  # back-up protection takes longer; IEEE 1159 calls a tenth a sag
_CLEARED = 0.75  # of a sag, within two samples
_SWING_S = 0.25  # slower samples mix the jump of an angle with the machines' answer
_NO_CURRENT = 0.05  # of the current before; what is left on an open line is noise


def read_event(pmu: PmuSamples, onset: float) -> EventReading | None:
    """`onset` need be right only to within a second. None if no sample lies before it or after it."""
    stepped = _step_sample(pmu, onset)
    at = stepped or _onset_sample(pmu, onset)
    if at is None:
        return None
    before = slice(max(0, at - max(2, round(_BEFORE_S / pmu.step_s))), at)
    last = len(pmu.times) - 1
    after, cleared = min(at + 1, last), min(at + max(1, round(_FAULT_S / pmu.step_s)), last)
    with np.errstate(all="ignore"):
        voltage = pmu.voltage / mean(pmu.voltage[before])
    drift = mean(np.diff(pmu.angle[before]))
    # The sample before the onset may hold the step's first record.
    base, first = max(0, at - 2), np.arange(at, min(at + _MOVES, last + 1))
    turned = pmu.angle[first] - pmu.angle[base] - drift * (first - base)
    turned = turned if pmu.step_s <= _SWING_S else turned * np.nan
    moves = np.hypot(np.nan_to_num(voltage[first] - voltage[base]), np.nan_to_num(turned))
    return EventReading(
        pmu=pmu.pmu,
        position=pmu.position,
        onset=float(pmu.times[at]),
        angle_jump_deg=known(math.degrees(turned[after - at])),
        voltage_step=known(voltage[after] - voltage[base]),
        voltage_dip=known(_dip(voltage[base:], cleared - base, pmu.step_s)) if cleared > after else None,
        step_s=pmu.step_s,
        moves=moves.tolist(),
        sudden=stepped is not None,
        before_hz=known(mean(pmu.hz[before][:-1])),
        wander_hz=_wander(pmu.hz[: at - 1], round(1 / pmu.step_s)),
        course_hz=_course(pmu, float(pmu.times[at])),
        lines=[step for line in pmu.lines if (step := _line_step(line, before, after, cleared))],
        in_mw=pmu.in_mw,
        ringing=read_ringing(pmu, float(pmu.times[at])),
    )


def _step_sample(pmu: PmuSamples, onset: float) -> int | None:
    """Where the phasor or a flow makes a step, if one does. In third differences a swing fades beside it."""
    first = int(np.searchsorted(pmu.times, onset - _SEARCH_S - _AROUND * pmu.step_s))
    end = int(np.searchsorted(pmu.times, onset + _SEARCH_S + _AROUND * pmu.step_s))
    signals = np.array([pmu.angle, pmu.voltage, *(line.active for line in pmu.lines)])[:, first:end]
    near = abs(pmu.times[first + 3 : end] - onset) <= max(_SEARCH_S, 2 * pmu.step_s)
    if not near.any():
        return None
    steps = (_step_in(kinks, near) for kinks in np.nan_to_num(abs(np.diff(signals, 3))))
    return min((first + 3 + at for at in steps if at is not None), default=None)


def _step_in(kinks: Floats, near: Flags) -> int | None:
    peak = int(np.argmax(kinks * near))
    largest, clear = kinks[peak], _CLEAR_STEP * float(np.median(kinks))
    if largest <= clear:
        return None
    start = max(0, peak + 2 - _STEP_SAMPLES)
    at = start + int(np.argmax(kinks[start:] >= max(_FIRST_MOVE * largest, clear / 2)))
    around = np.append(kinks[max(0, at - _AROUND) : max(0, at - 1)], kinks[at + _STEP_SAMPLES : at + _AROUND])
    return at if largest > _SUDDEN * around.max(initial=0) else None


def _onset_sample(pmu: PmuSamples, onset: float) -> int | None:
    """The first sample in which the voltage phasor, or else the frequency or a flow, has clearly moved."""
    near = np.flatnonzero(abs(pmu.times - onset) <= max(_SEARCH_S, 2 * pmu.step_s))
    if len(near) < 3:
        return None
    with np.errstate(all="ignore"):
        turns = np.diff(pmu.angle[near])
        usual = mean(turns[: max(1, len(turns) // 6)])
        rises = np.diff(pmu.voltage[near]) / mean(pmu.voltage[near])
    phasor = np.hypot(np.nan_to_num(rises), np.nan_to_num(turns - usual) * (pmu.step_s <= _SWING_S))
    others = (pmu.hz, *(line.active for line in pmu.lines), *(line.current for line in pmu.lines))
    for moves in (phasor, *(np.nan_to_num(abs(np.diff(it[near]))) for it in others)):
        if moves.max() > 0:
            return int(near[1 + np.argmax(moves >= _FIRST_MOVE * moves.max())])
    return None


def _dip(voltage: Floats, cleared: int, step_s: float) -> float:
    """`voltage` is a share of the level before, and starts before the onset."""
    during, levels = voltage[: cleared + 1], voltage[[0, cleared]]
    # Behind a series capacitor, a fault raises the voltage.
    quick = max(levels.min() - during.min(), during.max() - levels.max())
    # A swing may take the voltage as low as a slow fault does, but only a breaker brings it back at once.
    later = voltage[: round(_SLOW_FAULT_S / step_s)]
    sag = 1 - voltage[: _MOVES + 1].min()
    is_cleared = sag > _SAG and (later[2:] - later[:-2]).max(initial=0) > _CLEARED * sag
    return float(sag if is_cleared else quick)


def _wander(hz: Floats, a_second: int) -> float:
    """The range of the frequency's means over the seconds before."""
    a_second = max(1, a_second)
    ends = range(len(hz), 0, -a_second)[: round(LEAD_IN_S)]
    means = [it for end in ends if not math.isnan(it := mean(hz[max(0, end - a_second) : end]))]
    return max(means, default=0.0) - min(means, default=0.0)


def _course(pmu: PmuSamples, onset: float) -> list[float]:
    """Whole seconds of the clock, so that PMUs can be compared. A slow source repeats its last sample."""
    course: list[float] = []
    for second in range(math.ceil(onset), math.ceil(onset) + _COURSE_S):
        first, end = np.searchsorted(pmu.times, (second, second + 1))
        hz = mean(pmu.hz[min(first, end - 1) : end])
        if second + 1 > pmu.times[-1] + pmu.step_s or math.isnan(hz):
            break
        course.append(round(hz, 5))
    return course


def _line_step(line: LineSamples, before: slice, after: int, cleared: int) -> LineStep | None:
    def step(values: Floats, at: int) -> float:
        return float(np.nan_to_num(values[at] - mean(values[before])))

    carried = line.current[before]
    # A current that was only noise has not been interrupted.
    opened = bool(mean(line.current[cleared:][:3]) < _NO_CURRENT * carried.min())
    if math.isnan(active := mean(line.active[before])):
        return LineStep(line.name, line.to, 0.0, 0.0, 0.0, True) if opened else None
    if opened:
        return LineStep(
            line.name, line.to, active, -active, -float(np.nan_to_num(mean(line.reactive[before]))), True
        )
    return LineStep(line.name, line.to, active, step(line.active, after), step(line.reactive, after), False)
