"""What sort of event some PMUs have seen. Each rule asks for positive evidence, or the type stays unknown."""

import math
from collections.abc import Sequence

import numpy as np

from stream_ad.findings import EventReading
from stream_ad.records import EventType

_JUDGED_S = 4  # of the frequency's course: a few swings average out, and governors have not yet undone it
_LEAST_JUDGED_S = 2

# Tuned on the ANDES grids `ieee39`, `wecc` and `kundur`:
_FAULT_DIP, _SLOW_FAULT_DIP = 0.015, 0.1
_FAULT_SHARE = 0.35  # of the phasor's whole move; a trip's voltage also swings a little
_LOSS_HZ = 0.010  # three times what the frequency wanders in those seconds
_LASTING = 0.4  # of the mean change, in every second after the first
_LOSS_HZ_A_DEG = 0.004  # a loss turns every angle, and the frequency follows in proportion
_LEAST_JUMP_DEG = 0.15
_OPPOSED = 0.12  # of the largest jump
_TRIP_JUMP_DEG = 0.4  # routine operations stay below this
_WITNESSED_VOLTAGE, _WITNESSED_FLOW = 0.003, 0.03  # of the phasor's move, and of the flow
_LARGEST_SWITCHING = 0.08  # of the voltage


def event_type(readings: Sequence[EventReading]) -> EventType | None:
    if any(map(_is_fault, readings)):
        return "fault"
    if all(map(_is_angle_alone, readings)):
        return None
    jumps = np.array([it.angle_jump_deg for it in readings if it.angle_jump_deg is not None])
    change_hz, largest = frequency_change(readings), abs(jumps).max(initial=0)
    # A loss turns all angles one way. An opened line turns its two sides apart.
    opposed = min(jumps.max(initial=0), -jumps.min(initial=0)) > max(_LEAST_JUMP_DEG, _OPPOSED * largest)
    usual = float(np.median(jumps)) if len(jumps) else 0.0
    following_hz = change_hz * math.copysign(1, usual if abs(usual) >= _LEAST_JUMP_DEG else change_hz)
    if not opposed and following_hz >= max(_LOSS_HZ, _LOSS_HZ_A_DEG * abs(usual)):
        jumped = abs(usual) >= _LEAST_JUMP_DEG and any(it.sudden for it in readings)
        if jumped or _is_abrupt(readings, change_hz):
            return "generation-loss" if change_hz < 0 else "load-loss"
        return None
    trip = largest >= _TRIP_JUMP_DEG and _is_trip(readings)
    if opposed and trip:
        return "line-trip"
    if math.isnan(change_hz) and any(it.before_hz for it in readings):
        return None  # it is too early to rule out a loss
    if any(line.opened for it in readings for line in it.lines):
        return "line-trip"
    if largest >= _TRIP_JUMP_DEG:
        return "line-trip" if following_hz < _LOSS_HZ / 2 and trip else None
    return "switching" if _is_reactive(readings) else None


def frequency_change(readings: Sequence[EventReading]) -> float:
    """The median of the PMUs' mean changes over the first seconds, or NaN."""
    changes = [
        sum(course) / len(course) - it.before_hz
        for it in readings
        if it.before_hz is not None and len(course := it.course_hz[:_JUDGED_S]) >= _LEAST_JUDGED_S
    ]
    return float(np.median(changes)) if changes else math.nan


def _wander_hz(readings: Sequence[EventReading]) -> float:
    return float(np.median([it.wander_hz for it in readings]))


def _is_abrupt(readings: Sequence[EventReading], change_hz: float) -> bool:
    """Without a jump to go by: a change well beyond wander, which lasted and spared the voltage."""
    seen = [it for it in readings if it.before_hz is not None and len(it.course_hz) >= _JUDGED_S]
    courses = [np.subtract(it.course_hz[1:_JUDGED_S], it.before_hz or 0) for it in seen]
    return bool(
        courses
        and abs(change_hz) >= max(1.5 * _LOSS_HZ, 2 * _wander_hz(readings))
        and (np.median(courses, axis=0) / change_hz).min() > _LASTING
        and np.median([abs(it.voltage_step or 0) for it in readings]) < _FAULT_DIP
    )


def _is_fault(reading: EventReading) -> bool:
    least = _FAULT_DIP if reading.sudden else _SLOW_FAULT_DIP
    return (reading.voltage_dip or 0) >= max(least, _FAULT_SHARE * reading.shock)


def _is_angle_alone(reading: EventReading) -> bool:
    """A jump that moves neither the voltage nor a flow is a clock's."""
    return (
        reading.sudden
        and reading.voltage_step is not None
        and abs(reading.voltage_step) < _WITNESSED_VOLTAGE * reading.shock
        and all(abs(line.active) < _WITNESSED_FLOW * abs(line.before) for line in reading.lines)
        and abs(reading.angle_jump_deg or 0) >= _TRIP_JUMP_DEG
    )


def _is_trip(readings: Sequence[EventReading]) -> bool:
    """Whether angles made a step. One PMU's angle may jump with its clock, so it takes two."""
    moved = [it for it in readings if abs(it.angle_jump_deg or 0) >= _LEAST_JUMP_DEG]
    return len(moved) > 1 and any(it.sudden for it in moved)


def _is_reactive(readings: Sequence[EventReading]) -> bool:
    step = max((abs(it.voltage_step or 0) for it in readings if it.sudden), default=0)
    lines = [line for it in readings for line in it.lines]
    active = max((abs(line.active) for line in lines), default=0)
    reactive = max((abs(line.reactive) for line in lines), default=0)
    # A gain error scales both powers, so the reactive step must also be more than that would make it.
    scaled = max((abs(line.before) for line in lines), default=0) * step
    return 0 < step < _LARGEST_SWITCHING and reactive > 2 * max(active, scaled)
