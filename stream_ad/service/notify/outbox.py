"""What one receiver has yet to be told, and when it may be. It does no I/O."""

import math
from collections import OrderedDict
from dataclasses import dataclass
from typing import Literal, NamedTuple

from stream_ad.records import Item

Change = Literal["new", "worse", "closed"]

MOST_ITEMS = 20_000  # over three times as many as the desk remembers, and so can still revise
WORSE_EVERY_S = 5.0  # an event grows for some seconds, with a revision at each step
FIRST_RETRY_S, LAST_RETRY_S = 1.0, 30.0
GIVE_UP_S = 86_400.0  # what a receiver always rejects must not be tried for ever


class Pace(NamedTuple):
    """So many messages at once, and then one every so often."""

    burst: int
    every_s: float
    digests: bool  # whether one message may tell of many items


@dataclass
class Notice:
    """All that happened to an item since the receiver was last told, as one message."""

    item: Item
    change: Change
    offset: int  # on the queue topic, of the first revision that it stands for
    since: float
    not_before: float = -math.inf
    failures: int = 0

    @property
    def key(self) -> str:
        """The same for a message that is sent twice."""
        return f"{self.item.id}-{self.item.worsened}-{self.item.state}"


@dataclass
class _Told:
    worsened: int
    is_open: bool
    worse_at: float = -math.inf


class Outbox:
    def __init__(self, pace: Pace) -> None:
        self.waiting: dict[str, Notice] = {}
        self.given_up = 0
        self._pace = pace
        self._told: OrderedDict[str, _Told] = OrderedDict()
        self._next_free = -math.inf  # when the burst will be whole again
        self._retry_at, self._retry_s = -math.inf, FIRST_RETRY_S

    def recall(self, item: Item) -> Change | None:
        """Take a revision as told. Returns what was news in it."""
        if item.priority != "alert":
            return None
        is_open, told = item.state == "open", self._told.get(item.id)
        if told is None:
            self._told[item.id] = _Told(item.worsened, is_open)
            if len(self._told) > MOST_ITEMS:
                self._told.popitem(last=False)
            return None if item.merged_into else "new"
        self._told.move_to_end(item.id)
        if item.worsened > told.worsened and not item.merged_into:
            told.worsened, told.is_open = item.worsened, is_open
            return "worse"
        if told.is_open and not is_open:
            told.is_open = False
            return "closed"
        return None

    def add(self, item: Item, offset: int, now: float) -> None:
        change, notice = self.recall(item), self.waiting.get(item.id)
        if notice and notice.change == "new" and item.merged_into and not notice.failures:
            del self.waiting[item.id]  # the item that absorbed it tells of it
        elif notice:
            notice.item = item
            if change == "worse" and notice.change == "closed":
                notice.change = change
        elif change:
            not_before = self._told[item.id].worse_at + WORSE_EVERY_S if change == "worse" else -math.inf
            self.waiting[item.id] = Notice(item, change, offset, now, not_before)
            if len(self.waiting) > MOST_ITEMS:
                self._give_up(next(iter(self.waiting.values())))

    def first_offset(self) -> int | None:
        """A restart must read again from here."""
        return min((notice.offset for notice in self.waiting.values()), default=None)

    def due(self, now: float) -> list[Notice]:
        """What the next message tells. New alerts come first, the newest first, so a backlog delays none."""
        free = self._pace.burst - math.ceil(max(0.0, self._next_free - now) / self._pace.every_s)
        if free < 1 or now < self._retry_at:
            return []
        ready = [notice for notice in self.waiting.values() if notice.not_before <= now]
        ready.sort(key=lambda it: (it.failures, it.change == "closed", -it.offset))
        # A digest takes over before single messages have spent the burst, which new alerts may need.
        return ready if self._pace.digests and len(ready) > free // 2 else ready[:1]

    def delivered(self, notices: list[Notice], now: float) -> None:
        self._next_free = max(self._next_free, now) + self._pace.every_s
        self._retry_s = FIRST_RETRY_S
        for notice in notices:
            del self.waiting[notice.item.id]
            if notice.change == "worse" and (told := self._told.get(notice.item.id)):
                told.worse_at = now

    def failed(self, notices: list[Notice], now: float) -> None:
        """Both back off: the receiver, which may be down, and each notice, which it may reject."""
        for notice in notices:
            is_first, notice.failures = not notice.failures, notice.failures + 1
            notice.not_before = now + min(FIRST_RETRY_S * 2 ** min(notice.failures - 1, 10), LAST_RETRY_S)
            if not is_first and now - notice.since > GIVE_UP_S:
                self._give_up(notice)
        if len(self.waiting) > len(notices):
            self._retry_at, self._retry_s = now + self._retry_s, min(2 * self._retry_s, LAST_RETRY_S)

    def _give_up(self, notice: Notice) -> None:
        del self.waiting[notice.item.id]
        self.given_up += 1
