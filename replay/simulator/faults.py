"""Faults and attacks, laid over any source by its channels' roles, so over real recordings too."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
from scipy.signal import welch

from stream_ad.records import Floats, Frame, Kind
from stream_ad.telemetry.roles import Channel, channel_roles

FaultKind = Literal[
    "trip", "oscillation", "frozen", "bias", "ramp", "replay", "clock-drift", "dropout", "switching"
]
FAULT_KINDS: tuple[FaultKind, ...] = get_args(FaultKind)

# The usual size of each, in the unit that `Fault.size` has for it, and the kind of item that it should raise.
USUAL: dict[FaultKind, tuple[float, str, Kind]] = {
    "trip": (0.2, "share of the current lost", "disturbance"),
    "oscillation": (4.0, "times the ambient mode, RMS to RMS", "oscillation"),
    "frozen": (1.0, "", "data-quality"),
    "bias": (0.003, "share of the voltage", "tampering"),
    "ramp": (0.01, "share of the voltage in 60 s", "tampering"),
    "replay": (20.0, "seconds back", "tampering"),
    "clock-drift": (0.1, "degrees a second", "tampering"),
    "dropout": (1.0, "", "data-quality"),
    "switching": (0.002, "share of the voltage", "disturbance"),
}
_HISTORY_S = 120.0
_RAMP_S = 60.0


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    pmu: str  # "" in a lone PMU; one that a source lacks makes it a distant witness of trips and oscillations
    start: float
    seconds: float = 60.0
    size: float | None = None
    frequency_hz: float = 0.9  # of an oscillation

    @property
    def magnitude(self) -> float:
        return USUAL[self.kind][0] if self.size is None else self.size


class Injector:
    """Lays faults over one source's frames, which must come in order."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        self.faults = list(faults)
        self._past: Frame | None = None
        self._channels: list[Channel] = []
        self._turn_deg = 0.0  # that trips have left behind
        self._captured: dict[Fault, Frame] = {}

    def __call__(self, frame: Frame) -> Frame:
        past = self._past or frame.take(slice(0))
        past = past.take(past.times >= frame.times[0] - _HISTORY_S)
        self._past = past = replace(
            frame,
            times=np.concatenate([past.times, frame.times]),
            values=np.concatenate([past.values, frame.values]),
        )
        over = [fault for fault in self.faults if fault.start + fault.seconds <= frame.times[0]]
        self._turn_deg += sum(map(_lasting_turn_deg, over))
        self.faults = [fault for fault in self.faults if fault not in over]
        self._captured = {fault: before for fault, before in self._captured.items() if fault in self.faults}
        values = frame.values.copy()
        self._channels = self._channels or channel_roles(frame.layout.channels, frame.values)
        turn_deg = np.full(len(frame), self._turn_deg)
        for fault in self.faults:
            age = frame.times - fault.start
            turn_deg[age >= fault.seconds] += _lasting_turn_deg(fault)
            if (rows := (age >= 0) & (age < fault.seconds)).any():
                before = past.take((past.times < fault.start) & (past.times >= fault.start - _HISTORY_S))
                values[rows] = _Strike(
                    fault, self._channels, self._captured.setdefault(fault, before), age[rows], values[rows]
                ).apply()
        angles = [column for column, channel in enumerate(self._channels) if channel.role == "angle"]
        turned = values[:, angles] + turn_deg[:, None]
        values[:, angles] = turned - 360 * np.round(turned / 360)
        return replace(frame, values=values)


def _sag(fault: Fault, age: Floats | float) -> tuple[Floats, Floats]:
    """What a trip does to the whole grid's frequency in hertz, and so to every angle in degrees."""
    depth_hz, recovery_s = fault.magnitude / 4, max(3.0, fault.seconds / 5)
    slow, quick = np.exp(-np.asarray(age) / recovery_s), np.exp(-np.asarray(age) / 2)
    return -depth_hz * (slow - quick), -depth_hz * 360 * (recovery_s * (1 - slow) - 2 * (1 - quick))


def _lasting_turn_deg(fault: Fault) -> float:
    return float(_sag(fault, fault.seconds)[1]) if fault.kind == "trip" else 0.0


