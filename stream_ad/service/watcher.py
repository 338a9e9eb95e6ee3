"""What every worker follows, whatever its role: the queue, the fleet's reports and the acts."""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Protocol

from kafka import TopicPartition

from stream_ad.errors import UserError
from stream_ad.records import Acknowledge, Act, DeskStatus, Item, SourceStatus
from stream_ad.service import wire
from stream_ad.service.client import items_in
from stream_ad.service.kafka import consumer, partitions_of
from stream_ad.service.monitoring.fleet import Fleet, decode_report
from stream_ad.service.monitoring.health import Pulse
from stream_ad.service.settings import KafkaSettings
from stream_ad.service.topics import ensure_topics

_MOST_UNSHOWN = 20_000
_REFRESH_S = 1
_PATIENCE_MS = 4000


class View(Protocol):
    """Where a worker shows the queue and the fleet, such as the console's board."""

    def put_items(self, items: Iterable[Item]) -> None: ...
    def put_sources(self, statuses: Iterable[SourceStatus]) -> None: ...
    def put_desk(self, status: DeskStatus) -> None: ...


class Watcher:
    def __init__(self, settings: KafkaSettings, view: View, pulse: Pulse) -> None:
        self.pulse = pulse
        self.fleet = Fleet()
        self.acts: list[tuple[int, Act]] = []  # with their offsets; people make them, so they are few
        self.caught_up = threading.Event()  # the topics exist, and all earlier acts are known
        self._settings = settings
        self._view = view
        self._unshown: OrderedDict[bytes, Any] = OrderedDict()  # each item's last message
        self._positions: dict[TopicPartition, int] = {}

    def session(self) -> None:
        topics = self._settings.topics
        ensure_topics(self._settings)
        with consumer(self._settings) as reader:
            acts, fleet = TopicPartition(topics.acts, 0), TopicPartition(topics.fleet, 0)
            partitions = [acts, fleet, *partitions_of(reader, topics.queue)]
            reader.assign(partitions)
            ends = reader.end_offsets(partitions)
            for partition, position in (self._positions | {fleet: ends[fleet]}).items():
                reader.seek(partition, position)
            refreshed, behind = 0.0, partitions
            while self.pulse.beat():
                for partition, messages in reader.poll(250).items():
                    self._take(partition.topic, messages)
                    self._positions[partition] = messages[-1].offset + 1
                behind = [it for it in behind if (reader.position(it, _PATIENCE_MS) or 0) < ends[it]]
                if acts not in behind:
                    self.caught_up.set()
                if not behind:  # not sooner, or an item that a reset deleted would reach the view
                    self._view.put_items(items_in(self._unshown.values()))
                    self._unshown.clear()
                    self.pulse.working()
                if time.monotonic() - refreshed > _REFRESH_S:
                    refreshed = time.monotonic()
                    self.fleet.refresh()
                    self._view.put_sources(status for _, status in self.fleet.sources.values())
                    reader.end_offsets([fleet], _PATIENCE_MS)  # a poll alone does not notice an outage

    def _take(self, topic: str, messages: list[Any]) -> None:
        topics = self._settings.topics
        if topic == topics.queue:
            for message in messages:
                self._unshown[message.key] = message
                self._unshown.move_to_end(message.key)
                if len(self._unshown) > _MOST_UNSHOWN:
                    self._unshown.popitem(last=False)
            return
        for message in messages:
            if topic == topics.acts:
                self._take_act(message)
            else:
                self._take_report(message)

    def _take_act(self, message: Any) -> None:
        with suppress(wire.BadMessage):  # the desk sends it to the dead letters
            if not isinstance(act := wire.decode_act(message), Acknowledge):
                self.acts.append((message.offset, act))

    def _take_report(self, message: Any) -> None:
        with suppress(UserError):  # of a newer release, in a rolling upgrade
            report = decode_report(message.value or b"")
            if report.desk:
                self._view.put_desk(report.desk)
            else:
                self.fleet.add(report)
