"""Puts each alerting episode in an item, or holds it back as the repeat of a dismissed one."""

import numpy as np

from stream_ad.records import episode_id
from stream_ad.triage import relations
from stream_ad.triage.ledger import Group, Ledger, Member
from stream_ad.triage.serial_table import name_code

FLOOD_EVENTS = 10
FLOOD_S = 600.0
MOST_EPISODES = 10_000  # of one event
MOST_GATHERED = 500  # after which a sequel or a flood goes on in a new item
MOST_DEMOTED = 200
DEMOTED_WITH_EVIDENCE = 3


def place(ledger: Ledger, member: Member) -> bool:
    """Take a new or revised alert. Returns whether it was counted as one more repeat."""
    home = None if member.demoted else ledger.groups.get(member.group)
    if home and relations.outgrows(member, home):
        _leave(ledger, member, home)
        home = None
    relatives = _relatives(ledger, member)
    if not home and not any(same_event for _, same_event in relatives):
        if original := relations.dismissed_original(ledger, member):
            return demote(ledger, member, original)
        member.first_of_event = not relatives
    if member.demoted:
        _uncount(ledger, member)
    target = _unite(ledger, member, home, [other for other, _ in relatives])
    # What was demoted back as a repeat turns out to be part of something new.
    index = ledger.index
    demoted = index["demoted"] & relations.family(index, member) & relations.same_event(index, member)
    for other in ledger.where(demoted):
        _uncount(ledger, other)
        _move(ledger, [other], target)
    return False


def _unite(ledger: Ledger, member: Member, home: Group | None, relatives: list[Member]) -> Group:
    """Bring a member and its relatives into one item, as far as the analyst has not handled theirs."""
    homes = {other.group: ledger.groups[other.group] for other in relatives}
    if home:
        homes[home.serial] = home
    target = min(homes.values(), key=lambda it: (it.flood, not it.handled, it.serial), default=None)
    if target is None:
        target = _open_item(ledger, member)
    elif home and (home.handled or target.flood or _would_hide(ledger, home, target)):
        target = home
    _move(ledger, [member], target)
    for group in homes.values():
        if not (group is target or group.handled or target.flood or _would_hide(ledger, group, target)):
            _absorb(ledger, group, target, relatives, member)
    return target


def _would_hide(ledger: Ledger, group: Group, target: Group) -> bool:
    return target.verdict == "normal" and any(
        relations.outgrows(it, target) for it in ledger.members_of(group)
    )


def _leave(ledger: Ledger, member: Member, home: Group) -> None:
    """The dismissed item stays as it was judged, and the episode starts afresh."""
    members = ledger.members_of(home)
    if len(members) == 1:
        home.last_episode = members[0].episode
    ledger.drop(ledger.index["serial"] == member.serial)
    ledger.touch(home)
    member.serial = member.group = 0


def demote(ledger: Ledger, member: Member, original: Group) -> bool:
    """Demote a repeat. Returns whether it counts as a new one, and not as more of the last."""
    if member.demoted and member.group != original.serial:
        _uncount(ledger, member)
    index = ledger.index
    theirs = index["demoted"] & (index["group"] == original.serial)
    counted = not (theirs & relations.same_event(index, member)).any()
    member.group, member.demoted, member.first_of_event = original.serial, True, False
    ledger.put(member)
    demoted = ledger.members_of(original, demoted=True)
    for older in demoted[:-DEMOTED_WITH_EVIDENCE]:
        if older.evidence:
            older.evidence = b""
            ledger.put(older)
    if len(demoted) > MOST_DEMOTED:
        ledger.drop(ledger.index["serial"] == demoted[0].serial)
    original.repeats += counted
    ledger.touch(original)
    return counted


def release(ledger: Ledger, group: Group) -> None:
    """A dismissal was taken back, so the alerts that it demoted go out after all."""
    for member in ledger.members_of(group, demoted=True):
        if member.demoted and member.episode.priority == "alert":
            place(ledger, member)
    ledger.drop(ledger.index["demoted"] & (ledger.index["group"] == group.serial))
    group.repeats = 0


