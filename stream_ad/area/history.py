"""The recent half-second means of each source."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from stream_ad.features.tick_means import BLOCK_TICKS, Column, Summary
from stream_ad.records import Singles

LEARNT_BLOCKS = 150  # five minutes, like the default baseline
LEAST_BLOCKS = 7  # that anything can be learnt from
_SPARE_TICKS = 64  # so that most blocks are added without a copy


class Pmu(Struct, frozen=True, array_like=True, order=True):
    """Two concentrators may each have a PMU of the same name."""

    source: str
    name: str


class History(Struct):
    columns: tuple[Column, ...]
    started: int  # its first block ever
    first: int  # the first that it still has
    end: int  # the block after its newest
    means: np.ndarray  # (ticks, columns), with room to spare
    heard: float | None = None  # when its newest summary came; None within that step
    ready: int | None = None  # the first block that is compared
    shelved: bool = False

    @classmethod
    def starting(cls, summary: Summary) -> "History":
        return cls(summary.columns, summary.block, summary.block, summary.block, summary.values()[:0].copy())

    def add(self, summary: Summary, keep_from: int) -> None:
        """Blocks that it already has are left as they are."""
        start = max(summary.block, self.end)
        new = summary.values()[(start - summary.block) * BLOCK_TICKS :]
        if not len(new):
            return
        end = start + len(new) // BLOCK_TICKS
        if self.ready is None and not summary.learning:
            self.ready = max(start, self.started + LEAST_BLOCKS)
        if self.shelved and start > self.end:  # it may have been recalibrated meanwhile
            self.means[:], self.shelved = np.nan, False
        if (end - self.first) * BLOCK_TICKS > len(self.means):
            first = min(max(self.first, keep_from), start)
            means = np.full(((end - first) * BLOCK_TICKS + _SPARE_TICKS, new.shape[1]), np.nan, np.float32)
            self.copy_to(means, first, slice(None))
            self.first, self.means = first, means
        self.means[(start - self.first) * BLOCK_TICKS : (end - self.first) * BLOCK_TICKS] = new
        self.end = end

    def copy_to(self, target: Singles, first: int, places: slice | list[int]) -> None:
        """Fill in what it has of the blocks from `first` on."""
        start, end = max(first, self.first), min(first + len(target) // BLOCK_TICKS, self.end)
        if start < end:
            own = self.means[(start - self.first) * BLOCK_TICKS : (end - self.first) * BLOCK_TICKS]
            target[(start - first) * BLOCK_TICKS : (end - first) * BLOCK_TICKS] = own[:, places]

    def last_tick(self, block: int) -> Singles:
        if self.first <= block < self.end:
            row: Singles = self.means[(block + 1 - self.first) * BLOCK_TICKS - 1]
            return row
        return np.full(len(self.columns), np.nan, np.float32)

    def pmus(self) -> list[str]:
        return list(dict.fromkeys(column.pmu for column in self.columns))


class Member(Struct, frozen=True):
    """A PMU, and where its columns are in its source's history."""

    pmu: Pmu
    places: list[int]
    columns: list[Column]

    @classmethod
    def of(cls, pmu: Pmu, history: History) -> "Member":
        places = [place for place, column in enumerate(history.columns) if column.pmu == pmu.name]
        return cls(pmu, places, [history.columns[place] for place in places])


Histories = Mapping[str, History]


def gather(histories: Histories, members: Sequence[Member], first: int, end: int) -> Singles:
    """(ticks, the members' columns) of these blocks, with NaN for what has not come."""
    widths = [len(member.places) for member in members]
    means, column = np.full(((end - first) * BLOCK_TICKS, sum(widths)), np.nan, np.float32), 0
    for member, width in zip(members, widths, strict=True):
        if history := histories.get(member.pmu.source):
            places = slice(None) if width == len(history.columns) else member.places
            history.copy_to(means[:, column : column + width], first, places)
        column += width
    return means
