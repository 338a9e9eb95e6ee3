"""Puts each alerting episode in an item, or holds it back as the repeat of a dismissed one."""

import numpy as np

from stream_ad.records import episode_id
from stream_ad.triage import kinship
from stream_ad.triage.ledger import Group, Ledger, Member
from stream_ad.triage.rows import code

FLOOD_EVENTS = 10
FLOOD_S = 600.0
MOST_EPISODES = 10_000  # of one event
MOST_GATHERED = 500  # after which a sequel or a flood goes on in a new item
MOST_HELD = 200
HELD_EXHIBITS = 3


def place(ledger: Ledger, member: Member) -> bool:
    """Take a new or revised alert. Returns whether it was counted as one more repeat."""
    home = None if member.held else ledger.groups.get(member.group)
    if home and kinship.outgrows(member, home):
        _leave(ledger, member, home)
        home = None
    kin = _kin(ledger, member)
    if not home and not any(same_event for _, same_event in kin):
        if original := kinship.dismissed_original(ledger, member):
            return hold(ledger, member, original)
        member.founder = not kin
    if member.held:
        _uncount(ledger, member)
    target = _unite(ledger, member, home, [other for other, _ in kin])
    # What was held back as a repeat turns out to be part of something new.
    index = ledger.index
    held = index["held"] & kinship.family(index, member) & kinship.same_event(index, member)
    for other in ledger.where(held):
        _uncount(ledger, other)
        _move(ledger, [other], target)
    return False


def _unite(ledger: Ledger, member: Member, home: Group | None, kin: list[Member]) -> Group:
    """Bring a member and its kin into one item, as far as the analyst has not handled theirs."""
    homes = {other.group: ledger.groups[other.group] for other in kin}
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
            _absorb(ledger, group, target, kin, member)
    return target


def _would_hide(ledger: Ledger, group: Group, target: Group) -> bool:
    return target.verdict == "normal" and any(kinship.outgrows(it, target) for it in ledger.members_of(group))


def _leave(ledger: Ledger, member: Member, home: Group) -> None:
    """The dismissed item stays as it was judged, and the episode starts afresh."""
    members = ledger.members_of(home)
    if len(members) == 1:
        home.remains = members[0].episode
    ledger.drop(ledger.index["serial"] == member.serial)
    ledger.touch(home)
    member.serial = member.group = 0


def hold(ledger: Ledger, member: Member, original: Group) -> bool:
    """Demote a repeat. Returns whether it counts as a new one, and not as more of the last."""
    if member.held and member.group != original.serial:
        _uncount(ledger, member)
    index = ledger.index
    theirs = index["held"] & (index["group"] == original.serial)
    counted = not (theirs & kinship.same_event(index, member)).any()
    member.group, member.held, member.founder = original.serial, True, False
    ledger.put(member)
    held = ledger.members_of(original, held=True)
    for older in held[:-HELD_EXHIBITS]:
        if older.exhibit:
            older.exhibit = b""
            ledger.put(older)
    if len(held) > MOST_HELD:
        ledger.drop(ledger.index["serial"] == held[0].serial)
    original.repeats += counted
    ledger.touch(original)
    return counted


def release(ledger: Ledger, group: Group) -> None:
    """A dismissal was taken back, so the alerts that it held go out after all."""
    for member in ledger.members_of(group, held=True):
        if member.held and member.episode.priority == "alert":
            place(ledger, member)
    ledger.drop(ledger.index["held"] & (ledger.index["group"] == group.serial))
    group.repeats = 0


def _kin(ledger: Ledger, member: Member) -> list[tuple[Member, bool]]:
    """The alerts whose item may take a member, and whether each is the very same event."""
    index, kin = ledger.index, []
    tight = kinship.same_event(index, member)
    related = (tight | kinship.sequel(index, member)) & kinship.family(index, member)
    related &= ~index["held"] & (index["serial"] != member.serial)
    for serial in np.unique(index["group"][related]).tolist():
        group, inside = ledger.groups[serial], index["group"] == serial
        size, same, ties = np.count_nonzero(inside), tight, related & inside
        if group.priority != "alert" or size >= MOST_EPISODES or kinship.outgrows(member, group):
            continue
        if group.handled and member.episode.kind == "data-quality":
            # The same trouble again is old news; another trouble, or a later one elsewhere, is not.
            same = tight & (index["start"] <= index["start"][inside].min() + kinship.TOGETHER_S)
            ties &= same | (index["source"] == code(member.episode.source)) & (
                index["cause"] == code(member.cause)
            )
        elif group.handled:
            ties &= same
        if size >= MOST_GATHERED:
            ties &= same
        # One member speaks for an ordinary item, so a fleet-wide event costs no more than a small one.
        kin += [
            (other, bool((ties & same).any())) for other in ledger.where(ties, None if group.flood else 1)
        ]
    return kin


def _open_item(ledger: Ledger, member: Member) -> Group:
    index, episode = ledger.index, member.episode
    near = (
        index["founder"] & kinship.family(index, member) & (np.abs(index["start"] - episode.start) < FLOOD_S)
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
    group = ledger.found(free_id(ledger, member), "alert", reason)
    group.flood = bool(flood)
    if len(member.sketch.vector) and not flood:
        group.similar = ledger.memory(member.sketch.space).similar(member.sketch.vector)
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
        np.count_nonzero(index["held"] & (index["group"] == member.group) & kinship.same_event(index, member))
        <= 1
    ):
        original.repeats = max(original.repeats - 1, 0)
    ledger.touch(original)
    member.held, member.group = False, 0


def _move(ledger: Ledger, members: list[Member], target: Group) -> None:
    for member in members:
        member.founder &= member.group in (0, target.serial)
        member.group = target.serial
        ledger.put(member)
    ledger.touch(target)


def _absorb(ledger: Ledger, group: Group, target: Group, kin: list[Member], member: Member) -> None:
    """A flood gives up only the episodes that belong to the event."""
    members = ledger.members_of(group)
    movers = [other for other in kin if other.group == group.serial] if group.flood else members
    if ledger.size(target) + len(movers) > MOST_EPISODES:
        movers = []
    _move(ledger, movers, target)
    if len(movers) == len(members):
        group.merged_into, group.remains = target.id, (members or [member])[0].episode
    ledger.touch(group)
