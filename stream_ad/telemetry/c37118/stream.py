"""One device's stream of frames, read under the configuration that is in force."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence

import numpy as np

from stream_ad.records import Frame
from stream_ad.telemetry.c37118.config import parse_config
from stream_ad.telemetry.c37118.data import DataFormat
from stream_ad.telemetry.c37118.framing import HEADER, LAST_VERSION, FrameType, runs, type_of, version_of

# Devices that only broadcast repeat their configuration once a minute.
MAX_WAITING_FRAMES = 8192
MAX_WAITING_BYTES = 32 << 20
UNKNOWN_VERSION = "unreadable frame version"
_CHANGE_PATIENCE_S = 3
_LAST_FRAGMENT = 0xFFFF
_MAX_FRAGMENTS = 64


class DeviceStream:
    """Data that comes before its configuration, or just as STAT announces a new one, waits for it."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.format: DataFormat | None = None
        self.dropped: Counter[str] = Counter()  # frames, by reason
        self._kind = FrameType.CONFIG_1  # of the configuration in force
        self._fragments: list[bytes] = []
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = 0
        self._change_flags: int | None = None

    @property
    def needs_config(self) -> bool:
        return self.format is None or bool(self._waiting)

    def read(self, frames: Sequence[bytes]) -> Iterator[Frame]:
        for run in runs(frames):
            if version_of(run[0]) > LAST_VERSION:
                self.dropped[f"{UNKNOWN_VERSION} {version_of(run[0])}"] += len(run)
            elif (kind := type_of(run[0])) == FrameType.DATA:
                yield from self._data(run)
            elif kind in (FrameType.CONFIG_1, FrameType.CONFIG_2, FrameType.CONFIG_3):
                for frame in run:
                    yield from self._configure(frame)

    def flush(self) -> Iterator[Frame]:
        """Stop waiting, and read what fits the configuration at hand."""
        fitting = [frame for frame in self._waiting if self.format and len(frame) == self.format.size]
        self.dropped["no matching configuration"] += len(self._waiting) - len(fitting)
        self._waiting, self._waiting_bytes = deque(), 0
        if self.format and fitting:
            self._change_flags = self.format.change_flags(fitting[-1:])[0]
            yield self.format.decode(fitting, self.source)

    def _whole(self, frame: bytes) -> list[bytes]:
        """A configuration's frames, once all are there. Fragments count from 1; a whole frame 3 is 0."""
        number = int.from_bytes(frame[HEADER.size : HEADER.size + 2])
        if type_of(frame) != FrameType.CONFIG_3 or not number:
            return [frame]
        self._fragments = [*self._fragments[:_MAX_FRAGMENTS], frame] if number > 1 else [frame]
        if number != _LAST_FRAGMENT:
            return []
        whole, self._fragments = self._fragments, []
        return whole

    def _configure(self, frame: bytes) -> Iterator[Frame]:
        if not (whole := self._whole(frame)):
            return
        config, kind = parse_config(*whole), FrameType(type_of(frame))
        # Frame 1 says only what could be sent. Frames 2 and 3 may name the same channels differently.
        is_news = kind != FrameType.CONFIG_1 and bool(self._waiting)
        if config is None:
            self.dropped["bad configuration"] += 1
        elif self._kind in (kind, FrameType.CONFIG_1) or is_news or self._has_misfits():
            if self.format is None or self.format.config != config:
                self.format = DataFormat(config)
            self._kind = kind
            yield from self.flush()

    def _has_misfits(self) -> bool:
        return bool(self._waiting) and (self.format is None or len(self._waiting[-1]) != self.format.size)

    def _data(self, frames: list[bytes]) -> Iterator[Frame]:
        form = self.format
        if form and len(frames[0]) == form.size and not self._waiting:
            # The 2005 edition raises the flag after a change, and the 2011 edition lowers it at one.
            flags = form.change_flags(frames)
            self._change_flags = flags[0] if self._change_flags is None else self._change_flags
            steady = next(iter(np.flatnonzero(flags != self._change_flags)), len(frames))
            if steady:
                yield form.decode(frames[:steady], self.source)
            frames = frames[steady:]
        self._waiting += frames
        self._waiting_bytes += sum(map(len, frames))
        waited_s = len(self._waiting) * (form.config.period_s or 1) if form else 0
        if waited_s > _CHANGE_PATIENCE_S and not self._has_misfits():
            yield from self.flush()
        while len(self._waiting) > MAX_WAITING_FRAMES or self._waiting_bytes > MAX_WAITING_BYTES:
            self._waiting_bytes -= len(self._waiting.popleft())
            self.dropped["no matching configuration"] += 1
