"""How many reviews may go out now."""

import math

from msgspec import Struct

HOUR_S = 3600.0
SAVED_S = 10.0  # of unused budget, so that callers need not step at the exact moment


class Budget(Struct):
    """Evenly paced, and never more than `per_hour` in any sliding hour."""

    now: float = -math.inf  # never runs backwards
    skew_s: float = 0.0
    due: float = -math.inf
    spent: list[tuple[float, int]] = []

    def advance(self, clock: float) -> None:
        if clock + self.skew_s < self.now - HOUR_S:  # the clock was set back; waiting for it could take days
            self.skew_s = self.now - clock
        self.now = max(self.now, clock + self.skew_s)
        while self.spent and self.spent[0][0] < self.now - HOUR_S:
            del self.spent[0]

    def left(self, per_hour: float) -> int:
        if per_hour < 1:
            return int(per_hour > 0 and self.now >= self.due and not self.spent)
        return max(int(per_hour) - sum(count for _, count in self.spent), 0)

    def allowed(self, per_hour: float) -> int:
        if self.now < self.due or not per_hour:
            return 0
        return min(1 + int(min(self.now - self.due, SAVED_S) * per_hour / HOUR_S), self.left(per_hour))

    def spend(self, per_hour: float, count: int) -> None:
        if not count:
            return
        self.due = max(self.due, self.now - SAVED_S) + count * HOUR_S / per_hour
        if self.spent and int(self.spent[-1][0]) == int(self.now):  # an entry a second bounds the list
            count += self.spent.pop()[1]
        self.spent.append((self.now, count))
