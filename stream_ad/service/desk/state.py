"""The desk's state in a compacted topic, written in the same transaction as its items."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import zip_longest

from kafka import KafkaConsumer, TopicPartition
from msgspec import Struct

from stream_ad.errors import UserError
from stream_ad.packing import pack, unpack
from stream_ad.service.kafka import chunks, read_to_end
from stream_ad.service.outbox import Outbox

POSITIONS = "@positions"
_KIND, _FORMAT = "desk position", 1


class _Positions(Struct):
    offsets: list[tuple[str, int, int]]  # topic, partition, next offset


def encode_positions(positions: Mapping[TopicPartition, int]) -> bytes:
    return pack(
        _KIND, _FORMAT, _Positions([(it.topic, it.partition, positions[it]) for it in sorted(positions)])
    )


def decode_positions(data: bytes | None) -> dict[TopicPartition, int]:
    offsets = unpack(_KIND, _FORMAT, data, _Positions).offsets if data else []
    return {TopicPartition(topic, partition): offset for topic, partition, offset in offsets}


class DeskState:
    """Named parts. Each is stored in chunks, under the keys `name#0`, `name#1` and so on."""

    def __init__(self, topic: str, reader: KafkaConsumer) -> None:
        self._topic = TopicPartition(topic, 0)
        reader.assign([self._topic])
        found: defaultdict[str, dict[int, bytes]] = defaultdict(dict)
        for message in read_to_end(reader, [self._topic]):
            name, _, number = (message.key or b"").decode(errors="replace").rpartition("#")
            if not number.isdecimal():
                raise UserError(
                    f"{topic} holds a foreign message at offset {message.offset}: use another topic"
                )
            if message.value is None:
                found[name].pop(int(number), None)
            else:
                found[name][int(number)] = message.value
        self.parts = {name: b"".join(map(it.__getitem__, sorted(it))) for name, it in found.items() if it}

    def write(self, parts: dict[str, bytes], outbox: Outbox) -> None:
        """Sends only what differs from the last state."""
        stored = self.parts
        for name in [name for name, data in parts.items() if data != stored.get(name)] + [
            *stored.keys() - parts
        ]:
            old, new = stored.get(name), parts.get(name)
            pieces = zip_longest(chunks(old) if old else [], chunks(new) if new else [])
            for number, (_, piece) in enumerate(pieces):
                outbox.send(self._topic.topic, f"{name}#{number}".encode(), piece, partition=0)
        self.parts = parts
