"""The sources of one area whose clocks agree, taken through event time together."""

import statistics

import numpy as np
from msgspec import Struct

from stream_ad.area.context import Context
from stream_ad.area.grouping import Courses, components, divided
from stream_ad.area.history import LEARNT_BLOCKS, History, Member, Pmu
from stream_ad.area.neighbourhood import Neighbourhood
from stream_ad.features.tick_means import BLOCK_S, Summary

WAIT_S = 20.0  # for a late source; longer than a producer that flushes every 15 s takes
_START_WAIT_S = 10.0  # for the sources that start with the first one
NEAR_BLOCKS = 1800  # an hour: a source whose clock is further off has a timeline of its own
_GROUPING_BLOCKS = 5  # between groupings, at least
_OWN_NEIGHBOURHOOD = 8  # so many newcomers need not join an existing one


class Timeline(Struct):
    area: str  # as the map gives it; "" lets the data decide
    cursor: int  # the next block to compare
    began: float | None = None  # when its first summary came
    histories: dict[str, History] = {}
    neighbourhoods: list[Neighbourhood] = []
    fronts: list[tuple[float, int]] = []  # when most sources had come how far, within the last wait
    due: int = -(2**62)  # a source that has not come this far is not waited for
    grouped: int | None = None  # the block of the last grouping
    retry: int | None = None  # the block at which PMUs without neighbours are tried again

    def is_near(self, block: int) -> bool:
        ahead = (self.cursor <= block <= history.end + NEAR_BLOCKS for history in self.histories.values())
        return abs(block - self.cursor) <= NEAR_BLOCKS or any(ahead)

    def add(self, summary: Summary) -> None:
        history = self.histories.get(summary.source)
        if history is None:
            history = self.histories[summary.source] = History.starting(summary)
            if self.grouped is None:
                self.cursor = min(self.cursor, summary.block)
        was_ready = history.ready is not None
        history.add(summary, self.cursor - LEARNT_BLOCKS)
        if history.ready is not None and not was_ready:
            history.ready = max(history.ready, self.cursor)
        history.heard = None

    def remove(self, source: str, context: Context) -> None:
        for it in self.neighbourhoods:
            for finding in [finding for finding in it.findings if finding.member.pmu.source == source]:
                it.close(finding, self.cursor - 1, context)
            it.members = [member for member in it.members if member.pmu.source != source]
            if it.relation and any(member.pmu.source == source for member in it.relation.members):
                it.relation, it.due = None, self.cursor
            if len(it.members) < 2:
                for finding in it.findings:
                    it.close(finding, self.cursor - 1, context)
        self.neighbourhoods = [it for it in self.neighbourhoods if len(it.members) > 1]
        del self.histories[source]

    def reach(self, now: float | None) -> int:
        """The block up to which all sources have come that are not too late."""
        ends = [history.end for history in self.histories.values()]
        now, live = max(ends) * BLOCK_S if now is None else now, []
        self.began = now if self.began is None else self.began
        for history in self.histories.values():
            history.heard = now if history.heard is None else history.heard
            live += [history.end] * (now - history.heard <= WAIT_S)
        # The median, so that one clock that runs ahead cannot leave all others behind.
        if live and (not self.fronts or statistics.median_low(live) != self.fronts[-1][1]):
            self.fronts.append((now, statistics.median_low(live)))
        while self.fronts and self.fronts[0][0] < now - WAIT_S:
            self.due = self.fronts.pop(0)[1]
        if now - self.began <= _START_WAIT_S:
            return self.cursor
        return min((end for end in ends if end >= self.due), default=self.cursor)

    def advance(self, end: int, context: Context) -> None:
        while self.cursor < end:
            grouping = self._next_grouping()
            if grouping is not None and grouping <= self.cursor:
                self._group(context)
                continue
            stop = end if grouping is None else min(end, grouping)
            for neighbourhood in self.neighbourhoods:
                neighbourhood.advance(self.cursor, stop, context)
            self.cursor = stop

    def _next_grouping(self) -> int | None:
        blocks = [it.ready for it in self.histories.values() if it.ready is not None]
        if self.grouped is None:
            return min(blocks, default=None)
        blocks = [block for block in (*blocks, self.retry) if block is not None and block > self.grouped]
        return max(min(blocks), self.grouped + _GROUPING_BLOCKS) if blocks else None

    def _group(self, context: Context) -> None:
        """Place the PMUs that have no neighbours yet. The others stay together, whatever they report."""
        block = self.grouped = self.cursor
        ready = {
            name: it for name, it in self.histories.items() if it.ready is not None and it.ready <= block
        }
        pmus = sorted(Pmu(source, name) for source, history in ready.items() for name in history.pmus())
        homes = {member.pmu: it for it in self.neighbourhoods for member in it.members}
        new = np.array([row for row, pmu in enumerate(pmus) if pmu not in homes], int)
        self.retry = None
        if not len(new) or len(pmus) < 2:
            return
        members = [Member.of(pmu, ready[pmu.source]) for pmu in pmus]
        age = block - min(it.started for it in ready.values())
        courses = Courses(members, block, self.histories, age)
        links = np.ones((len(new), len(pmus)), bool) if self.area else courses.links(new)
        shapes, rows_of = courses.shapes(), {pmu: row for row, pmu in enumerate(pmus)}
        placed = np.array([pmu in homes for pmu in pmus])
        for group in components(links[:, new] | links[:, new].T):
            near = np.flatnonzero(links[group].any(axis=0) & placed)
            if len(near) and len(group) < _OWN_NEIGHBOURHOOD:
                for row in new[group]:
                    home = homes[pmus[near[np.argmax(shapes[near] @ shapes[row])]]]
                    home.members, home.due = [*home.members, members[row]], block
            elif len(group) > 1:
                self.neighbourhoods.append(Neighbourhood([members[row] for row in new[group]], block))
            else:
                self.retry = block + min(age, LEARNT_BLOCKS)
        self.neighbourhoods = [
            whole if len(parts) == 1 else whole.part([members[row] for row in rows], block)
            for whole in self.neighbourhoods
            for parts in [divided(np.array([rows_of[it.pmu] for it in whole.members]), members, shapes)]
            for rows in parts
        ]
