"""From a source's channels to the tables that say how each is read, screened, and what it counts against."""

import math
from collections.abc import Sequence

import numpy as np

from stream_ad.compiled import Table
from stream_ad.features.limits import FREQUENCY_BAND_HZ, ROCOF_HZ_PER_S, VOLTAGE_BAND
from stream_ad.features.outage import OUTAGE_S
from stream_ad.features.power import is_angle, main_voltages, phasors, reference_order
from stream_ad.features.quality import ARGUMENT, CHANNEL_READING, FREQUENCY, MODULUS
from stream_ad.features.screening import CHANNEL_SCREEN
from stream_ad.features.signals import CHANNEL_SIGNAL, LEAD_ANGLE, LONE_ANGLE, OWN_ANGLE
from stream_ad.records import Floats
from stream_ad.telemetry.channel import Channel

_LEAST_STUCK_RECORDS = 20  # a slow source's rounded values repeat by chance for a while
_SLOWEST_SPIKES_S = 5.0  # between records; in a slower source one record may be a whole event
_MAINS_HZ = (35.0, 75.0)  # every generator has tripped long before either
_MOST_VOLTS, _MOST_NOMINALS = 2e6, 3.0  # no line is built for more, and no insulation bears more
_OFFSET = 0.01  # of its level, by which a transducer on a dead bus may read below zero
_FLOW_FILL_RATIO = 100.0  # a fault's current is some tens of times the load's
_DEAD_VOLTAGE = 0.05  # EN 50160 calls this an interruption
_DEAD_CURRENT = 0.01  # IEC 61869-2 sets no accuracy below this
# Lone jumps from these sizes on could pass for events.
_SPIKE_HZ, _SPIKE_VOLTAGE, _SPIKE_FLOW = 0.01, 0.01, 0.5


def is_measured(channel: Channel) -> bool:
    return channel.role not in ("status", "identifier")


def pmu_numbers(channels: Sequence[Channel]) -> dict[str, int]:
    return {pmu: number for number, pmu in enumerate(dict.fromkeys(it.pmu for it in channels))}


def wire_readings(channels: Sequence[Channel], step_s: float) -> Table:
    """One row for each measured channel."""
    columns = [column for column, channel in enumerate(channels) if is_measured(channel)]
    measured = [channels[column] for column in columns]
    pmus = pmu_numbers(measured)
    stats = {
        channel.pmu: column
        for column, channel in enumerate(channels)
        if channel.role == "status" and channel.name.lower().endswith(("stat", "status"))
    }
    parts: dict[tuple[str, str, str], int] = {
        (it.role, it.pmu, it.phasor): column for column, it in enumerate(channels)
    }
    readings = np.zeros(len(measured), CHANNEL_READING)
    readings["column"], readings["reading"] = columns, np.nan
    for reading, channel in zip(readings, measured, strict=True):
        other_role = {"real": "imaginary", "imaginary": "real"}.get(channel.role, "")
        reading["other_part"] = other_part = parts.get((other_role, channel.pmu, channel.phasor), -1)
        if other_part >= 0:
            reading["form"] = ARGUMENT if is_angle(channel) else MODULUS
        elif channel.role == "frequency":
            reading["form"] = FREQUENCY
        reading["stat_column"], reading["pmu"] = stats.get(channel.pmu, -1), pmus[channel.pmu]
        radians = channel.role == "angle" and channel.unit.lower().startswith("rad")
        reading["gain"] = 180 / math.pi if radians else 1.0
        reading["guessed_radians"] = radians and "rad" not in channel.name.lower()
        if channel.role == "frequency" or channel.quantity == "voltage":
            reading["stuck_records"] = max(_LEAST_STUCK_RECORDS, round(OUTAGE_S / step_s))
    return readings


def wire_signals(measured: Sequence[Channel]) -> Table:
    angles = sorted(
        (index for index, channel in enumerate(measured) if is_angle(channel)),
        key=lambda index: reference_order(measured[index]),
    )
    leads = {measured[index].pmu: index for index in reversed(angles)}
    signals = np.zeros(len(measured), CHANNEL_SIGNAL)
    signals["previous"] = np.nan
    for index in angles:
        signals["lead"][index] = lead = leads[measured[index].pmu]
        signals["form"][index] = OWN_ANGLE if lead != index else LEAD_ANGLE if len(leads) > 1 else LONE_ANGLE
    return signals


def _screen_settings(channel: Channel, level: float) -> dict[str, float]:
    """`level` is the channel's first. It tells a frequency in hertz from a deviation."""
    if is_angle(channel):
        return {"is_angle": True, "is_witness": True}
    if channel.role == "frequency":
        mains = math.isnan(level) or _MAINS_HZ[0] < level < _MAINS_HZ[1]
        possible = {"lowest": _MAINS_HZ[0], "highest": _MAINS_HZ[1], "reported_spike": FREQUENCY_BAND_HZ}
        return {"is_witness": True, "spike": _SPIKE_HZ} | (possible if mains else {})
    if channel.role == "rocof":
        return {"spike": ROCOF_HZ_PER_S}
    shared = {"is_witness": True, "relative": True}
    if channel.quantity == "voltage":
        most = (
            _MOST_NOMINALS * channel.nominal if channel.nominal else max(_MOST_VOLTS, _MOST_NOMINALS * level)
        )
        sizes = {"spike": _SPIKE_VOLTAGE, "reported_spike": VOLTAGE_BAND, "dead_share": _DEAD_VOLTAGE}
        return (
            shared
            | sizes
            | {
                "lowest": -_OFFSET * level if level > 0 else -most,
                "highest": most,
                "fill_ratio": _MOST_NOMINALS,
            }
        )
    if channel.quantity == "current" or channel.role == "power":
        dead_share = _DEAD_CURRENT if channel.quantity else 0.0
        return shared | {"spike": _SPIKE_FLOW, "fill_ratio": _FLOW_FILL_RATIO, "dead_share": dead_share}
    return {}


def wire_screens(measured: Sequence[Channel], levels: Floats, step_s: float) -> Table:
    screens = np.zeros(len(measured), CHANNEL_SCREEN)
    for field in ("highest", "fill_ratio", "spike", "reported_spike"):
        screens[field] = np.inf
    screens["last"] = screens["turn"] = screens["withheld"] = np.nan
    screens["lowest"], screens["scale"], screens["phasor"] = -np.inf, 1.0, -1
    for screen, channel, level in zip(screens, measured, levels.tolist(), strict=True):
        for field, value in _screen_settings(channel, level).items():
            screen[field] = value
    if step_s > _SLOWEST_SPIKES_S:
        screens["spike"] = np.inf
    for phasor in (*phasors(measured, "voltage").values(), *phasors(measured, "current").values()):
        if phasor.angle >= 0:
            screens["phasor"][phasor.angle] = phasor.magnitude
    voltages = main_voltages(measured)
    for screen, channel in zip(screens, measured, strict=True):
        if channel.role in ("frequency", "rocof") and channel.pmu in voltages:
            screen["phasor"] = voltages[channel.pmu].magnitude
    return screens
