"""Each source's newest status, from the detectors' reports."""

import time
from collections.abc import Sequence

from stream_ad.area.stage import Placement
from stream_ad.records import SourceStatus
from stream_ad.service.monitoring.reports import Neighbours, Report

EXPIRY_S = 60  # well above the time between two reports on the largest partition


class Fleet:
    """The newest report on each source. Written by one thread; `sources` may be read by any."""

    def __init__(self) -> None:
        self.sources: dict[str, tuple[int, SourceStatus]] = {}  # with the partition that heard it last
        self.last_scattered: dict[int, int] = {}  # by partition, where it has had any
        self._pages: dict[tuple[int, int], tuple[float, list[SourceStatus]]] = {}
        self._placements: dict[str, tuple[float, Placement]] = {}

    def add(self, report: Report) -> None:
        for partition, page in list(self._pages):
            if partition == report.partition and page >= report.pages:
                del self._pages[partition, page]
        if report.last_scattered != self.last_scattered.get(report.partition, -1):
            self.last_scattered = self.last_scattered | {report.partition: report.last_scattered}
        self._pages[report.partition, report.page] = (time.monotonic(), report.sources)

    def place(self, neighbours: Neighbours) -> None:
        now = time.monotonic()
        self._placements |= {source: (now, it) for source, it in neighbours.placements.items()}

    def refresh(self) -> None:
        now = time.monotonic()
        self._pages = {key: page for key, page in self._pages.items() if now - page[0] < EXPIRY_S}
        sources: dict[str, tuple[int, SourceStatus]] = {}
        for (partition, _), (_, statuses) in self._pages.items():
            for status in statuses:
                known = sources.get(status.source)
                if not known or (status.time or 0) > (known[1].time or 0):
                    sources[status.source] = (partition, status)
        self._placements = {key: it for key, it in self._placements.items() if now - it[0] < EXPIRY_S}
        for name in sources.keys() & self._placements.keys():
            sources[name] = (sources[name][0], self._placements[name][1].shown_in(sources[name][1]))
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
