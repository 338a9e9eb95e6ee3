"""Small C37.118 streams."""

import numpy as np

from stream_ad.telemetry.c37118.config import Config, Phasor, Station
from stream_ad.telemetry.c37118.data import DataFormat

START = 1_700_000_000
RECORD = [0, 199_000, -170.5, 412.5, 33.25, 59.987, -0.25, 123, 5]


def station(form=15, name="North", scale=915_527):
    return Station(name, 7, form, (Phasor("VA", False, scale), Phasor("IA", True, 45_776)), ("TEMP",), 1)


def config(*stations, idcode=7):
    return Config(idcode, 1_000_000, stations or (station(),), 30)


def data_frames(config, count=10, first=0, stat=0, version=1):
    values = np.tile(np.array([stat, *RECORD[1:]], float), (count, len(config.stations)))
    return DataFormat(config).encode(START + np.arange(first, first + count) / 30, values, version)
