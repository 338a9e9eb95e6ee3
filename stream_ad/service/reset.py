"""Rewind or skip the telemetry, or forget what was learned."""

import math
import threading
from collections.abc import Collection

from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from stream_ad.errors import UserError
from stream_ad.service.desk.state import POSITIONS, encode_positions
from stream_ad.service.detector.checkpoints import Checkpoints, Part
from stream_ad.service.internals import commit_transaction
from stream_ad.service.kafka import admin, consumer, partitions_of, producer, read_to_end
from stream_ad.service.monitoring.health import Pulse
from stream_ad.service.outbox import Outbox
from stream_ad.service.settings import KafkaSettings


def require_stopped(kafka: KafkaSettings) -> None:
    with admin(kafka) as client:
        if kafka.topics.checkpoints not in client.list_topics():
            raise UserError(
                f"there is no topic {kafka.topics.checkpoints}, so nothing to reset: check --prefix"
            )
        groups = client.describe_groups([kafka.prefix, kafka.desk_group])
    if any(group["members"] for group in groups.values()):
        raise UserError("workers are still running: stop them all, and wait out their --session-timeout")


def _outbox(sender: KafkaProducer) -> Outbox:
    return Outbox(sender, Pulse("reset", threading.Event()))


def reset_detectors(kafka: KafkaSettings, start: float) -> None:
    """Forget every source, and read again from the first message that Kafka stamped at or after `start`."""
    topics = kafka.topics
    with consumer(kafka, {"fetch_max_wait_ms": 10}) as reader, producer(kafka) as sender:
        outbox, acts = _outbox(sender), TopicPartition(topics.acts, 0)
        partitions = partitions_of(reader, topics.telemetry)
        offsets = reader.end_offsets([*partitions, acts])
        if start < math.inf:
            found = reader.offsets_for_times(dict.fromkeys(partitions, max(0, start * 1000)))
            offsets |= {partition: first.offset for partition, first in found.items() if first}
        # By key alone, as the reason for a reset may be that the stored state cannot be read.
        old = {topic: _live_keys(reader, topic) for topic in (topics.checkpoints, topics.detector_state)}
        for topic, keys in old.items():
            for partition, key in keys:
                outbox.send(topic, key, None, partition=partition)
            outbox.confirm()
            if topic == topics.checkpoints:
                checkpoints = Checkpoints(topics, reader, outbox)
                for each in partitions:
                    checkpoints.commit(
                        checkpoints.first_manifest(each.partition, offsets[each], offsets[acts])
                    )


def _live_keys(reader: KafkaConsumer, topic: str) -> list[tuple[int, bytes]]:
    reader.assign(partitions := partitions_of(reader, topic))
    reader.seek_to_beginning()
    live = {(it.partition, it.key): it.value is not None for it in read_to_end(reader, partitions) if it.key}
    return [where for where, is_live in live.items() if is_live]


def forget_sources(kafka: KafkaSettings, names: Collection[str]) -> None:
    """They learn a new baseline if they send again."""
    with consumer(kafka, {"fetch_max_wait_ms": 10}) as reader, producer(kafka) as sender:
        checkpoints = Checkpoints(kafka.topics, reader, _outbox(sender))
        manifests = checkpoints.manifests().values()
        held = [{name for part in it.parts for name in part.sources}.intersection(names) for it in manifests]
        if unknown := set(names).difference(*held):
            raise UserError(f"no checkpoint holds a source called {min(unknown)!r}: check its spelling")
        for manifest, sources in zip(manifests, held, strict=True):
            if sources:
                (end,) = reader.end_offsets(
                    [TopicPartition(kafka.topics.telemetry, manifest.partition)]
                ).values()
                part = Part(end, dict.fromkeys(sources, b""))
                manifest.parts.append(checkpoints.write_part(manifest, part))
                checkpoints.commit(manifest)


def reset_desk(kafka: KafkaSettings) -> None:
    """Forget items, verdicts and the spent budget, clear the queue, and skip the desk's waiting input."""
    topics = kafka.topics
    with (
        consumer(kafka, {"fetch_max_wait_ms": 10}) as reader,
        producer(kafka, transactional_id=kafka.desk_group) as sender,
    ):
        sender.init_transactions()
        inputs = [
            it
            for topic in (topics.episodes, topics.verdicts, topics.acts)
            for it in partitions_of(reader, topic)
        ]
        outbox = _outbox(sender)
        old = {topic: _live_keys(reader, topic) for topic in (topics.queue, topics.desk_state)}
        sender.begin_transaction()
        for topic, keys in old.items():
            for partition, key in keys:
                outbox.send(topic, key, None, partition=partition)
        outbox.send(
            topics.desk_state,
            f"{POSITIONS}#0".encode(),
            encode_positions(reader.end_offsets(inputs)),
            partition=0,
        )
        outbox.confirm()
        commit_transaction(sender)
