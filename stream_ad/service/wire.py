"""The JSON on the queue, verdict, act, episode and event topics."""

from typing import Any, TypeVar

import msgspec

from stream_ad.errors import UserError
from stream_ad.records import Accept, Acknowledge, Episode, Event, Item, Shelve, Verdict
from stream_ad.service.kafka import Message

FORMAT = 1
HEADERS = [("format", str(FORMAT).encode())]
MAX_VERDICT_BYTES = 64 * 2**10
_OWN_FIELDS = {"revision": int, "act": str, "session": str}  # of a verdict; other tools may use the names

T = TypeVar("T")


class Retire(msgspec.Struct, frozen=True, kw_only=True, tag="retire"):
    """An operator's act: forget a source, and skip what it has sent so far."""

    source: str
    telemetry_id: str
    ends: list[int]  # of that topic's partitions, when the act was given


AnyAct = Acknowledge | Accept | Shelve | Retire

_events = msgspec.json.Decoder(Event)
_items = msgspec.json.Decoder(Item)
_episodes = msgspec.json.Decoder(Episode)
_acts: msgspec.json.Decoder[AnyAct] = msgspec.json.Decoder(AnyAct)


class BadMessage(ValueError):
    """Somebody else's message that cannot be used. The text is the reason."""


def encode(message: msgspec.Struct) -> bytes:
    if isinstance(message, Verdict):  # other tools read these, so without our tag
        fields = msgspec.structs.asdict(message)
        return msgspec.json.encode(
            {key: it for key, it in fields.items() if key not in _OWN_FIELDS or it not in (None, "")}
        )
    return msgspec.json.encode(message)


def _decode(decoder: msgspec.json.Decoder[T], message: Message) -> T:
    if message.unreadable:
        raise BadMessage(message.unreadable)
    version = dict(message.headers).get("format") or b""
    if version.isdigit() and int(version) > FORMAT:
        raise UserError(
            f"{message.topic} has a message of format {int(version)} and this release reads up to {FORMAT}: "
            "upgrade stream-ad"
        )
    try:
        return decoder.decode(message.value or b"")
    except (ValueError, RecursionError) as error:
        raise BadMessage(str(error)) from error


def decode_item(message: Message) -> Item:
    return _decode(_items, message)


def decode_episode(message: Message) -> Episode:
    return _decode(_episodes, message)


def decode_event(message: Message) -> Event:
    return _decode(_events, message)


def decode_act(message: Message) -> AnyAct:
    return _decode(_acts, message)


def decode_verdict(message: Message) -> Verdict:
    """As any tool may write it: the id may be only in the key, and `by` and `note` null or absent."""
    if message.unreadable:
        raise BadMessage(message.unreadable)
    if len(message.value or b"") > MAX_VERDICT_BYTES:
        raise BadMessage(f"a verdict may have at most {MAX_VERDICT_BYTES} bytes")
    try:
        given = msgspec.json.decode(message.value or b"", type=dict[str, Any])
        fields = {name: given[name] for name in ("id", "by", "note") if given.get(name) is not None}
        fields |= {name: given[name] for name, kind in _OWN_FIELDS.items() if type(given.get(name)) is kind}
        fields |= {"verdict": given["verdict"]} if "verdict" in given else {}
        return msgspec.convert(({"id": message.key.decode()} if message.key else {}) | fields, Verdict)
    except (ValueError, RecursionError) as error:
        raise BadMessage(f"not a verdict: {error}") from error