def _relatives(ledger: Ledger, member: Member) -> list[tuple[Member, bool]]:
    """The alerts whose item may take a member, and whether each is the very same event."""
    index, relatives = ledger.index, []
    tight = relations.same_event(index, member)
    related = (tight | relations.sequel(index, member)) & relations.family(index, member)
    related &= ~index["demoted"] & (index["serial"] != member.serial)
    for serial in np.unique(index["group"][related]).tolist():
        group, inside = ledger.groups[serial], index["group"] == serial
        size, same, ties = np.count_nonzero(inside), tight, related & inside
        if group.priority != "alert" or size >= MOST_EPISODES or relations.outgrows(member, group):
            continue
        if group.handled and member.episode.kind == "data-quality":
            # The same trouble again is old news; another trouble, or a later one elsewhere, is not.
            same = tight & (index["start"] <= index["start"][inside].min() + relations.TOGETHER_S)
            ties &= same | (index["source"] == name_code(member.episode.source)) & (
                index["cause"] == name_code(member.episode.cause)
            )
        elif group.handled:
            ties &= same
        if size >= MOST_GATHERED:
            ties &= same
        # One member speaks for an ordinary item, so a fleet-wide event costs no more than a small one.
        relatives += [
            (other, bool((ties & same).any())) for other in ledger.where(ties, None if group.flood else 1)
        ]
    return relatives


def _open_item(ledger: Ledger, member: Member) -> Group:
    index, episode = ledger.index, member.episode
    near = (
        index["first_of_event"]
        & relations.family(index, member)
        & (np.abs(index["start"] - episode.start) < FLOOD_S)
    )
    flood = np.count_nonzero(near) >= FLOOD_EVENTS
    if flood:
        for serial in np.unique(index["group"][near]).tolist():
            group = ledger.groups[serial]
            if group.flood and not group.handled and ledger.size(group) < MOST_GATHERED:
                return group
        reason = f"More than {FLOOD_EVENTS} unrelated alerts came within 10 minutes; the rest gather here."
    elif episode.kind == "data-quality":
        reason = "Data was lost or could not be trusted."
    else:
        reason = "The score passed the source's alert limit."
    group = ledger.add_group(free_id(ledger, member), "alert", reason)
    group.flood = bool(flood)
    if len(member.embedding.vector) and not flood:
        group.similar = ledger.judged_items(member.embedding.space, len(member.embedding.vector)).similar(
            member.embedding.vector
        )
    return group


def free_id(ledger: Ledger, member: Member) -> str:
    """The episode's own id, unless an item that it has left still bears that."""
    item_id = member.episode.id
    while item_id in ledger.items:
        item_id = episode_id(member.episode.source, member.episode.start, item_id)
    return item_id


def _uncount(ledger: Ledger, member: Member) -> None:
    original, index = ledger.groups[member.group], ledger.index
    if (
        np.count_nonzero(
            index["demoted"] & (index["group"] == member.group) & relations.same_event(index, member)
        )
        <= 1
    ):
        original.repeats = max(original.repeats - 1, 0)
    ledger.touch(original)
    member.demoted, member.group = False, 0


def _move(ledger: Ledger, members: list[Member], target: Group) -> None:
    for member in members:
        member.first_of_event &= member.group in (0, target.serial)
        member.group = target.serial
        ledger.put(member)
    ledger.touch(target)


def _absorb(ledger: Ledger, group: Group, target: Group, relatives: list[Member], member: Member) -> None:
    """A flood gives up only the episodes that belong to the event."""
    members = ledger.members_of(group)
    movers = [other for other in relatives if other.group == group.serial] if group.flood else members
    if ledger.size(target) + len(movers) > MOST_EPISODES:
        movers = []
    _move(ledger, movers, target)
    if len(movers) == len(members):
        group.merged_into, group.last_episode = target.id, (members or [member])[0].episode
    ledger.touch(group)
