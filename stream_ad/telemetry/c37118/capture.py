"""A packet capture, or a file of raw frames, as a recording."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from ipaddress import ip_address
from pathlib import Path

import numpy as np

from stream_ad.errors import UserError
from stream_ad.records import Frame
from stream_ad.telemetry.c37118.framing import MAX_FRAME_BYTES, SYNC, FrameType, Splitter, idcode_of, type_of
from stream_ad.telemetry.c37118.packets import PCAP_MAGIC, PCAPNG_MAGIC, CutShort, Segment, segments
from stream_ad.telemetry.c37118.stream import Stream
from stream_ad.telemetry.opening import open_bytes
from stream_ad.telemetry.recording import Chunk, Reading, Recording

log = logging.getLogger(__name__)

_BATCH_BYTES = 1 << 20
_MAX_EARLY_SEGMENTS = 256
_MAX_FLOWS = 10_000
_WRAP = 1 << 32


def capture_format(start: bytes) -> str | None:
    """What kind of capture a file is, by its first bytes. A raw file may start in the middle of a frame."""
    if start[:4] in PCAP_MAGIC or start.startswith(PCAPNG_MAGIC):
        return "pcapng" if start.startswith(PCAPNG_MAGIC) else "pcap"
    frames = Splitter().feed(start, is_last=True)
    return "raw frames" if frames and (start.startswith(frames[0]) or len(frames) > 2) else None


class _Flow:
    """One direction of a connection, with its TCP segments put in order and their repeats removed."""

    def __init__(self, segment: Segment) -> None:
        self.sender, self.splitter = segment.sender, Splitter()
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
        self._streams: dict[tuple[bytes, int], Stream] = {}
        self._damaged = self._rows = 0

    def _closed(self, flow: _Flow) -> tuple[bytes, list[bytes]]:
        frames = flow.close()
        self._damaged += flow.splitter.damaged if flow.splitter.has_data else 0
        return flow.sender, frames

    def _frames(self) -> Iterator[tuple[bytes, list[bytes]]]:
        """Frames with the address of their sender."""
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
                    yield segment.sender, flows[segment.flow].add(segment)
                    if len(flows) > _MAX_FLOWS:
                        yield self._closed(flows.pop(next(iter(flows))))
            except CutShort:
                log.warning("%s: the capture is cut short or damaged; read up to there", self._path)
        yield from map(self._closed, flows.values())

    def _stream(self, sender: bytes, idcode: int) -> Stream:
        """The first stream takes the file's name; others add their address and ID code."""
        if (sender, idcode) not in self._streams:
            address = f"{ip_address(sender)}/" if sender else ""
            name = f"{self._source}/{address}{idcode}" if self._streams else self._source
            self._streams[sender, idcode] = Stream(name)
        return self._streams[sender, idcode]

    def _decoded(self) -> Iterator[Frame]:
        batches: dict[Stream, list[bytes]] = defaultdict(list)
        size = 0
        for sender, frames in self._frames():
            for frame in frames:
                if type_of(frame) != FrameType.COMMAND:
                    batches[self._stream(sender, idcode_of(frame))].append(frame)
                    size += len(frame)
            if size > _BATCH_BYTES:
                for stream, batch in batches.items():
                    yield from stream.read(batch)
                batches, size = defaultdict(list), 0
        for stream in self._streams.values():
            yield from stream.read(batches[stream])
            yield from stream.flush()
            self._reading.units |= stream.format.units if stream.format else {}

    def chunks(self) -> Iterator[Chunk]:
        for frame in self._decoded():
            yield Chunk(frame, self._path, self._rows + np.arange(len(frame)))
            self._rows += len(frame)
        dropped = sum((stream.dropped for stream in self._streams.values()), Counter[str]())
        if not self._rows:
            raise UserError(
                "it has C37.118 data but no configuration frame 1 or 2 that fits; "
                "capture from before the connection starts"
                if dropped
                else "it holds no C37.118 data frames; capture while the PMU is sending"
            )
        for reason, count in dropped.items():
            log.warning("%s: left out %d frames: %s", self._path, count, reason)
        if self._damaged:
            log.warning("%s: skipped %d damaged or incomplete stretches", self._path, self._damaged)


def open_capture(path: Path, source: str, format: str) -> Recording:
    reading = Reading(f"C37.118, {format}", "SOC + FRACSEC", "the frames' own stamps", stat_column="STAT")
    return Recording(reading, _Capture(path, source, reading).chunks(), one_source=False)
