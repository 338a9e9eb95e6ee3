"""Where a partition is being read, while some sources' snapshots may lie further on."""

from collections.abc import Iterable


class Cursor:
    def __init__(self, offset: int) -> None:
        self.offset = offset  # of the next message
        self.ahead: dict[str, int] = {}  # sources whose messages are skipped, and up to which offset
        self._stops: list[int] = []  # those offsets, in order

    @property
    def replaying(self) -> bool:
        """Until the cursor has passed every snapshot, only input may change the detector."""
        return bool(self._stops)

    @property
    def next_stop(self) -> int | None:
        """Where the next of the sources ahead joins in."""
        return self._stops[0] if self._stops else None

    @property
    def furthest(self) -> int:
        return self._stops[-1] if self._stops else self.offset

    def skip(self, sources: Iterable[str], until: int) -> None:
        self.ahead |= dict.fromkeys(sources, until)
        self._stops = sorted(set(self.ahead.values()))
        self.advance(self.offset)

    def advance(self, offset: int) -> None:
        self.offset = offset
        if self._stops and self._stops[0] <= offset:
            self._stops = [stop for stop in self._stops if stop > offset]
            self.ahead = {name: stop for name, stop in self.ahead.items() if stop > offset}

    def restart(self, offset: int) -> None:
        self.offset, self.ahead, self._stops = offset, {}, []
