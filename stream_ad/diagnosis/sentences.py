"""A diagnosis in words."""

from collections.abc import Sequence

import numpy as np

from stream_ad.diagnosis.origin import largest_step
from stream_ad.diagnosis.ring_down import RingDown
from stream_ad.diagnosis.source import largest_swing
from stream_ad.findings import Diagnosis, EventReading, LineStep, LineSwing, ModeReading, Place
from stream_ad.records import EventType

_MOST_NAMES = 3
_LEAST_NOMINAL_HZ = 10.0  # an angle's turn gives only the offset from the nominal frequency
_AGAINST_DEG = 120.0
_SWINGING = 0.2  # of the largest amplitude
_STEADY = 0.7  # nepers over the stretch that was measured: an amplitude that has not halved or doubled
_TITLES = {
    "generation-loss": "Loss of generation",
    "load-loss": "Loss of load",
    "line-trip": "Line trip",
    "fault": "Fault",
    "switching": "Switching",
}


def _figure(value: float) -> str:
    return f"{abs(value):,.0f}" if abs(value) >= 9.95 else f"{abs(value):.2g}"


def _listed(parts: Sequence[str], last: str = " and ") -> str:
    return last.join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


def _names(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMES
    return _listed([*names[:_MOST_NAMES], f"{more:,} more"] if more > 1 else names)


def _line(line: LineStep | LineSwing) -> str:
    return f"the line to {line.to}" if line.to else f"the flow on {line.name}" if line.name else "the flow"


def _frequency(readings: Sequence[EventReading], falling: bool | None = None) -> str:
    """In the medians of the PMUs' levels before and of their furthest seconds."""
    seen = [(it.before_hz, it.course_hz) for it in readings if it.before_hz and it.course_hz]
    if not seen:
        return ""
    before, low, high = np.median([(before, min(course), max(course)) for before, course in seen], axis=0)
    falling = before - low > high - before if falling is None else falling
    extreme = low if falling else high
    if abs(before) < _LEAST_NOMINAL_HZ:
        return f"frequency {'fell' if falling else 'rose'} by {_figure(1e3 * (extreme - before))} mHz"
    digits = 2 if abs(extreme - before) >= 0.05 else 3
    return f"frequency {'fell' if falling else 'rose'} from {before:.{digits}f} to {extreme:.{digits}f} Hz"


def _flow(reading: EventReading) -> str:
    line = largest_step(reading)
    if line and line.opened:
        had = f", which carried {_figure(line.before)} MW," if reading.in_mw and line.before else ""
        return f"{_line(line)}{had} opened"
    if not (line and reading.in_mw):
        return ""
    if abs(line.reactive) > 2 * abs(line.active):
        return f"{_line(line)} changed by {_figure(line.reactive)} Mvar"
    return f"{_line(line)} {'lost' if line.active * line.before < 0 else 'gained'} {_figure(line.active)} MW"


def event_sentence(type: EventType, readings: Sequence[EventReading], ring_down: RingDown | None) -> str:
    """`readings` has the nearest PMU first."""
    first = readings[0]
    if type in ("generation-loss", "load-loss"):
        facts = [_frequency(readings, type == "generation-loss"), _flow(first)]
    elif type == "fault":
        dip, where = max((it.voltage_dip or 0, it.pmu) for it in readings)
        opened = next((it for it in readings if any(line.opened for line in it.lines)), None)
        there = "" if where == first.pmu else f" at {where}"
        facts = [f"voltage{there} dipped by at least {_figure(100 * dip)}%", _flow(opened) if opened else ""]
    elif type == "switching":
        step = first.voltage_step or 0
        facts = [f"voltage {'fell' if step < 0 else 'rose'} by {_figure(100 * step)}%", _flow(first)]
    else:
        jump = first.angle_jump_deg
        facts = [_flow(first), f"the angle jumped by {_figure(jump)} deg" if jump else ""]
    told = _listed([fact for fact in facts if fact], ", and ")
    rang = ""
    if ring_down:
        rang = (
            f" It rang down at {ring_down.frequency_hz:.2f} Hz with {100 * ring_down.damping:.1f}% damping."
        )
    return f"{_TITLES[type]} near {first.pmu}{': ' * bool(told)}{told}.{rang}"


def islanding_sentence(groups: Sequence[Sequence[EventReading]]) -> str:
    """`groups` has the largest first."""
    main, *others = groups
    parted = "; ".join(
        f"{_names([it.pmu for it in group])}, where {_frequency(group)}" for group in others[:_MOST_NAMES]
    )
    return f"Islanding: {parted}, parted from {_names([it.pmu for it in main])}, where {_frequency(main)}."


def oscillation_sentence(
    frequency_hz: float, damping: float | None, readings: Sequence[ModeReading], diagnosis: Diagnosis
) -> str:
    decay = (damping or 0) * 2 * np.pi * frequency_hz * readings[0].span_s
    growing, fading = decay < -_STEADY, decay > _STEADY
    title = "A growing" if growing else "A poorly damped" if fading else "A sustained"
    notes = [f"{100 * damping:.1f}% damping"] if damping is not None and (growing or fading) else []
    if diagnosis.harmonics_hz:
        notes.append(f"harmonics at {_names([f'{hz:.3g}' for hz in diagnosis.harmonics_hz])} Hz")
    noted = f" ({', '.join(notes)})" * bool(notes)
    sentences = (
        f"{title} oscillation at {frequency_hz:.3g} Hz{noted}{_amplitudes(readings)}.",
        _source(diagnosis, len(readings)),
        _shape(diagnosis.places),
    )
    return " ".join(filter(None, sentences))


def _amplitudes(readings: Sequence[ModeReading]) -> str:
    parts = []
    swings = [(line, it.pmu) for it in readings if it.in_mw and (line := largest_swing(it))]
    if swings:
        line, pmu = max(swings, key=lambda it: it[0].active ** 2 + it[0].reactive ** 2)
        powers = [
            f"{_figure(size)} {unit}" for size, unit in ((line.active, "MW"), (line.reactive, "Mvar")) if size
        ]
        parts.append(f"{_listed(powers)} at {pmu}")
    mhz, pmu = max((it.amplitude_mhz or 0, it.pmu) for it in readings)
    if mhz:
        parts.append(f"{_figure(mhz)} mHz at {pmu}")
    share, pmu = max((it.voltage or 0, it.pmu) for it in readings)
    if share and not swings:
        parts.append(f"{_figure(100 * share)}% of the voltage at {pmu}")
    return f", with an amplitude of {_listed(parts, ', and ')}" if parts else ""


def _source(diagnosis: Diagnosis, pmus: int) -> str:
    first = diagnosis.places[0]
    if diagnosis.ranked_by == "amplitude":
        if pmus == 1:
            return ""
        return (
            f"{first.name} swings most; places are ranked by amplitude, for want of currents with a far end."
        )
    if first.through:
        return (
            f"By energy flow, the source lies beyond the monitored buses, at or behind {first.name}: "
            f"it enters on the line{'s' * (len(first.through) > 1)} from there to {_names(first.through)}."
        )
    return f"By energy flow, the source is at or behind {first.name}."


def _shape(places: Sequence[Place]) -> str:
    swinging = sorted(
        (it for it in places if it.phase_deg is not None), key=lambda it: -(it.amplitude_mhz or 0)
    )
    swinging = [
        it for it in swinging if (it.amplitude_mhz or 0) >= _SWINGING * (swinging[0].amplitude_mhz or 0)
    ]
    along = [it.name for it in swinging if abs(it.phase_deg or 0) <= 180 - _AGAINST_DEG]
    against = [it.name for it in swinging if abs(it.phase_deg or 0) >= _AGAINST_DEG]
    return (
        f"{_names(along)} swing{'s' * (len(along) == 1)} against {_names(against)}."
        if along and against
        else ""
    )
