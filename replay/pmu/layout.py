"""A source's channels arranged as the stations of a C37.118 stream."""

import re
import struct
from collections import defaultdict

import numpy as np
from msgspec.structs import replace

from replay.playback.settings import ReplaySettings
from stream_ad.errors import UserError
from stream_ad.records import Floats, Frame
from stream_ad.telemetry.c37118.config import (
    FLOAT_ANALOGS,
    FLOAT_FREQUENCY,
    FLOAT_PHASORS,
    NAME_BYTES,
    POLAR,
    Config,
    Phasor,
    Station,
    build_config,
)
from stream_ad.telemetry.c37118.data import DataFormat
from stream_ad.telemetry.channel import Channel
from stream_ad.telemetry.names import describe, phasor_name
from stream_ad.telemetry.role_settings import RoleSettings
from stream_ad.telemetry.survey import usual_step_s

_TIME_BASE = 1_000_000
_HEADROOM = 2
_SECOND_HALF = {"magnitude": "angle", "real": "imaginary"}
# After a record's channels come a column of NaN and its STAT word.
_NOTHING, _STAT = -2, -1


def _short(channel: Channel) -> str:
    """The name without its PMU's."""
    return re.sub(rf"^{re.escape(channel.pmu)}[ _:./|-]+", "", channel.name) or channel.name


def _shared_name(first: Channel, second: Channel) -> str:
    """`Voltage` for VoltageMag and VoltageAng."""
    name, other = _short(first), _short(second)
    shared = next(
        (name[:at] for at, pair in enumerate(zip(name, other, strict=False)) if pair[0] != pair[1]), ""
    )
    return (shared.strip(" _-:./|") or phasor_name(name).strip())[:NAME_BYTES]


def _data_rate(times: Floats) -> int:
    steps = np.diff(times)
    steady = steps[(steps >= 0) & (steps < 1.5 * (usual_step_s(times) or 1))]
    rate_hz = 1 / steady.mean() if steady.any() else 1.0
    return int(np.clip(round(rate_hz) if rate_hz >= 1 else -round(1 / rate_hz), -0x7FFF, 0x7FFF))


class PmuLayout:
    """Each PMU is a station. What is neither a frequency, a ROCOF nor half of a phasor is an analog."""

    def __init__(
        self, sample: Frame, settings: ReplaySettings, roles: RoleSettings | None = None, changes: int = 0
    ) -> None:
        self.layout, self._sample, self._settings = sample.layout, sample, settings
        self._channels = (roles or RoleSettings()).channels(
            sample.source, sample.layout.channels, sample.values
        )
        self._columns: list[int] = []
        self._radians = [
            at
            for at, it in enumerate(self._channels)
            if it.role == "angle" and it.unit.lower().startswith("rad")
        ]
        self._rectangular: list[tuple[int, int]] = []
        stations = [it.pmu for it in self._channels if it.role in ("frequency", "angle", "imaginary")]
        stations = stations or [sample.source]
        members: dict[str, list[int]] = defaultdict(list)
        known = set(stations)
        for at, channel in enumerate(self._channels):
            members[channel.pmu if channel.pmu in known else stations[0]].append(at)
        made = [
            self._station(name, number, columns, changes)
            for number, (name, columns) in enumerate(members.items(), 1)
        ]
        self.format = DataFormat(Config(settings.idcode, _TIME_BASE, tuple(made), _data_rate(sample.times)))
        try:
            build_config(self.format.config)
        except struct.error:
            raise UserError(
                f"{len(self._channels):,} channels do not fit in a C37.118 frame: use --ignore-column"
            ) from None

    def _phasor(self, station: str, first: int, second: int) -> Phasor:
        if self._channels[first].role == "real":
            self._rectangular.append((first, second))
        peak = np.nanmax(
            np.abs(
                self._sample.values[:, [first, second] if self._channels[first].role == "real" else first]
            ),
            initial=0,
        )
        scale = int(np.clip(np.ceil(_HEADROOM * peak / 0x7FFF * 1e5), 1, 0xFFFFFF))
        self._columns += [first, second]
        name = _shared_name(*(replace(self._channels[at], pmu=station) for at in (first, second)))
        return Phasor(name, self._channels[first].quantity == "current", scale)

    def _station(self, name: str, number: int, columns: list[int], changes: int) -> Station:
        free = {at: self._channels[at] for at in columns}
        if name == self._sample.source:  # a lone PMU keeps the name that its channels carry
            name = next((describe(it.name).pmu for it in free.values() if it.role == "frequency"), "") or name
            free = {at: replace(it, pmu=name) for at, it in free.items()}

        def take(role: str, beside: Channel | None = None) -> int:
            fitting = [
                at
                for at, it in free.items()
                if it.role == role and (not beside or it.phasor == beside.phasor)
            ]
            return fitting[0] if fitting and free.pop(fitting[0]) else _NOTHING

        own_stat = [at for at, it in free.items() if it.name == f"{name}_stat"]
        self._columns.append(own_stat[0] if own_stat and free.pop(own_stat[0]) else _STAT)
        phasors = []
        for at, channel in list(free.items()):
            if (
                channel.role in _SECOND_HALF
                and (other := take(_SECOND_HALF[channel.role], channel)) != _NOTHING
            ):
                del free[at]
                phasors.append(self._phasor(name, at, other))
        frequency = take("frequency")
        self._columns += [frequency, take("rocof"), *free]
        is_50_hz = frequency != _NOTHING and (np.abs(self._sample.values[:, frequency] - 50) < 5).mean() > 0.5
        form = FLOAT_ANALOGS | POLAR * (self._settings.phasors == "polar")
        form |= (FLOAT_PHASORS | FLOAT_FREQUENCY) * (self._settings.numbers == "float")
        analogs = tuple(_short(channel) for channel in free.values())
        return Station(
            name,
            number,
            form,
            tuple(phasors),
            analogs,
            0,
            50 if is_50_hz else 60,
            changes,
        )

    def data_frames(self, frame: Frame) -> list[bytes]:
        if not 0 <= frame.times.min() <= frame.times.max() < 2**32:
            raise UserError("C37.118 stamps lie between 1970 and 2106: add --now")
        stat = np.zeros(len(frame)) if frame.stat is None else frame.stat
        values = np.column_stack([frame.values, np.full(len(frame), np.nan), stat])
        values[:, self._radians] = np.degrees(values[:, self._radians])
        for real, imaginary in self._rectangular:
            phasors = values[:, real] + 1j * values[:, imaginary]
            values[:, real], values[:, imaginary] = np.abs(phasors), np.angle(phasors, deg=True)
        return self.format.encode(frame.times, values[:, self._columns])
