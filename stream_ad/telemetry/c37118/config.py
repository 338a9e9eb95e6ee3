"""Configuration frames 1, 2 and 3 (C37.118.2-2011, tables 8 and 10)."""

import io
import math
import struct
from dataclasses import dataclass
from typing import Any

from stream_ad.telemetry.c37118.framing import HEADER, FrameType, build_frame, idcode_of, type_of

NAME_BYTES = 16
POLAR, FLOAT_PHASORS, FLOAT_ANALOGS, FLOAT_FREQUENCY = 1, 2, 4, 8
_IS_CURRENT = 8
_LONGEST_NAME = 110  # a station's and a channel's together must fit in a channel's name


@dataclass(frozen=True)
class Phasor:
    name: str
    is_current: bool = False
    scale: float = 0  # of an integer, in 1e-5 volts or amperes
    offset_rad: float = 0.0  # from frame 3: to take from an integer's angle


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
    analog_scales: tuple[tuple[float, float], ...] = ()  # from frame 3: an integer's factor and offset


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


def _name(body: io.BytesIO, size: int | None = NAME_BYTES) -> str:
    """With no size, the name's first byte gives it."""
    data = _read(body, f"{_read(body, 'B')[0] if size is None else size}s")[0]
    text = data.partition(b"\0")[0].decode(errors="replace")
    return "".join(filter(str.isprintable, text)).strip()[:_LONGEST_NAME]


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


def _station_3(body: io.BytesIO) -> Station:
    name = _name(body, None)
    idcode, form, phasor_count, analog_count, digitals = _read(body, ">H16x4H")
    names = [_name(body, None) for _ in range(phasor_count + analog_count + 16 * digitals)]
    scales = [_read(body, ">2xBxff") for _ in range(phasor_count)]
    analog_scales = tuple(_read(body, ">ff") for _ in range(analog_count))
    # Past the digitals' masks, the place, the service class, the window and the group delay.
    nominal, changes = _read(body, f">{4 * digitals + 21}xHH")
    if not all(math.isfinite(number) for it in (*scales, *analog_scales) for number in it):
        raise struct.error("a scale is no number")
    phasors = tuple(
        Phasor(names[at], bool(kind & _IS_CURRENT), scale * 1e5, offset)
        for at, (kind, scale, offset) in enumerate(scales)
    )
    analogs, nominal_hz = tuple(names[phasor_count : phasor_count + analog_count]), 50 if nominal & 1 else 60
    return Station(name, idcode, form & 0xF, phasors, analogs, digitals, nominal_hz, changes, analog_scales)


def parse_config(*frames: bytes) -> Config | None:
    """Of one frame, or of the fragments of a frame 3. None if it contradicts itself."""
    is_third = type_of(frames[0]) == FrameType.CONFIG_3
    body = io.BytesIO(b"".join(frame[HEADER.size + 2 * is_third : -2] for frame in frames))
    try:
        time_base, count = _read(body, ">IH")
        stations = tuple((_station_3 if is_third else _station)(body) for _ in range(count))
        config = Config(idcode_of(frames[0]), time_base & 0xFFFFFF, stations, *_read(body, ">h"))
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
        units = [phasor.is_current << 24 | round(phasor.scale) for phasor in it.phasors]
        units += [1] * len(it.analogs) + [0xFFFF] * it.digitals
        parts += [
            _padded(it.name),
            struct.pack(">5H", it.idcode, it.format, len(it.phasors), len(it.analogs), it.digitals),
            *map(_padded, names),
            struct.pack(f">{len(units)}IHH", *units, it.nominal_hz == 50, it.changes),
        ]
    return build_frame(kind, config.idcode, b"".join(parts) + struct.pack(">h", config.data_rate), version)
