"""A packet capture, or a file of raw frames, as a recording."""

import logging
import re
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stream_ad.errors import UserError
from stream_ad.records import Frame
from stream_ad.telemetry.c37118.framing import MAX_FRAME_BYTES, SYNC, FrameType, Splitter, idcode_of, type_of
from stream_ad.telemetry.c37118.packets import PCAP_MAGIC, PCAPNG_MAGIC, CutShort, Segment, segments
from stream_ad.telemetry.c37118.stream import UNKNOWN_VERSION, DeviceStream
from stream_ad.telemetry.opening import open_bytes
from stream_ad.telemetry.recording import Chunk, Reading, Recording

log = logging.getLogger(__name__)

_BATCH_BYTES = 1 << 20
_MAX_EARLY_SEGMENTS = 256
_MAX_FLOWS = 10_000
_MAX_STREAMS = 2_000
_FIRST_CLIENT_PORT = 32768  # Linux starts here, and Windows at 49152
_DATA_SYNC = re.compile(rb"\xaa[\x01\x02]")
_WRAP = 1 << 32


def capture_format(start: bytes) -> str | None:
    """What kind of capture a file is, by its first bytes. A raw file may start in the middle of a frame."""
    if start[:4] in PCAP_MAGIC or start.startswith(PCAPNG_MAGIC):
        return "pcapng" if start.startswith(PCAPNG_MAGIC) else "pcap"
    frames = Splitter().feed(start, is_last=True)
    return "raw frames" if frames and (start.startswith(frames[0]) or len(frames) > 2) else None


class _Origin(NamedTuple):
    """What tells one device's streams apart, besides their ID codes."""

    address: bytes
    is_tcp: bool
    ports: tuple[int, ...]

    @classmethod
    def of(cls, segment: Segment) -> "_Origin":
        """A client's port changes with each connection, so it counts only if there is no other."""
        ports = struct.unpack(">HH", segment.flow[-4:]) if segment.flow else (0, 0)
        fixed = tuple(port for port in ports if port < _FIRST_CLIENT_PORT) or ports[:1]
        is_tcp = segment.sequence is not None
        return cls(segment.sender, is_tcp, fixed[:1] if is_tcp else fixed)


