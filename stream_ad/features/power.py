"""Which channels form a phasor, a line and a set of three phases, and the power on a line."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from stream_ad.compiled import compiled
from stream_ad.telemetry.channel import Channel

_LEAD_PHASES = ("positive", "a", "", "b", "c", "negative", "zero")  # the better a reference, the earlier
_TO_KV = {"v": 1e-3, "vrms": 1e-3, "volt": 1e-3, "volts": 1e-3, "kv": 1.0}
_TO_KA = {"": 1e-3, "a": 1e-3, "arms": 1e-3, "amp": 1e-3, "amps": 1e-3, "ka": 1.0}
_TO_MW = {"w": 1e-6, "kw": 1e-3, "mw": 1.0, "var": 1e-6, "kvar": 1e-3, "mvar": 1.0, "kva": 1e-3, "mva": 1.0}
_LEAST_VOLTS = 2000.0  # no grid has this many kilovolts, so a larger number with no unit is in volts


class Phasor(NamedTuple):
    """The places of its channels, or -1."""

    magnitude: int
    angle: int


class Line(NamedTuple):
    current: Phasor
    voltage: Phasor


def is_angle(channel: Channel) -> bool:
    return channel.role in ("angle", "imaginary")


def is_unbalance_part(channel: Channel) -> bool:
    """Such a quantity is near zero on a healthy grid."""
    return channel.phase in ("negative", "zero")


def reference_order(channel: Channel) -> tuple[int, int, str]:
    """A sort key that puts a PMU's best reference first, whatever the order of its columns."""
    return ("voltage", "", "current").index(channel.quantity), _LEAD_PHASES.index(channel.phase), channel.name


def phasors(channels: Sequence[Channel], quantity: str) -> dict[int, Phasor]:
    """By the place of the magnitude, the best reference first."""
    angles = {(it.pmu, it.phasor): place for place, it in enumerate(channels) if is_angle(it)}
    magnitudes = [place for place, it in enumerate(channels) if it.quantity == quantity and not is_angle(it)]
    return {
        place: Phasor(place, angles.get((channels[place].pmu, channels[place].phasor), -1))
        for place in sorted(magnitudes, key=lambda place: reference_order(channels[place]))
    }


def main_voltages(channels: Sequence[Channel]) -> dict[str, Phasor]:
    """By PMU."""
    voltages = reversed(phasors(channels, "voltage").values())
    return {
        channels[it.magnitude].pmu: it for it in voltages if not is_unbalance_part(channels[it.magnitude])
    }


def lines(channels: Sequence[Channel]) -> list[Line]:
    """Each current with its PMU's voltage of the same phase. Balanced, any of them gives the line's power."""
    voltages = {
        (channels[it.magnitude].pmu, channels[it.magnitude].phase): it
        for it in reversed(phasors(channels, "voltage").values())
    }
    main, found = main_voltages(channels), []
    for current in phasors(channels, "current").values():
        channel = channels[current.magnitude]
        voltage = voltages.get((channel.pmu, channel.phase))
        if voltage is None and channel.phase in ("", "a", "positive"):
            voltage = main.get(channel.pmu)
        if voltage and not is_unbalance_part(channel):
            found.append(Line(current, voltage))
    return found


def phase_sets(channels: Sequence[Channel]) -> list[dict[str, Phasor]]:
    """The voltages of each bus, by phase."""
    sets: dict[tuple[str, str], dict[str, Phasor]] = {}
    for phasor in phasors(channels, "voltage").values():
        channel = channels[phasor.magnitude]
        if channel.phase:
            sets.setdefault((channel.pmu, channel.phase_set), {})[channel.phase] = phasor
    return list(sets.values())


def power_to_mw(channel: Channel) -> float:
    """NaN where the unit is not known."""
    return _TO_MW.get(channel.unit.lower(), math.nan)


def line_units(voltage: Channel, current: Channel) -> tuple[float, float]:
    """The factors to kilovolts, with 0 for a voltage that states no unit, and to kiloamperes."""
    to_kv = _TO_KV.get(voltage.unit.lower(), math.nan) if voltage.unit else 0.0
    return to_kv, _TO_KA.get(current.unit.lower(), math.nan)


@compiled
def line_to_mw(to_kv: float, to_ka: float, voltage: float) -> float:
    """From voltage times current to three-phase megawatts. A PMU measures its voltage to neutral."""
    if to_kv == 0:
        to_kv = 1e-3 if voltage > _LEAST_VOLTS else math.nan
    return 3 * to_kv * to_ka
