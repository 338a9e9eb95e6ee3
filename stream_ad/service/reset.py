"""Rewind or skip the telemetry, or forget what was learned."""

import math
import time
from collections.abc import Collection

from stream_ad.errors import UserError
from stream_ad.service.area import checkpoints as area
from stream_ad.service.client import send_feedback
from stream_ad.service.desk.state import POSITIONS, DeskState, encode_positions
from stream_ad.service.detector.checkpoints import Checkpoints
from stream_ad.service.kafka import Admin, Consumer, Producer, TopicPartition
from stream_ad.service.monitoring.fleet import EXPIRY_S
from stream_ad.service.monitoring.reports import Report, decode_report
from stream_ad.service.settings import KafkaSettings
from stream_ad.service.topics import create_missing
from stream_ad.service.wire import Retire


def require_stopped(kafka: KafkaSettings) -> None:
    with Admin(kafka) as admin:
        if admin.has_members([kafka.prefix, kafka.desk_group]):
            raise UserError("workers are still running: stop them all, and wait out their --session-timeout")


def _topic_ids(kafka: KafkaSettings) -> dict[str, str]:
    topics = kafka.topics
    with Admin(kafka) as admin:
        if not admin.topics([topics.checkpoints]):
            raise UserError(f"there is no topic {topics.checkpoints}, so nothing to reset: check --prefix")
        create_missing(admin, set(topics) - topics.optional)
        return {name: info.id for name, info in admin.topics(topics).items()}


def _delete_all(topic: str, consumer: Consumer, producer: Producer) -> None:
    """By key alone, as the reason for a reset may be that the stored state cannot be read."""
    is_live = {(it.partition, it.key): it.value is not None for it in consumer.read_topic(topic) if it.key}
    for partition, key in filter(is_live.get, is_live):
        producer.send(topic, key, None, partition=partition)
    producer.confirm()


def reset_detectors(kafka: KafkaSettings, start: float) -> None:
    """Forget every source, and read again from the first message that Kafka stamped at or after `start`."""
    topics, topic_ids = kafka.topics, _topic_ids(kafka)
    with Consumer(kafka) as consumer, Producer(kafka) as producer:
        partitions = consumer.partitions(topics.telemetry)
        offsets = (
            consumer.offsets_at(partitions, start) if start < math.inf else consumer.end_offsets(partitions)
        )
        (act_offset,) = consumer.end_offsets([TopicPartition(topics.acts, 0)]).values()
        _delete_all(topics.checkpoints, consumer, producer)
        checkpoints = Checkpoints(consumer, producer, topic_ids)
        for partition, offset in offsets.items():
            checkpoints.commit(checkpoints.first_manifest(partition.partition, offset, act_offset))
        _delete_all(topics.detector_state, consumer, producer)
        if topic_ids.keys() >= {topics.summaries, topics.area_state}:
            _delete_all(topics.area_state, consumer, producer)
            for partition, end in consumer.end_offsets(consumer.partitions(topics.summaries)).items():
                fresh = area.Checkpoint(
                    offset=end,
                    act_offset=act_offset,
                    summaries_id=topic_ids[topics.summaries],
                    acts_id=topic_ids[topics.acts],
                )
                area.Checkpoints(partition.partition, producer).write(fresh)


def forget_sources(kafka: KafkaSettings, names: Collection[str]) -> None:
    """Workers may be running. The sources learn a new baseline if they send again."""
    topics, topic_ids = kafka.topics, _topic_ids(kafka)
    with Consumer(kafka) as consumer, Producer(kafka) as producer:
        manifests = Checkpoints(consumer, producer, topic_ids).manifests().values()
        unknown = set(names).difference(*(part.sources for it in manifests for part in it.parts))
        if unknown:  # a new source is reported before it is in a checkpoint
            recent = consumer.offsets_at(consumer.partitions(topics.fleet), time.time() - EXPIRY_S)
            for report in map(decode_report, consumer.read(recent)):
                unknown -= (
                    {status.source for status in report.sources} if isinstance(report, Report) else set()
                )
        if unknown:
            raise UserError(f"no checkpoint holds a source called {min(unknown)!r}: check its spelling")
        ends = [end for _, end in sorted(consumer.end_offsets(consumer.partitions(topics.telemetry)).items())]
    send_feedback(
        kafka, *(Retire(source=it, telemetry_id=topic_ids[topics.telemetry], ends=ends) for it in names)
    )


def reset_desk(kafka: KafkaSettings) -> None:
    """Forget items, verdicts and the spent budget, clear the queue, and skip the desk's waiting input."""
    topics, topic_ids = kafka.topics, _topic_ids(kafka)
    with Consumer(kafka) as consumer, Producer(kafka, transactional_id=kafka.desk_group) as producer:
        producer.fence()
        inputs = [
            it for name in (topics.episodes, topics.verdicts, topics.acts) for it in consumer.partitions(name)
        ]
        with producer.transaction():
            for topic in (topics.queue, topics.desk_state):
                _delete_all(topic, consumer, producer)
            DeskState({}).write(
                {POSITIONS: encode_positions(consumer.end_offsets(inputs), topic_ids)}, producer
            )
