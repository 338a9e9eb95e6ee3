"""Fuzzes the C37.118 parser: `python -m tests.telemetry.fuzz SECONDS [CAPTURE...]`."""

import contextlib
import faulthandler
import itertools
import logging
import random
import sys
import tempfile
import time
import warnings
from pathlib import Path

from replay.pmu.pcap import packet, pcap
from stream_ad.errors import UserError
from stream_ad.telemetry.c37118.config import build_config
from stream_ad.telemetry.c37118.framing import Splitter, sealed
from stream_ad.telemetry.c37118.stream import DeviceStream
from stream_ad.telemetry.files import read_files
from stream_ad.telemetry.messages import encode_frame
from stream_ad.telemetry.read_settings import ReadSettings
from tests.telemetry.c37118_samples import config, data_frames, station

CONFIGS = [config(station(form), *[station(15 - form)] * (form % 2)) for form in range(16)]
STREAMS = [[build_config(it), *data_frames(it, 4)] for it in CONFIGS]
EDGES = [
    b"\0\0",
    b"\xff\xff",
    b"\x80\0",
    b"\x7f\xff",
    b"\xaa\x01",
    b"\xaa\x31",
    b"\0\1",
    b"\x7f\x80\0\1",
    bytes(16),
]


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 4)):
        at, length = chance.randrange(len(data) + 1), chance.choice([0, 1, 2, 2, 4, 40])
        new = chance.choice(
            [chance.choice(EDGES), chance.randbytes(length), data[at // 2 : at // 2 + length]]
        )
        data[at : at + (len(new) if chance.random() < 0.8 else length)] = new
    return bytes(data)


def resealed(frame):
    """With a right size and checksum, so that the damage gets past the splitter."""
    return sealed(frame[:2] + len(frame).to_bytes(2) + frame[4:-2])


def fuzz_once(chance, folder, captures=()):
    """The number of records that came out."""
    frames = [*chance.choice(STREAMS), *chance.choice(STREAMS)]
    frames = [resealed(mutated(it, chance)) if chance.random() < 0.3 else it for it in frames]
    data = b"".join(frames)
    data = mutated(data, chance) if chance.random() < 0.5 else data
    cuts = sorted([0, len(data), *(chance.randrange(len(data)) for _ in range(5))])
    if chance.randrange(4):
        splitter, stream = Splitter(), DeviceStream("pmu")
        found = [
            it
            for start, end in itertools.pairwise(cuts)
            for it in stream.read(splitter.feed(data[start:end]))
        ]
        found += stream.flush()
    else:
        capture = pcap(packet(data[start:end], start) for start, end in itertools.pairwise(cuts))
        path = folder / "fuzz.pcap"
        path.write_bytes(mutated(chance.choice([capture, *captures]), chance))
        found = []
        with contextlib.suppress(UserError):
            found += (chunk.frame for chunk in read_files([path], ReadSettings()))
    return sum(len(list(encode_frame(frame))) for frame in found)


if __name__ == "__main__":
    logging.disable()
    warnings.simplefilter("error")
    starts = [Path(name).read_bytes()[:5000] for name in sys.argv[2:]]
    end, records, slowest_s = time.monotonic() + float(sys.argv[1]), 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        for seed in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
            if seed % 100 == 0:
                faulthandler.dump_traceback_later(60, exit=True)
            began = time.process_time()
            try:
                records += fuzz_once(random.Random(seed), Path(scratch), starts)
            except Exception as error:
                raise SystemExit(f"seed {seed}: {error!r}") from error
            slowest_s = max(slowest_s, time.process_time() - began)
    print(
        f"{seed + 1:,} inputs, {records:,} records, {time.process_time():.0f} CPU s, worst {slowest_s:.3f} s"
    )
