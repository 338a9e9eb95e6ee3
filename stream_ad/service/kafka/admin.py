"""Topics, their settings, and consumer groups."""

import time
from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource, ConfigResourceType

from stream_ad.service.kafka.connection import CONNECT_TIMEOUT_S, Client, explained
from stream_ad.service.kafka.errors import reason
from stream_ad.service.kafka.types import TopicPartition
from stream_ad.service.settings import KafkaSettings

_RETRY_S = 0.1
_COORDINATOR_REPLICAS = {
    "groups": "offsets.topic.replication.factor",
    "transactions": "transaction.state.log.replication.factor",
}


class TopicInfo(NamedTuple):
    id: str  # a topic that is made anew gets another; empty from a broker older than 2.8
    partitions: int
    writable: bool  # by this user


class Admin(Client):
    def __init__(self, settings: KafkaSettings) -> None:
        super().__init__(KafkaAdminClient, settings, {}, {})

    @explained
    def topics(self, names: Collection[str]) -> dict[str, TopicInfo]:
        """Those of them that exist, and that this user may see."""
        return {
            topic["name"]: TopicInfo(
                str(topic.get("topic_id") or ""),
                len(topic["partitions"]),
                "WRITE" in (topic.get("authorized_operations") or ["WRITE"]),
            )
            for topic in self._describe_topics(list(names))
            if topic["partitions"]
        }

    @explained
    def create_topic(self, name: str, partitions: int, config: Mapping[str, object]) -> str | None:
        """Returns the broker's reason if it refuses. A topic that is there already is no refusal."""
        request = {name: {"num_partitions": partitions, "configs": _as_text(config)}}
        (result,) = self._client.create_topics(request, raise_errors=False)["topics"]
        outcome = errors.for_code(result["error_code"])
        if outcome in (errors.NoError, errors.TopicAlreadyExistsError):
            return None
        return str(result.get("error_message") or outcome.__name__)

    @explained
    def wait_for_topics(self, names: Collection[str]) -> None:
        self._client.wait_for_topics(list(names))

    @explained
    def delete_topics(self, names: Collection[str]) -> None:
        self._client.delete_topics(list(names))

    @explained
    def configs(self, topics: Collection[str]) -> dict[str, dict[str, str]]:
        """The settings in force, of the topics for which this user may ask."""
        return self._described([ConfigResource(ConfigResourceType.TOPIC, it) for it in topics], "topic")

    @explained
    def change_config(self, topic: str, config: Mapping[str, object]) -> str | None:
        """Returns the broker's reason if it refuses."""
        resource = ConfigResource(ConfigResourceType.TOPIC, topic, _as_text(config))
        outcome = self._client.alter_configs([resource], raise_on_unknown=False)["topic"][topic]
        return None if outcome == "OK" else reason(outcome)

    @explained
    def why_no(self, feature: Literal["groups", "transactions"]) -> str | None:
        """The broker's setting that keeps a coordinator from starting, if that can be seen."""
        brokers, name = self._client.describe_cluster()["brokers"], _COORDINATOR_REPLICAS[feature]
        resource = ConfigResource(ConfigResourceType.BROKER, str(brokers[0]["broker_id"]), [name])
        for config in self._described([resource], "broker").values():
            if int(config.get(name, 0)) > len(brokers):
                return (
                    f"Kafka at {self.settings.bootstrap} has no {feature}, as its {name} is {config[name]} "
                    f"and its brokers number {len(brokers)}: lower that setting, or add brokers"
                )
        return None

    @explained
    def has_members(self, groups: Collection[str]) -> bool:
        return any(group["members"] for group in self._client.describe_groups(list(groups)).values())

    @explained
    def committed(self, group: str) -> dict[TopicPartition, int]:
        offsets = self._client.list_group_offsets(group)[group]
        return {TopicPartition(*partition): it.offset for partition, it in offsets.items() if it.offset >= 0}

    def _describe_topics(self, names: list[str]) -> Any:
        """The library asks one broker once, and that one may be down while others are up."""
        deadline = time.monotonic() + CONNECT_TIMEOUT_S
        while True:
            try:
                return self._client.describe_topics(names)
            except errors.RetriableError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_RETRY_S)

    def _described(self, resources: list[Any], kind: str) -> dict[str, dict[str, str]]:
        described = self._client.describe_configs(resources, config_filter="all").get(kind, {})
        return {name: {key: it[key]["value"] for key in it} for name, it in described.items() if it}


def _as_text(config: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in config.items()}
