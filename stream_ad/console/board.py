"""What the console shows: written by the stream's thread, read by the web server's."""

import secrets
import threading
import time
from array import array
from collections import OrderedDict
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

from msgspec import Raw, Struct, json, structs

from stream_ad.records import DeskStatus, Item, ScoreTrace, Shelve, SourceStatus

MAX_ITEMS = 20_000
MAX_BYTES = 256 * 2**20
RECENT_SCORES = 300
SHELVE_REPORTED_S = 2.0  # the desk reports once a second
SHELVE_APPLIED_S = 10.0  # a live detector has long reported it by then


class Changes(Struct):
    """What a page must apply to be up to date."""

    board: str  # differs after a restart, when the page must start afresh
    cursor: int
    oldest: int  # rows with a lower serial have left the board
    rows: list[tuple[int, Raw]]  # serial, and the item without its traces
    desk: DeskStatus | None
    sources: int
    silent: int
    troubled: int
    shelves: list[Shelve]


class _Entry(NamedTuple):
    """An item as JSON: encoded once however often it is read, and no work for the garbage collector."""

    serial: int
    revision: int
    merged: bool
    closed: bool
    row: bytes
    whole: bytes


class Board:
    """The last revision of the most recently changed items, and the state of the fleet and the desk."""

    def __init__(self, max_items: int = MAX_ITEMS, max_bytes: int = MAX_BYTES) -> None:
        self._max_items, self._max_bytes = max_items, max_bytes
        self._lock = threading.Lock()
        self._name = secrets.token_hex(4)
        self._entries: OrderedDict[str, _Entry] = OrderedDict()  # by rising serial
        self._serial = 0
        self._bytes = 0
        self._closed = 0
        self._desk: DeskStatus | None = None
        self._sources: dict[str, SourceStatus] = {}
        self._silent = self._troubled = 0
        self._updated: dict[str, float] = {}  # when each source's status last changed
        self._expected: dict[str, Shelve] = {}  # sent from here, and perhaps not yet in the desk's status
        self._recent: dict[str, array[float]] = {}  # time, score, time, score, ...

    def put_items(self, items: Iterable[Item]) -> None:
        for item in items:
            row = json.encode(structs.replace(item, evidence=[], scores=None, episodes=[]))
            merged = item.merged_into is not None
            entry = _Entry(0, item.revision, merged, item.state == "closed", row, json.encode(item))
            with self._lock:
                known = self._entries.get(item.id)
                if known is None or (entry.revision >= known.revision and entry.whole != known.whole):
                    self._append(item.id, entry)
                    self._trim()

    def put_sources(self, statuses: Iterable[SourceStatus]) -> None:
        """Replace the whole fleet, so that the sources of a revoked partition go."""
        sources = {status.source: status for status in statuses}
        with self._lock:
            now, known = time.time(), self._sources
            self._updated = {
                name: self._updated[name] if known.get(name) == it else now for name, it in sources.items()
            }
            self._sources = sources
            self._troubled = sum(
                bool(it.trouble) and it.state in ("learning", "scoring") for it in sources.values()
            )
            self._silent = sum(status.state == "silent" for status in sources.values())
            self._recent = {name: self._recent.get(name) or array("d") for name in sources}
            for name, status in sources.items():
                recent = self._recent[name]
                if status.time is None or status.score is None or (recent and status.time == recent[-2]):
                    continue
                if recent and status.time < recent[-2]:  # the source's clock went back
                    del recent[:]
                recent.extend((status.time, status.score))
                del recent[: -2 * RECENT_SCORES]

    def put_desk(self, status: DeskStatus) -> None:
        self._desk = status

    def expect_shelve(self, shelve: Shelve) -> None:
        self._expected = self._recently_sent() | {shelve.source: shelve}

    def shelves(self) -> list[Shelve]:
        """Those that may still hold."""
        shelves = {it.source: it for it in (self._desk.shelves if self._desk else [])} | self._recently_sent()
        return [it for it in shelves.values() if (it.seconds or it.rows) and not self._has_run_out(it)]

    def _has_run_out(self, shelve: Shelve) -> bool:
        """The detector counts in rows or in the source's own time, so it has the last word."""
        status, updated = self._sources.get(shelve.source), self._updated.get(shelve.source, 0.0)
        return bool(status and status.state != "shelved" and updated > (shelve.time or 0) + SHELVE_APPLIED_S)

    def _recently_sent(self) -> dict[str, Shelve]:
        since = time.time() - SHELVE_REPORTED_S
        return {source: it for source, it in self._expected.items() if (it.time or 0) > since}

    def item_json(self, item_id: str) -> bytes | None:
        with self._lock:
            entry = self._entries.get(item_id)
        return entry.whole if entry else None

    def queue_json(self) -> list[bytes]:
        """Every item that no other has absorbed, the last changed last."""
        with self._lock:
            return [entry.whole for entry in self._entries.values() if not entry.merged]

    def changes(self, board: str, cursor: int) -> Changes:
        """Takes time in proportion to what changed after `cursor`, not to the size of the board."""
        since = cursor if board == self._name else 0
        with self._lock:
            fresh = takewhile(lambda entry: entry.serial > since, reversed(self._entries.values()))
            return Changes(
                board=self._name,
                cursor=self._serial,
                oldest=next((entry.serial for entry in self._entries.values()), 0),
                rows=[(entry.serial, Raw(entry.row)) for entry in fresh],
                desk=self._desk,
                sources=len(self._sources),
                silent=self._silent,
                troubled=self._troubled,
                shelves=self.shelves(),
            )

    def sources(self) -> list[SourceStatus]:
        return list(self._sources.values())

    def source_rows(self) -> list[dict[str, object]]:
        with self._lock:
            sources, updated = self._sources, self._updated
        return [structs.asdict(status) | {"updated": updated[name]} for name, status in sources.items()]

    def scores(self, names: Iterable[str]) -> dict[str, ScoreTrace]:
        with self._lock:
            return {
                name: ScoreTrace(
                    recent[::2].tolist(), recent[1::2].tolist(), status.threshold or 0.0, status.limit or 0.0
                )
                for name in names
                if (status := self._sources.get(name)) and (recent := self._recent[name])
            }

    def _append(self, item_id: str, entry: _Entry) -> None:
        self._drop(item_id)
        self._serial += 1
        self._entries[item_id] = entry._replace(serial=self._serial)
        self._bytes += len(entry.row) + len(entry.whole)
        self._closed += entry.closed

    def _drop(self, item_id: str) -> None:
        if entry := self._entries.pop(item_id, None):
            self._bytes -= len(entry.row) + len(entry.whole)
            self._closed -= entry.closed

    def _trim(self) -> None:
        """Drop the longest unchanged items. An open one moves to the young end while closed ones remain."""
        while len(self._entries) > self._max_items or self._bytes > self._max_bytes:
            item_id, entry = next(iter(self._entries.items()))
            if not entry.closed and self._closed:
                self._append(item_id, entry)
            else:
                self._drop(item_id)
