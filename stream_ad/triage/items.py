"""Writes a group of episodes as the item that the analyst sees."""

import crc32c
import msgspec
from msgspec.structs import replace

from stream_ad.records import Item
from stream_ad.triage.ledger import Evidence, Group, Ledger, Member

MOST_BYTES = 900_000  # Kafka's default limit is 1 MB
MOST_CHANNELS = 24
MOST_SUMMARY = 1_000
EPISODES_WITH_EVIDENCE = 3


def leading(members: list[Member]) -> list[Member]:
    """Most responsible first; of equals, the earliest."""
    return sorted(members, key=lambda it: (-it.embedding.score, it.episode.start, it.episode.id))


def revise(ledger: Ledger, group: Group, forgotten: bool = False) -> Item | None:
    """The item's next revision, unless it would say the same as the last."""
    members = [Member.of(group.last_episode)] if group.last_episode else leading(ledger.members_of(group))
    for member in members[EPISODES_WITH_EVIDENCE:]:
        if member.evidence:
            member.evidence = b""
            ledger.put(member)
    item = _describe(group, members)
    if forgotten:
        item = replace(item, state="closed", reason="Closed to make room, as too many items are open.")
    while len(message := msgspec.json.encode(item)) > MOST_BYTES:
        item = _shorten(item)
    checksum = crc32c.crc32c(message)
    if checksum == group.checksum:
        return None
    group.checksum, group.kind = checksum, item.kind
    group.revision += 1
    return replace(item, revision=group.revision)


def _describe(group: Group, members: list[Member]) -> Item:
    episodes = [member.episode for member in members]
    # The largest swing of an oscillation's item may be the step that set it off.
    headline = next(
        (
            member
            for member in members
            if member.episode.kind in ("oscillation", "tampering")
            and member.episode.severity >= (0.2 if member.episode.frequency_hz else 1) * episodes[0].severity
            and not group.flood
        ),
        members[0],
    )
    shown = [
        msgspec.msgpack.decode(member.evidence, type=Evidence)
        for member in members[:EPISODES_WITH_EVIDENCE]
        if member.evidence
    ] or [Evidence()]
    sources = list(dict.fromkeys(episode.source for episode in episodes))
    channels = dict.fromkeys(channel for episode in episodes[:MOST_CHANNELS] for channel in episode.channels)
    traces = {(trace.source, trace.channel): trace for trace in shown[0].evidence}
    for trace in (other.evidence[0] for other in shown[1:] if other.evidence):
        traces.setdefault((trace.source, trace.channel), trace)
    return Item(
        id=group.id,
        revision=0,
        episodes=[
            member.episode.id for member in sorted(members, key=lambda it: (it.episode.start, it.episode.id))
        ],
        merged_into=group.merged_into,
        priority=group.priority,
        kind=headline.episode.kind,
        state="open" if any(it.state == "open" for it in episodes) and not group.last_episode else "closed",
        start=min(episode.start for episode in episodes),
        raised=min(episode.raised for episode in episodes) if group.raised is None else group.raised,
        end=max(episode.end for episode in episodes),
        sources=sources,
        channels=list(channels)[:MOST_CHANNELS],
        severity=episodes[0].severity,
        frequency_hz=headline.episode.frequency_hz,
        summary=_summary(group, headline, members, len(sources)),
        evidence=list(traces.values()),
        scores=shown[0].scores,
        model=episodes[0].model,
        verdict=group.verdict,
        verdict_by=group.verdict_by,
        note=group.note,
        reason=group.reason,
        similar=group.similar,
        repeats=group.repeats,
        acknowledged_by=group.acknowledged_by,
        accepted=group.accepted,
    )


def _summary(group: Group, headline: Member, members: list[Member], sources: int) -> str:
    if len(members) == 1:
        return headline.episode.summary[:MOST_SUMMARY]
    extent = f"{len(members):,} episodes" + (f" on {sources:,} sources" if sources > 1 else "")
    if group.flood:
        return f"A flood of alerts, {extent}; the worst is {headline.episode.summary[:MOST_SUMMARY]}"
    # Each sort of trouble gets a clause, so that none hides behind the worst.
    sorts: dict[str, str] = {}
    newest = sorted(members, key=lambda member: (member.episode.start, member.episode.id))[-100:]
    for member in [headline, *reversed(newest)]:
        kind = member.episode.kind
        sorts.setdefault(
            member.episode.cause if kind == "data-quality" else kind, member.episode.summary.rstrip(".")
        )
    return f"{'; '.join(list(sorts.values())[:3])[:MOST_SUMMARY]} ({extent})."


def _shorten(item: Item) -> Item:
    """Only outlandish names or traces get here. The lesser half of the largest part goes."""
    parts = {name: getattr(item, name) for name in ("evidence", "scores", "sources", "channels", "episodes")}
    name = max(parts, key=lambda name: len(msgspec.json.encode(parts[name])))
    return replace(item, **{name: None if name == "scores" else parts[name][: len(parts[name]) // 2]})
