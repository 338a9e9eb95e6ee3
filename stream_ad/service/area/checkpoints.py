"""The area stage's state in Kafka: for each partition, its snapshot and how far it had read.

A checkpoint is written in chunks, under the keys of one of two slots in turn. So a crash in the middle leaves
the one before it whole, and compaction keeps no more than two.
"""

import secrets

from msgspec import Struct

from stream_ad.errors import UserError
from stream_ad.packing import StoredFormat
from stream_ad.records import Episode
from stream_ad.service.kafka import Consumer, Producer, TopicPartition, chunks


class Checkpoint(Struct, kw_only=True):
    offset: int = 0  # of the first summaries that the snapshot has not seen
    act_offset: int = 0
    now: float = 0.0
    summaries_id: str = ""  # of the topics that the offsets lie in
    acts_id: str = ""
    snapshot: bytes = b""
    unsent: list[Episode] = []  # of an act, which no replay would give again


class _Chunk(Struct):
    checkpoint: str
    count: int
    data: bytes


_CHECKPOINT = StoredFormat("area checkpoint", Checkpoint)
_CHUNK = StoredFormat("part of an area checkpoint", _Chunk)


class Checkpoints:
    def __init__(self, partition: int, producer: Producer) -> None:
        self._partition, self._producer, self._slot = partition, producer, 0
        topic = producer.settings.topics.area_state
        self._place = TopicPartition(topic, partition % producer.partition_count(topic))

    def read(self, consumer: Consumer) -> Checkpoint | None:
        """The newest that is whole."""
        slots: dict[bytes, dict[bytes, bytes]] = {b"0": {}, b"1": {}}
        names, newest = dict[bytes, str](), None
        try:
            for message in consumer.read({self._place: 0}):
                partition, slot, number = [*(message.key or b"").split(b"/"), b"", b""][:3]
                if partition != b"%d" % self._partition or slot not in slots or not message.value:
                    continue
                chunk = _CHUNK.unpack(message.value)
                if names.get(slot) != chunk.checkpoint:
                    names[slot], slots[slot] = chunk.checkpoint, {}
                slots[slot][number] = chunk.data
                if len(slots[slot]) == chunk.count:
                    newest, self._slot = b"".join(slots[slot].values()), int(slot)
            return None if newest is None else _CHECKPOINT.unpack(newest)
        except UserError as error:
            raise UserError(
                f"{self._place.topic}: {error}; or start afresh with `stream-ad reset`"
            ) from error

    def write(self, checkpoint: Checkpoint) -> None:
        """Once this returns, Kafka holds it and all earlier output."""
        producer, name, pieces = self._producer, secrets.token_hex(8), chunks(_CHECKPOINT.pack(checkpoint))
        producer.confirm()
        self._slot = 1 - self._slot
        for number, piece in enumerate(pieces):
            key, value = (
                f"{self._partition}/{self._slot}/{number}",
                _CHUNK.pack(_Chunk(name, len(pieces), piece)),
            )
            producer.send(self._place.topic, key.encode(), value, partition=self._place.partition)
        producer.confirm()
