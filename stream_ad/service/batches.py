"""Telemetry by the record batch, since kafka-python's objects for one message cost more than scoring it.

Its fetcher still checks CRCs, skips aborted transactions and tracks positions, but sees each batch as
one message. That rests on its internals, so `pyproject.toml` pins its minor version.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from kafka import KafkaConsumer, TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.record.default_records import DefaultRecordBatch
from numpy.typing import NDArray

from stream_ad.compiled import compiled
from stream_ad.errors import UserError
from stream_ad.records import Ints

# Without sessions a broker answers for every partition in every fetch, which shows that it is there.
BATCH_CONFIG = {"enable_incremental_fetch_sessions": False, "auto_offset_reset": "none"}
_BYTES_AT_ONCE = 32 * 2**20
_MESSAGE_BYTES = 300  # of the objects that stand for one
_JOINED_BYTES = 2**16  # smaller batches are copied together, and larger ones read where they lie


@dataclass(slots=True)
class Messages:
    """Consecutive messages of one partition."""

    offsets: list[int]
    keys: list[bytes | None]
    values: list[memoryview | None]
    sent_at: float  # Kafka's timestamp of the first batch, in Unix seconds

    def take(self, part: slice) -> "Messages":
        return Messages(self.offsets[part], self.keys[part], self.values[part], self.sent_at)


class Heard(NamedTuple):
    """A broker's last answer about a partition."""

    at: float  # time.monotonic()
    end: int  # the offset after its last committed message


class _Whole(NamedTuple):
    """Stands in for a batch's records."""

    value: DefaultRecordBatch
    offset: int
    timestamp: int
    timestamp_type: int = 0
    key: None = None
    headers: tuple[()] = ()
    checksum: None = None
    size_in_bytes: int = 1

    def validate_crc(self) -> bool:
        return True


class _Batch(DefaultRecordBatch):  # type: ignore[misc]
    def __init__(self, view: memoryview) -> None:
        super().__init__(view[: self.HEADER_STRUCT.size])  # which copies what it is given
        self._buffer = view

    def __iter__(self) -> Iterator[_Whole]:
        yield _Whole(self, self.last_offset, self.max_timestamp)

    def __len__(self) -> int:
        return 1

    def body(self) -> memoryview:
        self._maybe_uncompress()
        return memoryview(self._buffer)[self._pos :]


class _Batches:
    def __init__(self, records: Any) -> None:
        self._records = records

    def next_batch(self) -> Any:
        if (view := self._records._next_slice) is None:
            return None
        if view[self._records.MAGIC_OFFSET] < 2:
            raise UserError("the telemetry topic has the message format of Kafka 0.10: copy it to a new one")
        self._records._cache_next()
        return _Batch(view)


class _BatchFetcher(Fetcher):  # type: ignore[misc]
    heard: dict[TopicPartition, Heard]

    class PartitionRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
        def _unpack_records(self, partition: Any, records: Any, *deserializers: Any) -> Any:
            return super()._unpack_records(partition, _Batches(records), *deserializers)

    def _handle_fetch_response(self, node: Any, offsets: Any, sent: float, response: Any) -> None:
        for topic in response.responses:
            for part in topic.partitions:
                if not part.error_code:
                    partition = TopicPartition(topic.topic, part.partition_index)
                    self.heard[partition] = Heard(time.monotonic(), part.last_stable_offset)
        super()._handle_fetch_response(node, offsets, sent, response)


@compiled
def _varint(data: NDArray[np.uint8], at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value |= int(data[at] & 0x7F) << shift
        shift, at = shift + 7, at + 1
    value |= int(data[at]) << shift
    return (value >> 1) ^ -(value & 1), at + 1


@compiled
def _locate(data: NDArray[np.uint8], base_offsets: Ints, counts: Ints, found: Ints) -> None:
    """Fill `found` (5, messages): offset, then where the key and the value start and end.

    A null ends before it starts. The layout is that of "Record" in Kafka's message format. The broker
    has checked it, and the CRC held.
    """
    at = message = 0
    for batch in range(len(counts)):
        for _ in range(counts[batch]):
            length, at = _varint(data, at)
            following = at + length
            _, at = _varint(data, at + 1)  # past the attributes and the timestamp
            delta, at = _varint(data, at)
            found[0, message] = base_offsets[batch] + delta
            for row in (1, 3):
                length, at = _varint(data, at)
                found[row, message], found[row + 1, message] = at, at + length
                at += max(length, 0)
            at, message = following, message + 1


def _add(messages: Messages, batches: list[_Batch], bodies: list[memoryview], position: int) -> None:
    data = bodies[0].toreadonly() if len(bodies) == 1 else memoryview(b"".join(bodies))
    bases, counts = np.array([(batch.base_offset, batch.records_count) for batch in batches]).T.copy()
    found = np.empty((5, counts.sum()), np.int64)
    _locate(np.frombuffer(data, np.uint8), bases, counts, found)
    offsets, *bounds = found[:, found[0] >= position].tolist()  # a fetch starts at the start of a batch
    keys, values = (zip(starts, ends, strict=True) for starts, ends in (bounds[:2], bounds[2:]))
    messages.offsets += offsets
    messages.keys += [data[start:end].tobytes() if start <= end else None for start, end in keys]
    messages.values += [data[start:end] if start <= end else None for start, end in values]


class BatchReader:
    """Polls a consumer that was made with `BATCH_CONFIG`."""

    def __init__(self, consumer: KafkaConsumer) -> None:
        self.heard: dict[TopicPartition, Heard] = {}
        self._consumer = consumer
        consumer._fetcher.__class__ = _BatchFetcher
        consumer._fetcher.heard = self.heard

    def poll(self, timeout_s: float) -> dict[TopicPartition, list[Any]]:
        polled: dict[TopicPartition, list[Any]] = self._consumer.poll(timeout_s * 1000)
        if polled:  # the broker gathers the next batch while this one is scored
            self._consumer._fetcher.send_fetches()
        return polled

    def position(self, partition: TopicPartition) -> int:
        """Where the next poll goes on, which may be past transaction markers. Never waits."""
        return int(self._consumer._subscription.assignment[partition].position.offset)


def messages_in(polled: list[Any], position: int) -> Iterator[Messages]:
    """Opens a few megabytes at a time, as compressed batches may be far larger than the fetch."""
    polled.reverse()
    while polled:
        messages, size = Messages([], [], [], polled[-1].value.max_timestamp / 1000), 0
        while polled and size < _BYTES_AT_ONCE:
            batches, bodies, goal = [], [], size + _JOINED_BYTES
            while polled and size < goal:
                batches.append(polled.pop().value)
                bodies.append(batches[-1].body())
                size += len(bodies[-1]) + _MESSAGE_BYTES * batches[-1].records_count
            _add(messages, batches, bodies, position)
        if messages.offsets:
            yield messages
