"""Where an event began. Its first shock fades with the electrical distance."""

import math
from collections.abc import Sequence

import numpy as np

from stream_ad.findings import EventReading, LineStep, Place

# A stiff bus near the origin moves little, but its flows move much. Tuned on `ieee39` and `wecc`.
_FLOW_EXPONENT = 0.3
_SHOCK_S = 0.1
_LEAST_FLOW = 0.01  # of the largest step


def largest_step(reading: EventReading) -> LineStep | None:
    return max(reading.lines, key=lambda it: (it.opened, math.hypot(it.active, it.reactive)), default=None)


def _shock(reading: EventReading, until: float) -> float:
    """The machines soon turn all angles together, so PMUs must be compared at one moment."""
    samples = (until - reading.onset) / reading.step_s
    moves = np.maximum.accumulate([0.0, *reading.moves])
    return float(np.interp(samples, [-2, *range(len(reading.moves))], moves))


def rank_origins(readings: Sequence[EventReading], fault: bool) -> list[tuple[float, EventReading]]:
    """With their scores, the likeliest first. An opened line is proof, so its PMUs lead."""
    lines = [largest_step(it) for it in readings]
    steps = [math.hypot(it.active, it.reactive) if it else 0.0 for it in lines]
    units = {it.in_mw for it, step in zip(readings, steps, strict=True) if step}
    known = sorted(filter(None, steps)) if len(units) == 1 else []
    scores, until = [], max(readings, key=lambda it: (it.sudden, it.shock)).onset + _SHOCK_S
    for reading, step in zip(readings, steps, strict=True):
        flow = max((step or known[len(known) // 2]) / known[-1], _LEAST_FLOW) if known else 1.0
        scores.append(
            max(reading.voltage_dip or 0, 0) if fault else _shock(reading, until) * flow**_FLOW_EXPONENT
        )
    if not any(scores):
        # Only frequencies are measured. They move first and most near the origin.
        scores = [
            abs(it.course_hz[0] - it.before_hz) if it.course_hz and it.before_hz else 0 for it in readings
        ]
    most = max(scores) or 1.0
    scores = [score / most + bool(line and line.opened) for score, line in zip(scores, lines, strict=True)]
    most = max(scores) or 1.0
    return sorted(
        ((score / most, it) for score, it in zip(scores, readings, strict=True)),
        key=lambda it: (-it[0], it[1].onset, it[1].pmu),
    )


def origin_places(ranked: Sequence[tuple[float, EventReading]]) -> list[Place]:
    """The PMUs, and after the first the far end of its opened line, if that has no PMU."""
    places = []
    for score, reading in ranked:
        line = largest_step(reading) if reading.in_mw else None
        mw, mvar = (round(line.active, 1), round(line.reactive, 1)) if line else (None, None)
        places.append(Place(reading.pmu, round(score, 3), position=reading.position, mw=mw, mvar=mvar))
    line = largest_step(ranked[0][1])
    if line and line.opened and line.to and all(it.name != line.to for it in places):
        places.insert(1, Place(line.to, 1.0, through=[places[0].name]))
    return places
