"""Small C37.118 streams."""

import struct

import numpy as np

from stream_ad.telemetry.c37118.config import Config, Phasor, Station
from stream_ad.telemetry.c37118.data import DataFormat
from stream_ad.telemetry.c37118.framing import FrameType, build_frame

START = 1_700_000_000
RECORD = [0, 199_000, -170.5, 412.5, 33.25, 59.987, -0.25, 123, 5]


def station(form=15, name="North", scale=915_527):
    return Station(name, 7, form, (Phasor("VA", False, scale), Phasor("IA", True, 45_776)), ("TEMP",), 1)


def config(*stations, idcode=7):
    return Config(idcode, 1_000_000, stations or (station(),), 30)


def data_frames(config, count=10, first=0, stat=0, version=1):
    values = np.tile(np.array([stat, *RECORD[1:]], float), (count, len(config.stations)))
    return DataFormat(config).encode(START + np.arange(first, first + count) / 30, values, version)


def config_3(config, fragment_bytes=60_000):
    """As table 10 of C37.118.2-2011 lays it out."""

    def name(text):
        return bytes([len(text.encode())]) + text.encode()

    body = struct.pack(">IH", config.time_base, len(config.stations))
    for it in config.stations:
        body += name(it.name) + struct.pack(
            ">H16x4H", it.idcode, it.format, len(it.phasors), len(it.analogs), it.digitals
        )
        body += b"".join(
            map(name, [*(each.name for each in it.phasors), *it.analogs, *["d"] * 16 * it.digitals])
        )
        for each in it.phasors:
            body += struct.pack(">2xBxff", 8 * each.is_current, each.scale / 1e5, each.offset_rad)
        body += b"".join(struct.pack(">ff", *each) for each in it.analog_scales) + bytes(4 * it.digitals)
        body += struct.pack(">3fc2iHH", 45, 9, 100, b"M", 1000, 500, it.nominal_hz == 50, it.changes)
    body += struct.pack(">h", config.data_rate)
    parts = [body[at : at + fragment_bytes] for at in range(0, len(body), fragment_bytes)]
    numbers = [*range(1, len(parts)), 0xFFFF] if parts[1:] else [0]
    return [
        build_frame(FrameType.CONFIG_3, config.idcode, at.to_bytes(2) + it, 2)
        for at, it in zip(numbers, parts, strict=True)
    ]
