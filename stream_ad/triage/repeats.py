"""Later occurrences of an item's trouble: listed with it as chatter, or demoted if it was dismissed.

An occurrence is the episodes of one event. It is a repeat only while each repeats an episode of the item.
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_ad.triage import comparison
from stream_ad.triage.budget import Budget
from stream_ad.triage.items import ranked
from stream_ad.triage.ledger import LOST_DATA, Group, Ledger, Member
from stream_ad.triage.policy.memory import difference
from stream_ad.triage.relations import of_source, same_event


class Chatter(NamedTuple):
    """Trouble is chatter from its `times`-th occurrence, if each came within `apart_s` of the last."""

    times: int
    apart_s: float


# ISA-18.2 calls an alarm chattering at three in a minute. Two of anything are still two things that happened.
EVENT_CHATTER = Chatter(3, 120.0)
CONDITION_CHATTER = Chatter(3, 600.0)  # a level that hovers at a limit crosses it every few minutes
OSCILLATION_CHATTER = Chatter(2, 60.0)  # its frequency tells that it is the same one
LOSS_CHATTER = Chatter(3, 3600.0)  # a poor link
APART_WINDOWS = 3  # for slow sources
QUIET_S = 600.0  # the least pause that ends chatter once it has begun
SMALLEST_SHARE = 0.5  # of an event's size: smaller ones that follow it are not that event again
LATE_CLOSING_S = 60.0  # the detector closes an episode only once it is sure of the end
MOST_TRIED = 8  # of a source's recent or judged items, which bounds what an episode costs on a busy one
TOLD_IN_FULL = 4  # repeats of a run that keep their evidence and revise the item; later, each doubling does
MOST_EPISODES = 500  # of an item's listed repeats, and of its demoted ones: about 1 MB


def chatter_of(member: Member) -> Chatter:
    if member.family == LOST_DATA:
        rule = LOSS_CHATTER
    elif member.episode.kind == "oscillation":
        rule = OSCILLATION_CHATTER
    else:
        rule = CONDITION_CHATTER if member.episode.condition else EVENT_CHATTER
    return rule._replace(apart_s=max(rule.apart_s, APART_WINDOWS * member.step_s))


def _quiet_s(member: Member) -> float:
    return max(QUIET_S, chatter_of(member).apart_s)


def _is_lastingly_dismissed(member: Member) -> bool:
    """A limit that is passed or data that are lost tomorrow are news, whatever was said today."""
    return len(member.embedding.vector) > 0 and member.family != LOST_DATA and not member.limit


class Repeats:
    def __init__(self, ledger: Ledger, clock: Budget, counts: Counter[str]) -> None:
        self._ledger, self._clock, self._counts = ledger, clock, counts

    def extend(self, member: Member, peer: Member) -> bool:
        """Put a new or revised episode in the repeat that `peer` is in, if it is a repeat too."""
        group = self._ledger.groups[peer.group]
        original = self._original(member, group, peer.occurrence, peer.demoted)
        if original:
            self._put(member, original, group, peer.occurrence, peer.demoted)
            self._changed(group, group.run <= TOLD_IN_FULL)
        return original is not None

    def take(self, members: list[Member]) -> bool:
        """Make an occurrence a repeat of some item, if it is one."""
        for group, between in self._possible_items(members[0]):
            originals = [self._original(it, group, 0, group.dismissed) for it in members]
            if all(originals):
                for other in between:
                    self._fold(other, group)
                self._add(members, [it for it in originals if it], group)
                return True
        return False

    def demote_candidate(self, member: Member) -> bool:
        ledger, group = self._ledger, self._nearest_dismissed(member)
        if group is None:
            return False
        index = ledger.index
        peers = ledger.where(
            same_event(index, member) & index["demoted"] & (index["group"] == group.serial), 1
        )
        if peers:
            return self.extend(member, peers[0])
        original = self._original(member, group, 0, demoted=True)
        if original:
            self._add([member], [original], group)
        return original is not None

    def uncount(self, member: Member) -> None:
        """The repeat that a member is in turns out to be none."""
        group = self._ledger.groups[member.group]
        if member.demoted:
            group.repeats = max(group.repeats - 1, 0)
        else:
            group.occurrences -= 1
        group.run = max(group.run - 1, 0)
        self._ledger.touch(group)

    def overdue(self) -> list[Member]:
        """Of the open repeats that have outlasted their original, the first. A silence sends no revisions."""
        return self._ledger.where(self._ledger.index["due"] < self._clock.now, 1)

    def end_runs(self, now: float | None = None) -> None:
        """An item whose repeats have stopped gets their final count, and closes."""
        now = self._clock.now if now is None else now
        for serial in sorted(it.serial for it in self._ledger.running.values() if it.run_ends <= now):
            group = self._ledger.groups[serial]
            group.run, group.run_ends = 0, math.inf
            self._ledger.touch(group)

    def _original(self, member: Member, group: Group, occurrence: int, demoted: bool) -> Member | None:
        """The episode of an item that a member repeats.

        Chatter is measured against its first occurrence, so that it cannot creep up. A dismissal stands for
        all that the item listed.
        """
        index = self._ledger.index
        shown = (index["group"] == group.serial) & of_source(index, member) & ~index["demoted"]
        shown &= index["occurrence"] != occurrence if group.dismissed else index["occurrence"] == group.serial
        needs_likeness = len(member.embedding.vector) > 0 and (demoted or not member.episode.cause)
        for known in self._ledger.where(shown):
            if (
                comparison.is_repeat(member, known, comparison.margin(group))
                and not (demoted and comparison.goes_the_other_way(member, known))
                and (not needs_likeness or comparison.looks_alike(member, known))
            ):
                return known
        return None

    def _possible_items(self, member: Member) -> Iterator[tuple[Group, list[Group]]]:
        """Items that a member may repeat, each with the later items that would then be repeats of it too."""
        if _is_lastingly_dismissed(member) and (dismissed := self._nearest_dismissed(member)):
            yield dismissed, []
        for group in self._recent_items(member, member.episode.start, _quiet_s(member)):
            takes_repeats = not _is_lastingly_dismissed(member) if group.dismissed else group.occurrences > 1
            if takes_repeats:
                yield group, []
        rule = chatter_of(member)
        for last in self._recent_items(member, member.episode.start, rule.apart_s):
            if last.dismissed or last.occurrences > 1:
                continue
            if rule.times == 2:
                yield last, []
                continue
            onset = min(it.episode.start for it in self._ledger.occurrence(last.serial))
            for first in self._recent_items(member, onset, rule.apart_s):
                may_gather = (
                    first is not last and not first.dismissed and self._original(member, first, 0, False)
                )
                if may_gather and self._is_same_again(last, first):
                    yield first, [last]

    def _recent_items(self, member: Member, time: float, within_s: float) -> list[Group]:
        """The alerts that had a member's trouble at most so long before a time, newest first."""
        index, groups = self._ledger.index, dict[int, Group]()
        since = index["end"] if member.episode.condition else index["start"]
        near = (index["start"] < time) & (since >= time - within_s)
        near &= of_source(index, member) & index["alert"] & ~index["superseded"]
        for known in reversed(self._ledger.where(near)):
            if known.group not in groups and comparison.is_same_trouble(member, known):
                groups[known.group] = self._ledger.groups[known.group]
                if len(groups) == MOST_TRIED:
                    break
        return [group for group in groups.values() if group.priority == "alert"]

    def _is_same_again(self, later: Group, first: Group) -> bool:
        """Each must be like the other, or a trip would gather the small dips that follow it."""
        again, lead = self._ledger.occurrence(later.serial), ranked(self._ledger.occurrence(first.serial))[0]
        return (
            not later.history
            and all(self._original(it, first, later.serial, demoted=False) for it in again)
            and any(
                it.episode.source == lead.episode.source
                and comparison.is_no_news(lead, it, 1 / SMALLEST_SHARE)
                for it in again
            )
        )

    def _nearest_dismissed(self, member: Member) -> Group | None:
        """The nearest judged look-alike decides, so a later `anomaly` overrules a dismissal."""
        index = self._ledger.index
        judged = [
            known
            for known in self._ledger.where(of_source(index, member) & index["labelled"] & ~index["demoted"])
            if known.embedding.space == member.embedding.space and comparison.is_same_trouble(member, known)
        ]
        if not judged:
            return None
        differences = difference(np.array([it.embedding.vector for it in judged]), member.embedding.vector)
        # Of equals, the later one decides.
        for place in np.lexsort((-np.arange(len(judged)), differences))[:MOST_TRIED]:
            known = judged[place]
            if comparison.is_repeat(member, known, comparison.NOISE) and comparison.looks_alike(
                member, known
            ):
                group = self._ledger.groups[known.group]
                return group if group.dismissed else None
        return None

    def _fold(self, later: Group, group: Group) -> None:
        members = self._ledger.occurrence(later.serial)
        later.merged_into, later.last_episode = group.id, ranked(members)[0].episode
        self._ledger.touch(later)
        originals = [self._original(it, group, later.serial, demoted=False) for it in members]
        self._add(members, [it for it in originals if it], group)

    def _add(self, members: list[Member], originals: list[Member], group: Group) -> None:
        if group.dismissed:
            group.repeats += 1
            self._counts["demoted"] += 1
        else:
            group.occurrences += 1
        group.run, group.run_ends = group.run + 1, self._clock.now + _quiet_s(members[0])
        occurrence = self._ledger.next_serial()
        for member, original in zip(members, originals, strict=True):
            self._put(member, original, group, occurrence, group.dismissed)
        self._drop_oldest(group)
        self._changed(group, group.run <= TOLD_IN_FULL or group.run.bit_count() == 1)

    def _put(self, member: Member, original: Member, group: Group, occurrence: int, demoted: bool) -> None:
        member.group, member.occurrence, member.demoted = group.serial, occurrence, demoted
        member.answered_severity, member.due = None, math.inf
        if member.episode.state == "open":
            left_s = comparison.longest_s(original, comparison.margin(group)) - member.lasted_s
            member.due = self._clock.now + left_s + LATE_CLOSING_S
        if group.run > TOLD_IN_FULL:
            member.evidence = b""
        self._ledger.put(member)

    def _changed(self, group: Group, send: bool) -> None:
        (self._ledger.touch if send else self._ledger.save)(group)

    def _drop_oldest(self, group: Group) -> None:
        """They stay in the count. The worst, the newest and those still open are kept."""
        index = self._ledger.index
        repeats = (index["group"] == group.serial) & (index["occurrence"] != group.serial)
        repeats &= index["demoted"] == group.dismissed
        if np.count_nonzero(repeats) <= MOST_EPISODES:
            return
        occurrences = np.sort(index["occurrence"][repeats])
        kept = [
            ranked(self._ledger.where(repeats))[0].occurrence,
            *index["occurrence"][np.isinf(index["end"])],
        ]
        old = index["occurrence"] < occurrences[-(MOST_EPISODES // 2)]
        self._ledger.drop(repeats & old & ~np.isin(index["occurrence"], kept))