class _Strike:
    """One fault on some records. `before` holds the healthy records that led up to it."""

    def __init__(
        self, fault: Fault, channels: list[Channel], before: Frame, age: Floats, values: Floats
    ) -> None:
        self.fault, self.before, self.age, self.values = fault, before, age[:, None], values
        self.size = fault.magnitude
        roles, quantities = np.array([it.role for it in channels]), np.array([it.quantity for it in channels])
        self.own = np.array([it.pmu == fault.pmu for it in channels]) & ~np.isin(
            roles, ("status", "identifier")
        )
        self.frequency, self.rocof, self.angle = roles == "frequency", roles == "rocof", roles == "angle"
        self.voltage = (roles == "magnitude") & (quantities == "voltage")
        self.current = (roles == "magnitude") & (quantities == "current")
        self.nearness = np.where(self.own, 1.0, 0.3)

    def apply(self) -> Floats:
        values, own, size = self.values, self.own, self.size
        match self.fault.kind:
            case "trip":
                self._trip()
            case "oscillation":
                self._oscillate()
            case "frozen":
                values[:, own] = self.before.values[-1, own]
            case "bias":
                values *= 1 + size * (own & self.voltage)
            case "ramp":
                values *= 1 + size * np.minimum(self.age / _RAMP_S, 1) * (own & self.voltage)
            case "replay":
                tape = self.before.take(self.before.times >= self.fault.start - size)
                rows = np.searchsorted(tape.times, tape.times[0] + self.age[:, 0] % size - 1e-3) % len(tape)
                values[:, own] = tape.values[rows][:, own]
            case "clock-drift":
                values += size * self.age * (own & self.angle)
            case "dropout":
                values[:, own] = np.nan
            case "switching":
                values *= 1 + size * self.nearness * (self.voltage + 4 * self.current)
        return values

    def _trip(self) -> None:
        """Flows and angles step and ring down; the frequency sags everywhere, and recovers."""
        age, size, near = self.age, self.size, self.nearness
        restored = np.clip((self.fault.seconds - age) / (self.fault.seconds / 3), 0, 1)
        ringing = np.exp(-age / 2.5) * np.cos(2 * np.pi * 0.7 * age)
        step = restored * (1 - 0.6 * ringing)
        sag_hz, sag_deg = _sag(self.fault, age)
        swing = np.exp(-age / 2.5) * np.sin(2 * np.pi * 0.7 * age)
        self.values *= 1 - size * near * step * (self.current + 0.03 * self.voltage)
        self.values += self.frequency * (sag_hz - 0.07 * size * near * swing)
        self.values += self.rocof * (-0.3 * size * near * ringing)
        self.values += self.angle * (sag_deg - 10 * size * near * step)

    def _oscillate(self) -> None:
        """Each channel swings by `size` times what the strongest ambient mode moves it at the struck PMU."""
        moving = self.frequency | self.voltage | self.current
        healthy = self.before.values[:, moving]
        healthy = np.nan_to_num(healthy - np.nanmean(healthy, axis=0))
        rate_hz = 1 / np.median(np.diff(self.before.times))
        bins_hz, density = welch(
            healthy, rate_hz, nperseg=min(len(healthy), round(10 * rate_hz)), detrend="linear", axis=0
        )
        guide = self.frequency[moving] if self.frequency.any() else slice(None)
        modal = (bins_hz >= 0.25) & (bins_hz <= 2)
        mode_hz = bins_hz[modal][np.argmax(density[modal][:, guide].sum(axis=1))]
        amplitude = np.zeros(len(moving))
        amplitude[moving] = np.sqrt(2 * density[np.abs(bins_hz - mode_hz) < 0.11].sum(axis=0) * bins_hz[1])
        amplitude *= self.size * self.nearness
        phase, rising = 2 * np.pi * self.fault.frequency_hz * self.age, np.minimum(self.age / 2, 1)
        self.values += rising * amplitude * np.sin(phase)
        swing_hz = amplitude[self.frequency & self.own].max(initial=0.0)
        self.values -= (
            self.angle
            * self.nearness
            * rising
            * np.cos(phase)
            * swing_hz
            * 360
            / (2 * np.pi * self.fault.frequency_hz)
        )
