"""Detector state in Kafka, so that a worker needs no disk.

Sources are independent, so each may be saved at its own input offset, a few at a time, and a large fleet
never pauses the stream. A *part* is some sources' snapshots at one offset. It is written in chunks that
fit any broker, under keys that are never used again. A partition's *manifest* lists the parts that count,
and is written only when Kafka holds them; then the parts it no longer lists are deleted.
"""

import secrets
from collections.abc import Iterator, Sequence
from typing import Any

from kafka import KafkaConsumer, TopicPartition
from msgspec import Struct

from stream_ad.errors import UserError
from stream_ad.packing import pack, unpack
from stream_ad.records import Episode
from stream_ad.service.kafka import chunks, read_to_end
from stream_ad.service.outbox import Outbox
from stream_ad.service.settings import Topics

FORMAT = 1
_MANIFEST, _PART = "checkpoint manifest", "checkpoint part"


class Part(Struct):
    offset: int  # of the first message that these snapshots have not seen
    snapshots: dict[str, bytes]
    unsent: list[Episode] = []  # output that no replay would give again: of an act, or of the silence timer


class StoredPart(Struct):
    name: str
    sources: list[str]
    size: int
    chunks: int
    state_offset: int = -1  # of its first chunk, once that is delivered

    @property
    def keys(self) -> list[bytes]:
        return [f"{self.name}/{chunk}".encode() for chunk in range(self.chunks)]


class Manifest(Struct, kw_only=True):
    partition: int
    state_partition: int
    epoch: int  # rises with each new owner. The highest counts, so an owner that was cut off does no harm
    offset: int  # where reading starts again
    act_offset: int = 0  # of the first act that is not in the parts
    parts: list[StoredPart] = []  # a later one overrides an earlier one, and an empty snapshot forgets
    replaced: list[bytes] = []  # keys to delete, kept here in case of a crash before they are

    @property
    def key(self) -> bytes:
        return f"{self.partition}/{self.epoch}".encode()


def _opened(kind: str, data: bytes, shape: Any, topic: str) -> Any:
    try:
        return unpack(kind, FORMAT, data, shape)
    except UserError as error:
        raise UserError(f"{topic}: {error}; or start afresh with `stream-ad reset`") from error


class Checkpoints:
    def __init__(self, topics: Topics, reader: KafkaConsumer, outbox: Outbox) -> None:
        """`reader` is a consumer in no group."""
        self._topics = topics
        self._reader = reader
        self._outbox = outbox
        self._manifests: dict[bytes, bytes] = {}
        self._read_to = 0
        self._undelivered: list[tuple[StoredPart, list[Any]]] = []  # with the futures of its chunks

    @property
    def is_sending(self) -> bool:
        return bool(self._undelivered) and not self._undelivered[-1][1][-1].is_done

    def manifests(self) -> dict[int, Manifest]:
        """The one that counts for each partition, as of now."""
        topic = TopicPartition(self._topics.checkpoints, 0)
        self._reader.assign([topic])
        self._reader.seek(topic, self._read_to)
        for message in read_to_end(self._reader, [topic]):
            self._manifests.pop(message.key, None)
            self._manifests |= {message.key: message.value} if message.value else {}
            self._read_to = message.offset + 1
        every = [_opened(_MANIFEST, data, Manifest, topic.topic) for data in self._manifests.values()]
        return {manifest.partition: manifest for manifest in sorted(every, key=lambda it: it.epoch)}

    def first_manifest(self, partition: int, offset: int, act_offset: int) -> Manifest:
        home = partition % len(self._outbox.producer.partitions_for(self._topics.detector_state))
        return Manifest(
            partition=partition, state_partition=home, epoch=0, offset=offset, act_offset=act_offset
        )

    def read(self, manifest: Manifest, parts: Sequence[StoredPart] | None = None) -> Iterator[Part]:
        """All of a manifest's parts or the given ones, in order."""
        waiting = list(reversed(manifest.parts if parts is None else parts))
        if not waiting:
            return
        topic = TopicPartition(self._topics.detector_state, manifest.state_partition)
        listed = {key for part in manifest.parts for key in part.keys}
        wanted = {key for part in waiting for key in part.keys}
        own, leftovers, found = f"{manifest.partition}/".encode(), set[bytes](), {}
        self._reader.assign([topic])
        self._reader.seek(topic, waiting[-1].state_offset)
        for message in read_to_end(self._reader, [topic]):
            if message.key in wanted and message.value:
                found[message.key] = message.value
            elif message.key and message.key.startswith(own) and message.key not in listed:
                (leftovers.add if message.value else leftovers.discard)(message.key)
            while waiting and all(key in found for key in waiting[-1].keys):
                data = b"".join(map(found.pop, waiting.pop().keys))
                yield _opened(_PART, data, Part, topic.topic)
        if waiting:
            raise UserError(
                f"{topic.topic} lacks a part of partition {manifest.partition}'s checkpoint: make sure that "
                "the topic has cleanup.policy=compact, and start afresh with `stream-ad reset`"
            )
        manifest.replaced += leftovers  # of a checkpoint that a crash cut short

    def write_part(self, manifest: Manifest, part: Part) -> StoredPart:
        """Does not wait for delivery."""
        data = pack(_PART, FORMAT, part)
        pieces = chunks(data)
        name = f"{manifest.partition}/{secrets.token_hex(8)}"
        stored = StoredPart(name, list(part.snapshots), len(data), len(pieces))
        sent = [
            self._outbox.send(self._topics.detector_state, key, piece, partition=manifest.state_partition)
            for key, piece in zip(stored.keys, pieces, strict=True)
        ]
        self._undelivered.append((stored, sent))
        return stored

    def commit(self, manifest: Manifest) -> None:
        """Once this returns, `manifest` is what any worker restores."""
        self._outbox.confirm()
        for stored, sent in self._undelivered:
            stored.state_offset = sent[0].value.offset
        self._undelivered = []
        self._outbox.send(
            self._topics.checkpoints, manifest.key, pack(_MANIFEST, FORMAT, manifest), partition=0
        )
        self._outbox.confirm()
        for key in manifest.replaced:
            self._outbox.send(self._topics.detector_state, key, None, partition=manifest.state_partition)
        manifest.replaced = []
        for stale in list(self._manifests):
            partition, epoch = map(int, stale.split(b"/"))
            if partition == manifest.partition and epoch < manifest.epoch:
                self._outbox.send(self._topics.checkpoints, stale, None, partition=0)
                del self._manifests[stale]
