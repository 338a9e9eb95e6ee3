"""Several partitions' messages, held until it is safe to say which were sent first."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from stream_ad.service.kafka.columns import Columns

# A producer's batches for different partitions reach their brokers up to this far apart.
HOLD_S = 0.5
MOST_PENDING_MESSAGES = 100_000  # of one partition, beyond which it is not fetched


@dataclass
class _Piece:
    arrived: float
    messages: Columns  # their stamps never go back


@dataclass
class Pending:
    """One partition's messages that are fetched and not yet scored."""

    fetched_to: int
    pieces: deque[_Piece] = field(default_factory=deque)
    count: int = 0
    newest: float = -math.inf  # Kafka's stamp, in milliseconds
    heard: float = -math.inf

    @property
    def position(self) -> int:
        """Of the first message that is not yet scored."""
        return self.pieces[0].messages.offsets[0] if self.pieces else self.fetched_to

    @property
    def is_full(self) -> bool:
        return self.count > MOST_PENDING_MESSAGES

    def add(self, messages: Columns, now: float) -> None:
        messages.stamps = list(accumulate(messages.stamps, max, initial=self.newest))[1:]
        self.pieces.append(_Piece(now, messages))
        self.count, self.newest, self.heard = self.count + len(messages.offsets), messages.stamps[-1], now

    def take(self, before_stamp: float, before_offset: float) -> list[Columns]:
        taken = []
        while self.pieces:
            messages = self.pieces[0].messages
            count = min(
                bisect_left(messages.stamps, before_stamp), bisect_left(messages.offsets, before_offset)
            )
            self.count -= count
            taken += [messages.take(slice(count))] if count else []
            if count < len(messages.offsets):
                self.pieces[0].messages = messages.take(slice(count, None)) if count else messages
                break
            self.pieces.popleft()
        return taken


def safe_stamp(pending: Sequence[Pending], ends: Mapping[int, int], now: float) -> float:
    """No message sent before this is still to come. `ends` has the brokers' word on each partition."""
    # A partition that is behind or still receiving has been heard only up to its newest message.
    open_ended = [
        it
        for at, it in enumerate(pending)
        if it.fetched_to < ends.get(at, math.inf) or now - it.heard < HOLD_S
    ]
    limit = min((it.newest + it.is_full for it in open_ended), default=math.inf)
    # One that has been quiet may be about to get what was sent along with the others' newest.
    fresh = (
        next((p.messages.stamps[0] for p in it.pieces if now - p.arrived < HOLD_S), math.inf)
        for it in pending
    )
    return limit if len(open_ended) == len(pending) else min(limit, *fresh)
