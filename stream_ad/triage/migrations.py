"""Brings what earlier releases stored up to today's formats.

These work on plain data and keep their own copy of every name, since today's types will change.
"""

import re
from typing import Any

from msgspec.structs import replace

from stream_ad.records import Episode

# Format 1 named a loss of data only in its sentence, by these endings.
_CAUSES_1 = {
    "gap": r"no records (for [^:]*|are arriving)|records stopped arriving, and have resumed",
    "stray": r"the clock jumped [^:]* for a moment",
    "jump": r"the clock jumped back by [^:]*",
    "rate": r"the reporting rate changed to \S+ records a second",
    "layout": r"accept this item to learn the new layout",
    "flagged": r"and still scored",
    "missing": r" missing",
    "rejected": r" marked unusable by the status word",
    "frozen": r" frozen",
    "stuck": r" stuck at one value",
}
_LASTING_1 = {"oscillation", "tampering", "gap", "flagged", "missing", "rejected", "frozen", "stuck"}


def _implied_by_1(kind: str, summary: str, space: str) -> dict[str, Any]:
    """The fields that format 1 lacks, where they differ from their defaults."""
    fields: dict[str, Any] = {}
    if kind == "data-quality":
        causes = (cause for cause, ending in _CAUSES_1.items() if re.search(rf"({ending})\.$", summary))
        fields["cause"] = next(causes, "")
    if fields.get("cause", kind) in _LASTING_1:
        fields["condition"] = True
    if space.startswith("rows"):
        fields["clocked"] = False
    return fields


def upgrade_episode(episode: Episode) -> Episode:
    """An episode of format 1, as a topic or a checkpoint may still hold it, with today's fields."""
    if episode.cause:
        return episode
    implied = _implied_by_1(episode.kind, episode.summary, episode.space)
    return replace(episode, **implied) if implied else episode


def _episode_1(episode: dict[str, Any]) -> dict[str, Any]:
    return episode | _implied_by_1(episode["kind"], episode["summary"], episode["space"])


def _renamed(plain: dict[str, Any], **new_names: str) -> dict[str, Any]:
    return {new_names.get(name, name): value for name, value in plain.items()}


def candidate_1(candidate: dict[str, Any]) -> dict[str, Any]:
    return candidate | {"episode": _episode_1(candidate["episode"])}


def member_1(member: dict[str, Any]) -> dict[str, Any]:
    member = _renamed(member, exhibit="evidence", sketch="embedding", held="demoted")
    occurrence = member["serial" if member["demoted"] else "group"]
    episode, first = (
        _episode_1(member["episode"]),
        _episode_1(member["episode"] | {"kind": member["kinds"][0]}),
    )
    opened_as = (first["kind"], first.get("condition", False), first.get("cause", ""))
    return member | {"episode": episode, "occurrence": occurrence, "opened_as": opened_as}


def group_1(group: dict[str, Any]) -> dict[str, Any]:
    history = []
    if group["acknowledged_by"] is not None:
        history.append({"type": "acknowledge", "by": group["acknowledged_by"]})
    if group["accepted"]:
        history.append({"type": "accept"})
    if group["verdict"] or group["note"]:
        by, verdict, note = group["verdict_by"], group["verdict"], group["note"]
        history.append({"type": "verdict", "by": by, "verdict": verdict, "note": note})
    return _renamed(group, echoes="reviewed_span") | {
        "last_episode": group["remains"] and _episode_1(group["remains"]),
        "sent": {name: group[name] for name in ("checksum", "kind", "counted_as")},
        "history": [entry | {"time": None} for entry in history],
    }
