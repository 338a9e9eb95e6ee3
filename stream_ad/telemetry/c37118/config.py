"""Configuration frames 1 and 2 (C37.118.2-2011, table 8)."""

import io
import struct
from dataclasses import dataclass
from typing import Any

from stream_ad.telemetry.c37118.framing import HEADER, FrameType, build_frame, idcode_of

NAME_BYTES = 16
POLAR, FLOAT_PHASORS, FLOAT_ANALOGS, FLOAT_FREQUENCY = 1, 2, 4, 8


@dataclass(frozen=True)
class Phasor:
    name: str
    is_current: bool = False
    scale: int = 0  # of an integer, in 1e-5 volts or amperes


@dataclass(frozen=True)
class Station:
    name: str
    idcode: int
    format: int  # POLAR | FLOAT_PHASORS | FLOAT_ANALOGS | FLOAT_FREQUENCY
    phasors: tuple[Phasor, ...] = ()
    analogs: tuple[str, ...] = ()
    digitals: int = 0  # words
    nominal_hz: int = 60
    changes: int = 0


@dataclass(frozen=True)
class Config:
    idcode: int
    time_base: int
    stations: tuple[Station, ...]
    data_rate: int  # frames a second, or seconds a frame if negative

    @property
    def period_s(self) -> float:
        return 1 / self.data_rate if self.data_rate > 0 else -self.data_rate


def _read(body: io.BytesIO, form: str) -> tuple[Any, ...]:
    return struct.unpack(form, body.read(struct.calcsize(form)))


def _name(body: io.BytesIO) -> str:
    text = _read(body, f"{NAME_BYTES}s")[0].partition(b"\0")[0].decode(errors="replace")
    return "".join(filter(str.isprintable, text)).strip()


def _station(body: io.BytesIO) -> Station:
    name = _name(body)
    idcode, form, phasor_count, analog_count, digitals = _read(body, ">5H")
    names = [_name(body) for _ in range(phasor_count + analog_count + 16 * digitals)]
    units = _read(body, f">{phasor_count + analog_count + digitals}I")
    nominal, changes = _read(body, ">HH")
    phasors = tuple(
        Phasor(names[at], units[at] >> 24 == 1, units[at] & 0xFFFFFF) for at in range(phasor_count)
    )
    analogs = tuple(names[phasor_count : phasor_count + analog_count])
    return Station(name, idcode, form & 0xF, phasors, analogs, digitals, 50 if nominal & 1 else 60, changes)


def parse_config(frame: bytes) -> Config | None:
    """None if the frame contradicts itself."""
    body = io.BytesIO(frame[HEADER.size : -2])
    try:
        time_base, count = _read(body, ">IH")
        stations = tuple(_station(body) for _ in range(count))
        config = Config(idcode_of(frame), time_base & 0xFFFFFF, stations, *_read(body, ">h"))
    except struct.error:
        return None
    return config if config.time_base and stations else None


def _padded(name: str) -> bytes:
    return name.encode("ascii", "replace")[:NAME_BYTES].ljust(NAME_BYTES)


def build_config(config: Config, kind: FrameType = FrameType.CONFIG_2, version: int = 1) -> bytes:
    """Raises `struct.error` if it does not fit in a frame."""
    parts = [struct.pack(">IH", config.time_base, len(config.stations))]
    for it in config.stations:
        names = [*(phasor.name for phasor in it.phasors), *it.analogs, *[""] * (16 * it.digitals)]
        units = [phasor.is_current << 24 | phasor.scale for phasor in it.phasors]
        units += [1] * len(it.analogs) + [0xFFFF] * it.digitals
        parts += [
            _padded(it.name),
            struct.pack(">5H", it.idcode, it.format, len(it.phasors), len(it.analogs), it.digitals),
            *map(_padded, names),
            struct.pack(f">{len(units)}IHH", *units, it.nominal_hz == 50, it.changes),
        ]
    return build_frame(kind, config.idcode, b"".join(parts) + struct.pack(">h", config.data_rate), version)
