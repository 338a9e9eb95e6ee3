"""When two episodes are one event, and when one repeats or is covered by another."""

import numpy as np

from stream_ad.records import Flags
from stream_ad.triage.ledger import Group, Ledger, Member
from stream_ad.triage.policy.memory import difference
from stream_ad.triage.serial_table import name_code

TOGETHER_S = 2.5  # a disturbance crosses a continent in about two seconds
FOLLOW_S = 10.0
RINGING_S = 60.0  # an oscillation may sink below the limit and come back
RECUR_S = 3600.0
AFTERMATH_S = 30.0
REVIEW_PAUSE_S = 600.0
ALIKE = {"alert": 0.35, "review": 0.2}  # candidates lie close to the noise, and so to each other
LARGER = 2.0
LONGER = 3.0


def together_s(member: Member) -> float:
    return max(TOGETHER_S, 1.5 * member.step_s)


def _own(index: np.ndarray, member: Member) -> Flags:
    own: Flags = index["source"] == name_code(member.episode.source)
    return own


def _overlaps(index: np.ndarray, member: Member, slack_s: float) -> Flags:
    overlaps: Flags = (index["start"] <= member.end + slack_s) & (
        index["end"] >= member.episode.start - slack_s
    )
    return overlaps


def _in_tune(index: np.ndarray, member: Member, slack_s: float) -> Flags:
    frequency_hz = member.episode.frequency_hz or np.nan
    same = np.abs(index["frequency_hz"] - frequency_hz) <= 0.02 + 0.015 * (
        index["frequency_hz"] + frequency_hz
    )
    return _overlaps(index, member, slack_s) & same  # type: ignore[no-any-return]


def family(index: np.ndarray, member: Member) -> Flags:
    """The alerts that a member may share an item with."""
    alike: Flags = index["alert"] & (index["quality"] == (member.episode.kind == "data-quality"))
    return alike


def same_event(index: np.ndarray, member: Member) -> Flags:
    at_once = np.abs(index["start"] - member.episode.start) <= together_s(member)
    same: Flags = (at_once | _in_tune(index, member, 0)) & (member.episode.clocked | _own(index, member))
    return same


def sequel(index: np.ndarray, member: Member) -> Flags:
    """A weaker tie than `same_event`. An onset during another episode is a second event, and no sequel."""
    if member.episode.kind == "data-quality":
        return _own(index, member) & _overlaps(index, member, RECUR_S)
    pause_s = np.maximum(member.episode.start - index["end"], index["start"] - member.end)
    follows: Flags = (pause_s >= 0) & (pause_s <= max(FOLLOW_S, 3 * member.step_s)) & _own(index, member)
    return follows | _in_tune(index, member, RINGING_S)


def outgrows(member: Member, group: Group) -> bool:
    """Whether a member is much larger than the item was when it was dismissed."""
    return group.verdict == "normal" and bool(
        group.label and member.embedding.score > group.label.score + np.log(LARGER)
    )


def _looks_like(member: Member, other: Member) -> bool:
    episode, known = member.episode, other.episode
    return (
        member.embedding.space == other.embedding.space
        and len(member.embedding.vector) > 0
        and set(episode.channels[:1]) <= set(known.channels)
        and episode.severity <= LARGER * known.severity
        and bool(difference(other.embedding.vector, member.embedding.vector) <= ALIKE[episode.priority])
    )


def _repeats(member: Member, other: Member) -> bool:
    episode, known = member.episode, other.episode
    tones = (episode.frequency_hz, known.frequency_hz)
    return (
        episode.kind in other.kinds
        and episode.end - episode.start <= LONGER * (known.end - known.start) + AFTERMATH_S
        and not (tones[0] and tones[1] and abs(tones[0] / tones[1] - 1) > 0.1)
        and _looks_like(member, other)
    )


def dismissed_original(ledger: Ledger, member: Member) -> Group | None:
    """The dismissed item that a member repeats. The nearest judged look-alike decides."""
    index = ledger.index
    judged = [
        other
        for other in ledger.where(_own(index, member) & index["labelled"] & ~index["demoted"])
        if other.embedding.space == member.embedding.space
    ]
    if not judged:
        return None
    differences = difference(np.array([other.embedding.vector for other in judged]), member.embedding.vector)
    # Of equals, the later one decides.
    for place in np.lexsort((-np.arange(len(judged)), differences))[:8]:
        if _repeats(member, judged[place]):
            group = ledger.groups[judged[place].group]
            return group if group.verdict == "normal" else None
    return None


def is_covered(index: np.ndarray, member: Member) -> bool:
    """Whether some item already shows a candidate's moment."""
    start, end, own = member.episode.start, member.episode.end, _own(index, member)
    margin_s, after_s = together_s(member), max(AFTERMATH_S, 3 * member.step_s)
    at_onset = (end >= index["start"] - margin_s) & (start <= index["start"] + margin_s)
    at_end = (end >= index["end"] - margin_s) & (start <= index["end"] + after_s)
    during = (end >= index["start"] - margin_s) & (start <= index["end"] + after_s)
    early = start <= np.minimum(index["end"], index["start"] + after_s) + margin_s
    # A channel may stay lost for months, which must not blind the rest of its source.
    here = np.where(index["quality"], at_onset | at_end, np.where(index["alert"], during, during & early))
    elsewhere = (
        np.where(index["alert"], during & early, at_onset) & ~index["quality"] & member.episode.clocked
    )
    return bool(np.where(own, here, elsewhere & (index["alert"] | ~index["demoted"])).any())


def continued_review(ledger: Ledger, member: Member) -> Group | None:
    """The review of the lasting event of which a candidate is one more stretch."""
    index, start = ledger.index, member.episode.start
    for other in ledger.where(_own(index, member) & ~index["alert"] & ~index["demoted"])[-16:]:
        group = ledger.groups[other.group]
        if group.reviewed_span[0] - REVIEW_PAUSE_S <= start <= group.reviewed_span[
            1
        ] + REVIEW_PAUSE_S and _looks_like(member, other):
            return group
    return None
