"""Where an oscillation comes from, and which PMUs swing against which."""

import cmath
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from stream_ad.findings import LineSwing, ModeReading, Place

_COMPARABLE_S = 60.0  # over a longer time, a small error in the frequency spoils a phase
_CLEAR = 3.0  # an amplitude this far above its noise has a phase that is right to 20 degrees
_LEAST_COVER = 0.2  # of the largest swing; energy on lesser lines says little of the source

# The first is the weight of `drive`, the second of the sine of a bus's phase lead, and the third what the
# evidence for a bus without a PMU is worth. Tuned on forced oscillations in `ieee39` and `wecc`.
_DRIVE, _LEAD, _FAR_END = 1.5, 0.8, 0.6


@dataclass
class _Bus:
    energy: float = 0.0  # what leaves it on the measured lines
    drive: float = 0.0
    swing: complex = 0j  # its phase, or that of the PMUs whose lines lead to it
    through: dict[str, float] = field(default_factory=dict)


def largest_swing(reading: ModeReading) -> LineSwing | None:
    return max(reading.lines, key=_size, default=None)


def _size(line: LineSwing | None) -> float:
    return math.hypot(line.active, line.reactive) if line else 0.0


def strength(readings: Sequence[ModeReading]) -> tuple[float, float]:
    """A sort key for modes: the largest swing of power, and then of frequency."""
    return max(_size(largest_swing(it)) for it in readings), max(it.amplitude_mhz or 0 for it in readings)


def mode_shape(readings: Sequence[ModeReading]) -> dict[str, float]:
    """Each PMU's phase in degrees, against the one whose frequency swings most."""
    clear = [it for it in readings if it.phase_deg is not None and it.clarity >= _CLEAR]
    if not clear:
        return {}
    time = sorted(it.time for it in clear)[len(clear) // 2]
    clear = [it for it in clear if abs(it.time - time) <= _COMPARABLE_S]
    weights = [it.clarity**2 * it.span_s**2 for it in clear]
    hz = sum(it.frequency_hz * weight for it, weight in zip(clear, weights, strict=True)) / sum(weights)
    phases = {it.pmu: (it.phase_deg or 0) + 360 * hz * (time - it.time) for it in clear}
    zero = phases[max(clear, key=lambda it: it.amplitude_mhz or 0).pmu]
    return {pmu: (phase - zero + 180) % 360 - 180 for pmu, phase in phases.items()}


def rank_by_energy(readings: Sequence[ModeReading], phases: dict[str, float]) -> list[Place]:
    """The buses that give out energy, the likeliest source first. Empty without currents and `to`.

    Net energy alone is misled in two ways. A bus passes on what reaches it on lines that nobody measures; but
    energy flows from leading phases to lagging ones, so it lags the true source. And a voltage regulator can
    force a mode with little energy; but it pushes reactive power out in step with its voltage.
    """
    buses = _buses(readings, phases)
    usual = sum(
        max(it.energy, 0) ** 2 * cmath.exp(1j * cmath.phase(it.swing)) for it in buses.values() if it.swing
    )
    pmus, scores = {it.pmu for it in readings}, {}
    for name, bus in buses.items():
        lead = math.sin(cmath.phase(bus.swing / usual)) if bus.swing and usual else 0.0
        score = max(bus.energy, 0) * math.exp(_LEAD * lead) + _DRIVE * max(bus.drive, 0)
        scores[name] = score if name in pmus else _FAR_END * score
    most = max(scores.values(), default=0)
    return [
        Place(name, round(score / most, 3), through=[] if name in pmus else _feeding(buses[name]))
        for name, score in sorted(scores.items(), key=lambda it: (-it[1], it[0]))
        if score > 0
    ]


def _feeding(bus: _Bus) -> list[str]:
    ranked = sorted(bus.through, key=lambda pmu: -bus.through[pmu])
    return [pmu for pmu in ranked if bus.through[pmu] > 0] or ranked[:1]


def _buses(readings: Sequence[ModeReading], phases: dict[str, float]) -> dict[str, _Bus]:
    readings = _in_one_unit(readings)
    lines = [(it.pmu, line) for it in readings for line in it.lines]
    usable = [(pmu, line) for pmu, line in lines if line.to not in ("", pmu) and line.energy is not None]
    if not usable or max(_size(it) for _, it in usable) < _LEAST_COVER * max(_size(it) for _, it in lines):
        return {}
    measured, buses = {(pmu, line.to) for pmu, line in usable}, defaultdict[str, _Bus](_Bus)
    for pmu, line in usable:
        share = 0.5 if (line.to, pmu) in measured else 1.0  # both its ends are measured
        near, far, energy = buses[pmu], buses[line.to], share * (line.energy or 0)
        near.energy, far.energy = near.energy + energy, far.energy - energy
        near.drive, far.drive = near.drive + share * line.drive, far.drive - share * line.drive
        far.through[pmu] = far.through.get(pmu, 0) - energy
        far.swing += cmath.rect(abs(energy), math.radians(phases[pmu])) if pmu in phases else 0
    for name in buses.keys() & phases.keys():
        buses[name].swing = cmath.rect(1, math.radians(phases[name]))
    return buses


def _in_one_unit(readings: Sequence[ModeReading]) -> Sequence[ModeReading]:
    return [it for it in readings if it.in_mw and it.lines] or readings


def rank_by_amplitude(readings: Sequence[ModeReading]) -> list[Place]:
    """By the swing of power where that is measured, else of frequency, else of voltage."""
    for sizes in (
        {it.pmu: _size(largest_swing(it)) for it in _in_one_unit(readings)},
        {it.pmu: it.amplitude_mhz or 0 for it in readings if it.clarity >= _CLEAR},
        {it.pmu: it.voltage or 0 for it in readings},
    ):
        if most := max(sizes.values(), default=0):
            ranked = sorted(sizes.items(), key=lambda it: (-it[1], it[0]))
            return [Place(name, round(size / most, 3)) for name, size in ranked]
    return []
