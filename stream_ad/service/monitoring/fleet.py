"""The reports that workers send each other, so that each one's console shows the whole fleet."""

import time
from collections.abc import Sequence

from msgspec import Struct

from stream_ad.packing import pack, unpack
from stream_ad.records import DeskStatus, SourceStatus

_KIND, _FORMAT = "fleet report", 1
_SOURCES_A_REPORT = 1000
EXPIRY_S = 60


class Report(Struct, kw_only=True):
    """One page of a partition's sources, or the desk's status."""

    partition: int = 0
    page: int = 0
    pages: int = 1
    sources: list[SourceStatus] = []
    desk: DeskStatus | None = None


def encode_sources(partition: int, statuses: Sequence[SourceStatus]) -> list[bytes]:
    starts = range(0, len(statuses) or 1, _SOURCES_A_REPORT)
    pages = [list(statuses[start : start + _SOURCES_A_REPORT]) for start in starts]
    return [
        pack(_KIND, _FORMAT, Report(partition=partition, page=page, pages=len(pages), sources=sources))
        for page, sources in enumerate(pages)
    ]


def encode_desk(status: DeskStatus) -> bytes:
    return pack(_KIND, _FORMAT, Report(desk=status))


def decode_report(data: bytes) -> Report:
    return unpack(_KIND, _FORMAT, data, Report)


class Fleet:
    """The newest report on each source. Written by one thread; `sources` may be read by any."""

    def __init__(self) -> None:
        self.sources: dict[str, tuple[int, SourceStatus]] = {}  # with the partition that heard it last
        self._pages: dict[tuple[int, int], tuple[float, list[SourceStatus]]] = {}

    def add(self, report: Report) -> None:
        for partition, page in list(self._pages):
            if partition == report.partition and page >= report.pages:
                del self._pages[partition, page]
        self._pages[report.partition, report.page] = (time.monotonic(), report.sources)

    def refresh(self) -> None:
        now = time.monotonic()
        self._pages = {key: page for key, page in self._pages.items() if now - page[0] < EXPIRY_S}
        sources: dict[str, tuple[int, SourceStatus]] = {}
        for (partition, _), (_, statuses) in self._pages.items():
            for status in statuses:
                known = sources.get(status.source)
                if not known or (status.time or 0) > (known[1].time or 0):
                    sources[status.source] = (partition, status)
        self.sources = sources

    def moved(self, partition: int, statuses: Sequence[SourceStatus]) -> list[str]:
        """Those of a partition's sources for which another partition has newer records."""
        sources = self.sources
        return [
            status.source
            for status in statuses
            if (known := sources.get(status.source))
            and known[0] != partition
            and (known[1].time or 0) > (status.time or 0)
        ]
