"""An item's history, and when an answer conflicts with what has happened since its sender looked."""

from collections.abc import Sequence

from msgspec.structs import replace

from stream_ad.records import Accept, Acknowledge, Answer, HistoryEntry, Item, Verdict
from stream_ad.triage.ledger import Group

MOST_NAME = 200
MOST_NOTE = 65_536  # no topic or route lets a longer one in
MOST_HISTORY = 200  # entries; a program that answers in a loop must not fill the desk
MOST_HISTORY_NOTES = 200_000  # characters, so that the item still fits a Kafka message
_DROPPED = HistoryEntry(
    type="verdict", time=None, refused="Older entries were dropped to keep the item small."
)
_TYPES = {Verdict: "verdict", Acknowledge: "acknowledge", Accept: "accept"}


def takes_back(answer: Answer) -> bool:
    return answer.verdict is None if isinstance(answer, Verdict) else answer.undo


def replaces_note(answer: Answer) -> bool:
    """A verdict that names no revision replaces the last one whole, as other tools expect."""
    return bool(answer.note) or (isinstance(answer, Verdict) and answer.revision is None)


def conflict(answer: Answer, history: Sequence[HistoryEntry], worsened: int) -> str:
    """Why an answer must not count, or an empty string."""
    if answer.revision is None:
        return ""
    for entry in reversed(history):
        if entry.revision <= answer.revision:
            break
        own = bool(answer.session) and entry.session == answer.session
        if entry.type == _TYPES[type(answer)] and not entry.refused and not own:
            return f"{entry.by or 'someone else'} has answered since revision {answer.revision}"
    if worsened > answer.revision and not takes_back(answer):
        return f"the item has become worse since revision {answer.revision}"
    return ""


def why_not_acceptable(item: Item) -> str:
    """Only a level that is still there can be accepted, and a new layout of channels."""
    is_layout = item.kind == "data-quality" and (not item.causes or "layout" in item.causes)
    return "" if item.state == "open" or is_layout else "the item is closed, so there is no level to accept"


def entry_for(answer: Answer, group: Group, now: float) -> HistoryEntry | None:
    """What an answer adds to the history. One that has been taken before adds nothing."""
    if answer.id != group.id and answer.revision is not None:  # a revision of an item that was absorbed
        answer = replace(answer, revision=0)
    entry = HistoryEntry(
        type=_TYPES[type(answer)],  # type: ignore[arg-type]
        time=round(now, 3),
        by=answer.by[:MOST_NAME],
        verdict=answer.verdict if isinstance(answer, Verdict) else None,
        undo=takes_back(answer),
        note=answer.note[:MOST_NOTE],
        revision=group.revision + 1,
        # The detector obeys an accept without asking the desk, so the item must show it.
        refused="" if isinstance(answer, Accept) else conflict(answer, group.history, group.sent.worsened),
        act=answer.act[:MOST_NAME],
        session=answer.session[:MOST_NAME],
    )
    if entry.act:
        return None if any(it.act == entry.act for it in group.history) else entry
    last = next((it for it in reversed(group.history) if it.type == entry.type), None)
    return None if last and replace(last, time=entry.time, revision=entry.revision) == entry else entry


def bounded(history: list[HistoryEntry]) -> list[HistoryEntry]:
    """Entries without a note go first, the oldest of them first."""
    kept = [entry for entry in history if entry != _DROPPED]
    while sum(len(entry.note) for entry in kept) > MOST_HISTORY_NOTES:
        kept.remove(next(entry for entry in kept if entry.note))
    while len(kept) > MOST_HISTORY:
        kept.remove(next((entry for entry in kept[: MOST_HISTORY // 2] if not entry.note), kept[0]))
    return kept if len(kept) == len(history) else [_DROPPED, *kept]
