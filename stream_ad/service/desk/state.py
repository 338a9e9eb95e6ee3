"""The desk's state in a compacted topic, written in the same transaction as its items."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import zip_longest
from typing import Self

from msgspec import Struct

from stream_ad.errors import UserError
from stream_ad.packing import StoredFormat
from stream_ad.service.kafka import Consumer, Producer, TopicPartition, chunks
from stream_ad.service.topics import same_topic

POSITIONS = "@positions"  # the name of the part that says how far the desk has read


class _Positions(Struct):
    offsets: list[tuple[str, int, int]]  # topic, partition, next offset
    topic_ids: dict[str, str] = {}


_POSITIONS = StoredFormat("desk position", _Positions)


def encode_positions(positions: Mapping[TopicPartition, int], topic_ids: Mapping[str, str]) -> bytes:
    offsets = [(it.topic, it.partition, positions[it]) for it in sorted(positions)]
    return _POSITIONS.pack(_Positions(offsets, {topic: topic_ids[topic] for topic, _, _ in offsets}))


def decode_positions(data: bytes | None, topic_ids: Mapping[str, str]) -> dict[TopicPartition, int]:
    """Without those in topics that have been made anew, or that are no longer the desk's."""
    stored = _POSITIONS.unpack(data) if data else _Positions([])
    return {
        TopicPartition(topic, partition): offset
        for topic, partition, offset in stored.offsets
        if topic in topic_ids and same_topic(stored.topic_ids.get(topic, ""), topic_ids[topic])
    }


class DeskState:
    """Named parts. Each is stored in chunks, under the keys `name#0`, `name#1` and so on."""

    def __init__(self, parts: dict[str, bytes]) -> None:
        self.parts = parts

    @classmethod
    def read(cls, consumer: Consumer) -> Self:
        topic = consumer.settings.topics.desk_state
        found: defaultdict[str, dict[int, bytes]] = defaultdict(dict)
        for message in consumer.read({TopicPartition(topic, 0): 0}):
            name, _, number = (message.key or b"").decode(errors="replace").rpartition("#")
            if not number.isdecimal():
                raise UserError(
                    f"{topic} holds a foreign message at offset {message.offset}: use another topic"
                )
            if message.value is None:
                found[name].pop(int(number), None)
            else:
                found[name][int(number)] = message.value
        return cls({name: b"".join(map(it.__getitem__, sorted(it))) for name, it in found.items() if it})

    def write(self, parts: dict[str, bytes], producer: Producer) -> None:
        """Sends only what differs from the last state."""
        topic, stored = producer.settings.topics.desk_state, self.parts
        changed = [name for name, data in parts.items() if data != stored.get(name)]
        for name in [*changed, *stored.keys() - parts]:
            old, new = stored.get(name), parts.get(name)
            pieces = zip_longest(chunks(old) if old else [], chunks(new) if new else [])
            for number, (_, piece) in enumerate(pieces):
                producer.send(topic, f"{name}#{number}".encode(), piece, partition=0)
        self.parts = parts
