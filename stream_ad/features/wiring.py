"""From a source's channels to the tables that say how each is read, and what it counts against."""

import math
from collections.abc import Sequence

import numpy as np

from stream_ad.compiled import Table
from stream_ad.features.outage import OUTAGE_S
from stream_ad.features.quality import ARGUMENT, CHANNEL_READING, FREQUENCY, MODULUS
from stream_ad.features.signals import CHANNEL_SIGNAL, LEAD_ANGLE, LONE_ANGLE, OWN_ANGLE
from stream_ad.telemetry.roles import Channel, phasor_name

_LEAST_STUCK_RECORDS = 20  # a slow source's rounded values repeat by chance for a while


def is_angle(channel: Channel) -> bool:
    return channel.role in ("angle", "imaginary")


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
    parts: dict[tuple[str, str], int] = {
        (it.role, phasor_name(it.name)): column for column, it in enumerate(channels)
    }
    readings = np.zeros(len(measured), CHANNEL_READING)
    readings["column"], readings["reading"] = columns, np.nan
    for reading, channel in zip(readings, measured, strict=True):
        other_role = {"real": "imaginary", "imaginary": "real"}.get(channel.role, "")
        reading["other_part"] = other_part = parts.get((other_role, phasor_name(channel.name)), -1)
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
        key=lambda index: ("voltage", "", "current").index(measured[index].quantity),
    )
    leads = {measured[index].pmu: index for index in reversed(angles)}
    signals = np.zeros(len(measured), CHANNEL_SIGNAL)
    signals["previous"] = np.nan
    for index in angles:
        signals["lead"][index] = lead = leads[measured[index].pmu]
        signals["form"][index] = OWN_ANGLE if lead != index else LEAD_ANGLE if len(leads) > 1 else LONE_ANGLE
    return signals
