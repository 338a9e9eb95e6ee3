"""Puts each alerting episode in an item, and looks again at every revision.

An episode shares an item in only two ways: as a view of the item's own event, or as a repeat of it. Either
holds only while the episode tells nothing that the analyst would miss. Otherwise it gets an item of its own.
"""

import numpy as np
from msgspec.structs import replace

from stream_ad.triage import comparison, relations
from stream_ad.triage.items import ranked
from stream_ad.triage.ledger import Group, Ledger, Member
from stream_ad.triage.repeats import Repeats

MOST_EPISODES = 10_000  # of one event, whose ids and sources must fit a Kafka message
YOUNG_S = 120.0  # while an item is young, each revision brings more of its evidence
LONGER = 1.5  # after that, lasting longer is news at this factor, which passes a detector's doubling


class Grouping:
    def __init__(self, ledger: Ledger, repeats: Repeats) -> None:
        self._ledger, self._repeats = ledger, repeats

    def place(self, member: Member, known: Member | None) -> None:
        """Take a new alert, or a revision of `known`."""
        if known is None:
            self._take_new(member)
            return
        member.opened_as = known.opened_as
        if known.is_repeat:
            member.serial = known.serial
            if not self._repeats.extend(member, known):
                self._ledger.drop(self._ledger.index["serial"] == known.serial)
                member.serial = 0
                self._leave_repeats(member, known)
        else:
            self._revise(member, known)

    def pass_time(self) -> None:
        while overdue := self._repeats.overdue():
            self._repeats.uncount(overdue[0])
            self._open_item(self._ledger.occurrence(overdue[0].occurrence))
        self._repeats.end_runs()

    def mark_seen(self, group: Group) -> None:
        """An answer stands for the item as it is now."""
        for member in self._ledger.members_of(group):
            if member.answered_severity is not None:
                member.answered_severity = None
                self._ledger.put(member)

    def release(self, group: Group) -> None:
        """A dismissal was taken back, so the alerts that it demoted go out after all."""
        ledger = self._ledger
        demoted = ledger.members_of(group, demoted=True)
        ledger.drop(ledger.index["demoted"] & (ledger.index["group"] == group.serial))
        if demoted:
            group.run = 0
        group.repeats = 0
        for member in sorted(demoted, key=lambda it: it.episode.start):
            if member.episode.priority == "alert":
                self._take_new(_unplaced(member))

    def _revise(self, member: Member, known: Member) -> None:
        ledger = self._ledger
        group = ledger.groups[known.group]
        promoted = known.episode.priority == "review"
        if group.answered and (
            promoted or not comparison.adds_nothing(member, known, comparison.margin(group))
        ):
            self._supersede(known)
            if not self._join_unanswered([member]):
                self._open_item([member], f"It is item {group.id} again, changed since it was answered.")
            return
        member.serial = known.serial
        if member.episode.kind != known.episode.kind and not self._fit(member, group.serial):
            ledger.drop(ledger.index["serial"] == known.serial)
            ledger.touch(group)
            member.serial = 0
            self._take_new(member)
            return
        member.group = member.occurrence = group.serial
        member.answered_severity = known.known_severity if group.answered else None
        ledger.put(member)
        if group.priority == "review" and not group.answered:
            group.priority, group.raised = "alert", member.episode.raised
        if not _only_lasts(member, known, group):
            ledger.touch(group)
        if not group.answered:
            self._unite(member, group, self._peers(member))

    def _supersede(self, known: Member) -> None:
        """The answered item keeps the episode as it was, closed."""
        ledger = self._ledger
        ledger.drop(ledger.index["serial"] == known.serial)
        ledger.put(replace(known, serial=0, superseded=True, episode=replace(known.episode, state="closed")))
        ledger.touch(ledger.groups[known.group])

    def _peers(self, member: Member, drifts: bool = True) -> list[Member]:
        """One alert from each other occurrence that is a member's event, the nearest onset first."""
        index = self._ledger.index
        related = relations.same_event(index, member)
        if drifts and member.limit:
            related |= relations.same_drift(index, member)
        rows = index[
            related & index["alert"] & ~index["superseded"] & (index["occurrence"] != member.occurrence)
        ]
        rows = rows[np.argsort(np.abs(rows["start"] - member.episode.start), kind="stable")]
        _, firsts = np.unique(rows["occurrence"], return_index=True)
        peers = [self._ledger.members[serial] for serial in rows["serial"][np.sort(firsts)].tolist()]
        return [
            peer
            for peer in peers
            if self._ledger.groups[peer.group].priority == "alert" and self._fit(member, peer.occurrence)
        ]

    def _fit(self, member: Member, *occurrences: int) -> bool:
        rows = self._ledger.index[np.isin(self._ledger.index["occurrence"], occurrences)]
        rows = rows[rows["serial"] != member.serial]
        return len(rows) < MOST_EPISODES and relations.is_one_event(rows, member)

    def _take_new(self, member: Member) -> None:
        if self._join_unanswered([member]):
            return
        for peer in self._peers(member, drifts=False):
            if peer.is_repeat:
                if not self._repeats.extend(member, peer):
                    self._leave_repeats(member, peer)
                return
            if self._join_answered(member, self._ledger.groups[peer.group]):
                return
        if not self._repeats.take([member]):
            self._open_item([member])

    def _leave_repeats(self, member: Member, peer: Member) -> None:
        """A member shows that the occurrence of `peer` is no repeat of its item after all."""
        self._repeats.uncount(peer)
        members = [member, *self._ledger.occurrence(peer.occurrence)]
        self._ledger.drop(self._ledger.index["occurrence"] == peer.occurrence)
        members = [_unplaced(it) for it in members]
        if not (self._join_unanswered(members) or self._repeats.take(members)):
            self._open_item(members)

    def _join_unanswered(self, members: list[Member]) -> bool:
        """The analyst has yet to look at such an item, so any view of its event may join it."""
        peers = self._peers(members[0])
        for peer in peers:
            group = self._ledger.groups[peer.group]
            if not (peer.is_repeat or group.answered) and all(
                self._fit(it, group.serial) for it in members[1:]
            ):
                self._ledger.move(members, group)
                self._unite(members[0], group, peers)
                return True
        return False

    def _join_answered(self, member: Member, group: Group) -> bool:
        """A late view of an answered event is no news, unless it is different or worse."""
        for known in self._ledger.occurrence(group.serial):
            if comparison.adds_nothing(member, known, comparison.margin(group)):
                member.answered_severity = known.known_severity
                self._ledger.move([member], group)
                return True
        return False

    def _unite(self, member: Member, group: Group, peers: list[Member]) -> None:
        """A member may show that other items, or what passed for repeats, are part of its event."""
        ledger = self._ledger
        for peer in peers:
            other = ledger.groups[peer.group]
            if peer.occurrence == group.serial or not self._fit(member, group.serial, peer.occurrence):
                continue
            if peer.is_repeat:
                self._repeats.uncount(peer)
                ledger.move(ledger.occurrence(peer.occurrence), group)
                continue
            group, other = sorted((group, other), key=lambda it: it.serial)
            if not any(it.history or it.occurrences > 1 for it in (group, other)):
                members = ledger.occurrence(other.serial)
                other.merged_into, other.last_episode = group.id, ranked(members)[0].episode
                ledger.touch(other)
                ledger.move(members, group)
            group = ledger.groups[member.group]

    def _open_item(self, members: list[Member], reason: str = "") -> None:
        ledger, lead = self._ledger, ranked(members)[0]
        group = ledger.add_group(ledger.free_id(members[0].episode), "alert", reason)
        group.similar = ledger.similar(lead)
        ledger.move(members, group)


def _unplaced(member: Member) -> Member:
    return replace(member, serial=0, group=0, occurrence=0, demoted=False)


def _only_lasts(member: Member, known: Member, group: Group) -> bool:
    """Whether a revision says only that an old item goes on. A fleet would send such news without end."""
    new, old = member.episode, known.episode
    return (
        new.state == "open"
        and replace(new, revision=old.revision, end=old.end, summary=old.summary) == old
        and YOUNG_S < member.lasted_s < LONGER * (group.sent.end - new.start)
    )