class _Flow:
    """One direction of a connection, with its TCP segments put in order and their repeats removed."""

    def __init__(self, segment: Segment) -> None:
        self.origin, self.splitter = _Origin.of(segment), Splitter()
        self._next = segment.sequence or 0
        self._early: dict[int, bytes] = {}
        self._patience = _MAX_EARLY_SEGMENTS

    def add(self, segment: Segment) -> list[bytes]:
        if segment.sequence is None:
            return self.splitter.feed(segment.payload, is_last=True)
        if segment.is_reset:
            self._patience = 0
            return self.drain(0)
        start = self._next + (segment.sequence - self._next + _WRAP // 2) % _WRAP - _WRAP // 2
        self._early[start] = max(segment.payload, self._early.get(start, b""), key=len)
        return self.drain(self._patience)

    def drain(self, waiting: int) -> list[bytes]:
        """With more than `waiting` segments behind a hole, the capture has missed what belongs there."""
        frames = []
        while self._early and ((start := min(self._early)) <= self._next or len(self._early) > waiting):
            payload = self._early.pop(start)
            if start > self._next:
                frames += self.splitter.feed(b"", is_last=True)
            unseen = payload[max(0, self._next - start) :]
            # An injected frame overlaps honest ones instead of repeating them, and both are worth seeing.
            is_injected = unseen and self.splitter.is_between_frames and not SYNC.match(unseen)
            frames += self.splitter.feed(payload if is_injected and SYNC.match(payload) else unseen)
            self._next = max(self._next, start + len(payload))
        return frames

    def close(self) -> list[bytes]:
        return self.drain(0) + self.splitter.feed(b"", is_last=True)


class _Capture:
    def __init__(self, path: Path, source: str, reading: Reading) -> None:
        self._path, self._source, self._reading = path, source, reading
        self._streams: dict[tuple[_Origin, int], DeviceStream] = {}
        self._lone: dict[
            DeviceStream, set[bool]
        ] = {}  # of those with one origin: whether their frames were data
        self._has_sync_words = False
        self._damaged = self._rows = 0

    def _closed(self, flow: _Flow) -> tuple[_Origin, list[bytes]]:
        frames = flow.close()
        self._damaged += flow.splitter.damaged if flow.splitter.has_data else 0
        return flow.origin, frames

    def _frames(self) -> Iterator[tuple[_Origin, list[bytes]]]:
        """Frames with where they came from."""
        with open_bytes(self._path) as file:
            magic = file.read(4)
        flows: dict[bytes, _Flow] = {}
        with open_bytes(self._path) as file:
            if magic in PCAP_MAGIC or magic == PCAPNG_MAGIC:
                parts = segments(file, magic)
            else:
                blocks = enumerate(iter(lambda: file.read(MAX_FRAME_BYTES), b""))
                parts = (Segment(b"", b"", count * MAX_FRAME_BYTES, block) for count, block in blocks)
            try:
                for segment in parts:
                    if segment.is_start and segment.flow in flows:
                        yield self._closed(flows.pop(segment.flow))
                    if segment.flow not in flows:
                        flows[segment.flow] = _Flow(segment)
                    self._has_sync_words = self._has_sync_words or bool(_DATA_SYNC.match(segment.payload))
                    yield flows[segment.flow].origin, flows[segment.flow].add(segment)
                    if len(flows) > _MAX_FLOWS:
                        yield self._closed(flows.pop(next(iter(flows))))
            except CutShort:
                log.warning("%s: the capture is cut short or damaged; read up to there", self._path)
        yield from map(self._closed, flows.values())

    def _partner(self, origin: _Origin, idcode: int) -> DeviceStream | None:
        """A device may answer commands over TCP and send its data over UDP, which is one stream."""
        for (other, its_idcode), stream in self._streams.items():
            is_alike = (other.address, its_idcode) == (
                origin.address,
                idcode,
            ) and other.is_tcp != origin.is_tcp
            if is_alike and self._lone.get(stream) == {not other.is_tcp}:
                del self._lone[stream]
                return stream
        return None

    def _new_stream(self, origin: _Origin, idcode: int) -> DeviceStream:
        """The first takes the file's name; others add their address and ID code, and ports if need be."""
        address = f"{ip_address(origin.address)}" if origin.address else ""
        if any((it.address, its_idcode) == (origin.address, idcode) for it, its_idcode in self._streams):
            address += "".join(f":{port}" for port in origin.ports) + "u" * (not origin.is_tcp)
        stream = DeviceStream(
            "/".join(filter(None, (self._source, address, str(idcode)))) if self._streams else self._source
        )
        self._lone[stream] = set()
        return stream

    def _stream(self, origin: _Origin, frame: bytes) -> DeviceStream:
        key = origin, idcode_of(frame)
        if key not in self._streams:
            if len(self._streams) == _MAX_STREAMS:
                raise UserError(f"it holds more than {_MAX_STREAMS:,} streams; split it")
            self._streams[key] = self._partner(*key) or self._new_stream(*key)
        if (stream := self._streams[key]) in self._lone:
            self._lone[stream].add(type_of(frame) == FrameType.DATA)
        return stream

    def _borrow_format(self, stream: DeviceStream, frames: list[bytes]) -> None:
        """A connection from before the capture has shown no configuration. Its device's other one may fit."""
        place = next(
            (origin.address, idcode) for (origin, idcode), it in self._streams.items() if it is stream
        )
        for (origin, idcode), other in self._streams.items():
            if (origin.address, idcode) == place and other.format and other.format.size == len(frames[-1]):
                log.warning(
                    "%s: %s has no configuration frame, so it takes %s's",
                    self._path,
                    stream.source,
                    other.source,
                )
                stream.format = other.format
                return

    def _read(self, batches: dict[DeviceStream, list[bytes]]) -> Iterator[Frame]:
        lacking = {it for it, frames in batches.items() if not it.format and not any(map(type_of, frames))}
        for stream in sorted(batches, key=lacking.__contains__):
            if stream in lacking:
                self._borrow_format(stream, batches[stream])
            for frame in stream.read(batches[stream]):
                self._reading.units |= stream.format.units if stream.format else {}
                yield frame

    def _decoded(self) -> Iterator[Frame]:
        batches: dict[DeviceStream, list[bytes]] = defaultdict(list)
        size = 0
        for origin, frames in self._frames():
            for frame in frames:
                if type_of(frame) != FrameType.COMMAND:
                    batches[self._stream(origin, frame)].append(frame)
                    size += len(frame)
            if size > _BATCH_BYTES:
                yield from self._read(batches)
                batches, size = defaultdict(list), 0
        yield from self._read(batches)
        for stream in dict.fromkeys(self._streams.values()):
            yield from stream.flush()

    def _why_empty(self, dropped: Counter[str]) -> str:
        if unknown := next((it for it in dropped if it.startswith(UNKNOWN_VERSION)), None):
            version = unknown.split()[-1]
            return f"its C37.118 frames are of version {version}; set the device to 1 (2005) or 2 (2011)"
        if dropped["bad configuration"]:
            return "its C37.118 configuration frame contradicts itself; check the device, and capture again"
        if dropped:
            return "it has C37.118 data but no configuration frame that fits; capture from the start"
        if self._has_sync_words:
            return "its C37.118 frames are cut short or have wrong checksums; capture with tcpdump -s 0"
        return "it holds no C37.118 data frames; capture while the PMU is sending"

    def chunks(self) -> Iterator[Chunk]:
        for frame in self._decoded():
            yield Chunk(frame, self._path, self._rows + np.arange(len(frame)))
            self._rows += len(frame)
        dropped = sum((stream.dropped for stream in set(self._streams.values())), Counter[str]())
        if not self._rows:
            raise UserError(self._why_empty(dropped))
        for reason, count in dropped.items():
            log.warning("%s: left out %d frames: %s", self._path, count, reason)
        if self._damaged:
            log.warning("%s: skipped %d damaged or incomplete stretches", self._path, self._damaged)


def open_capture(path: Path, source: str, format: str) -> Recording:
    reading = Reading(f"C37.118, {format}", "SOC + FRACSEC", "the frames' own stamps", stat_column="STAT")
    return Recording(reading, _Capture(path, source, reading).chunks(), one_source=False)
