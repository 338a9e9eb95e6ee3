"""A guard against reading several series of one table as one."""

from collections.abc import Hashable, Sequence

import numpy as np

from stream_ad.errors import UserError
from stream_ad.records import Floats, Ints

_JUDGED_ROWS = 2000


def _take_turns(times: Floats, keys: Ints) -> bool:
    """Whether a few keys each go through the same times."""
    times, keys = times[:_JUDGED_ROWS], keys[:_JUDGED_ROWS]
    if len(keys) < 1.5 * len(np.unique(times)):
        return False
    pairs = set(zip(times.tolist(), keys.tolist(), strict=True))
    return 1 < len(np.unique(keys)) <= len(keys) / 2 and len(pairs) == len(keys)


class SeriesGuard:
    """Stops at a column whose values have a clock each: in turns, or one block of rows after another."""

    def __init__(self, suspects: Sequence[str]) -> None:
        self._suspects = suspects
        self._last: dict[Hashable, tuple[Floats, list[str]]] = {}

    def check(self, source: Hashable, times: Floats, cells: Sequence[tuple[list[str], Ints]]) -> None:
        """`cells` holds each suspect's distinct words, and each row's place among them."""
        if not cells:
            return
        before, last_words = self._last.get(
            source, (np.empty(0), [words[codes[0]] for words, codes in cells])
        )
        self._last[source] = times[-1:].copy(), [words[codes[-1]] for words, codes in cells]
        steps = np.diff(times, prepend=before if len(before) else times[:1])
        turns_back = steps * (1 if (steps > 0).sum() >= (steps < 0).sum() else -1) < 0
        for name, (words, codes), last in zip(self._suspects, cells, last_words, strict=True):
            changes = np.append(words[codes[0]] != last, np.diff(codes) != 0)
            in_blocks = turns_back.any() and changes[turns_back].all() and turns_back[changes].mean() >= 0.3
            if in_blocks or _take_turns(times, codes):
                raise UserError(
                    f"its times repeat for each value of {name!r}, as if it held several sources; "
                    f"give --source-column {name!r}, or --ignore-column {name!r} if it is one"
                )
