"""The JSON on the queue, verdict, act and episode topics."""

from typing import Any, TypeVar

import msgspec

from stream_ad.errors import UserError
from stream_ad.records import Accept, Acknowledge, Episode, Item, Shelve, Verdict

FORMAT = 1
HEADERS = [("format", str(FORMAT).encode())]
MAX_VERDICT_BYTES = 64 * 2**10

T = TypeVar("T")

_items = msgspec.json.Decoder(Item)
_episodes = msgspec.json.Decoder(Episode)
_acts: msgspec.json.Decoder[Acknowledge | Accept | Shelve] = msgspec.json.Decoder(
    Acknowledge | Accept | Shelve
)


class BadMessage(ValueError):
    """Somebody else's message that cannot be used. The text is the reason."""


def encode(message: msgspec.Struct) -> bytes:
    if isinstance(message, Verdict):  # other tools read these, so without our tag
        return msgspec.json.encode(msgspec.structs.asdict(message))
    return msgspec.json.encode(message)


def _decode(decoder: msgspec.json.Decoder[T], message: Any) -> T:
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


def decode_item(message: Any) -> Item:
    return _decode(_items, message)


def decode_episode(message: Any) -> Episode:
    return _decode(_episodes, message)


def decode_act(message: Any) -> Acknowledge | Accept | Shelve:
    return _decode(_acts, message)


def decode_verdict(message: Any) -> Verdict:
    """As any tool may write it: the id may be only in the key, and `by` and `note` null or absent."""
    if len(message.value or b"") > MAX_VERDICT_BYTES:
        raise BadMessage(f"a verdict may have at most {MAX_VERDICT_BYTES} bytes")
    try:
        given = msgspec.json.decode(message.value or b"", type=dict[str, Any])
        fields = {name: given[name] for name in ("id", "by", "note") if given.get(name) is not None}
        fields |= {"verdict": given["verdict"]} if "verdict" in given else {}
        return msgspec.convert(({"id": message.key.decode()} if message.key else {}) | fields, Verdict)
    except (ValueError, RecursionError) as error:
        raise BadMessage(f"not a verdict: {error}") from error
