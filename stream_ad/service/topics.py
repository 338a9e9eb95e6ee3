"""The topics and how each must be set up."""

import logging
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource, ConfigResourceType

from stream_ad.service.kafka import MAX_REQUEST_BYTES, Unreachable, admin
from stream_ad.service.settings import KafkaSettings

log = logging.getLogger(__name__)

_HOUR_MS = 3_600_000
_LARGE = {"max.message.bytes": MAX_REQUEST_BYTES}
# Only closed segments are compacted, so small ones keep the disk and the time to restore small.
_COMPACTED = _LARGE | {"cleanup.policy": "compact", "segment.bytes": 32 * 2**20, "segment.ms": _HOUR_MS}


class TopicPlan(NamedTuple):
    name: str
    partitions: int
    config: dict[str, Any]


def plan_topics(settings: KafkaSettings, partitions: int | None = None) -> list[TopicPlan]:
    topics, partitions = settings.topics, partitions or settings.partitions
    return [
        TopicPlan(topics.telemetry, partitions, _LARGE),
        TopicPlan(topics.queue, 1, _COMPACTED | {"min.compaction.lag.ms": 7 * 24 * _HOUR_MS}),
        TopicPlan(topics.verdicts, 1, {"retention.ms": -1}),
        TopicPlan(topics.dead_letters, 1, _LARGE),
        TopicPlan(topics.acts, 1, {"retention.ms": -1}),
        TopicPlan(topics.episodes, 1, _LARGE),
        TopicPlan(topics.fleet, 1, _LARGE | {"retention.ms": _HOUR_MS // 6, "segment.ms": _HOUR_MS // 6}),
        TopicPlan(topics.checkpoints, 1, _COMPACTED),
        TopicPlan(topics.detector_state, partitions, _COMPACTED | {"min.compaction.lag.ms": _HOUR_MS // 12}),
        TopicPlan(topics.desk_state, 1, _COMPACTED),
    ]


def partition_counts(client: KafkaAdminClient) -> dict[str, int]:
    """Of every topic that exists and that this user may see."""
    return {topic["name"]: len(topic["partitions"]) for topic in client.describe_topics()}


def ensure_topics(settings: KafkaSettings, *names: str) -> None:
    """Create the named topics, or all, where they are missing."""
    with admin(settings) as client:
        counts = partition_counts(client)
        missing = {
            name: {"num_partitions": partitions, "configs": {key: str(config[key]) for key in config}}
            for name, partitions, config in plan_topics(settings, counts.get(settings.topics.telemetry))
            if name not in counts and (name in names or not names)
        }
        if not missing:
            return
        for result in client.create_topics(missing, raise_errors=False)["topics"]:
            outcome = errors.for_code(result["error_code"])
            if outcome not in (errors.NoError, errors.TopicAlreadyExistsError):
                raise Unreachable(
                    f"topic {result['name']} is missing and cannot be created ({outcome.__name__}): "
                    "have it created as `stream-ad topics` lists it"
                )
        client.wait_for_topics(list(missing))
        log.info("created topics %s", ", ".join(missing))


def max_message_bytes(settings: KafkaSettings, topic: str) -> int:
    """Kafka's default if this user may not ask."""
    with admin(settings) as client:
        try:
            resource = ConfigResource(ConfigResourceType.TOPIC, topic, ["max.message.bytes"])
            described = client.describe_configs([resource], config_filter="all")
            return min(int(described["topic"][topic]["max.message.bytes"]["value"]), MAX_REQUEST_BYTES)
        except (errors.AuthorizationError, KeyError):
            return 2**20
