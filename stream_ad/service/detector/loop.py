"""The detector stage: telemetry in; episodes, events, dead letters and checkpoints out."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from stream_ad.service.dead_letters import DeadLetters
from stream_ad.service.detector import recovery
from stream_ad.service.detector.checkpoints import GATHERED
from stream_ad.service.detector.connections import Connections
from stream_ad.service.detector.factory import DetectorFactory
from stream_ad.service.detector.gatherer import Gatherer
from stream_ad.service.detector.partition import PartitionProcessor
from stream_ad.service.detector.progress import Progress
from stream_ad.service.generation import Generation
from stream_ad.service.kafka import Answer, Consumer, GroupConsumer, TopicPartition
from stream_ad.service.monitoring import gauges
from stream_ad.service.monitoring.fleet import Fleet
from stream_ad.service.monitoring.health import LoopHealth
from stream_ad.service.monitoring.reports import Heartbeat, send_reports
from stream_ad.service.settings import KafkaSettings, WorkerSettings

log = logging.getLogger(__name__)

_BETWEEN_PARTS_S = 0.005
_ANSWER_S = 0.1  # a poll waits this much longer than its fetch does


@dataclass
class DetectorStage:
    kafka: KafkaSettings
    settings: WorkerSettings
    factory: DetectorFactory
    fleet: Fleet
    health: LoopHealth
    worker: str
    # They outlast a session, for `rescue`.
    processors: dict[TopicPartition, PartitionProcessor] = field(default_factory=dict)

    def rescue(self, generation: Generation) -> None:
        if self.processors:
            with ExitStack() as stack:
                store = Connections(stack, self.kafka, generation, self.health).checkpoints
                recovery.write_back(self.processors.values(), store)
            self.processors.clear()

    def run(self, generation: Generation, dead_letter_bytes: int) -> None:
        try:
            with ExitStack() as stack:
                DetectorLoop(stack, self, generation, dead_letter_bytes).run()
        finally:
            for partition in self.processors:
                gauges.drop_partition(partition.partition)


class DetectorLoop:
    """One session: from connecting until it is stopped or Kafka fails."""

    def __init__(
        self, stack: ExitStack, stage: DetectorStage, generation: Generation, dead_letter_bytes: int
    ) -> None:
        kafka, settings, health = stage.kafka, stage.settings, stage.health
        self._stage, self._generation, self._processors = stage, generation, stage.processors
        self._topic = kafka.topics.telemetry
        self._kafka = Connections(stack, kafka, generation, health)
        self._dead_letters = DeadLetters(self._kafka.producer, dead_letter_bytes)
        self._consumer = stack.enter_context(
            GroupConsumer(
                kafka,
                kafka.prefix,
                [self._topic],
                "spread",
                health.group_patience(kafka),
                session_timeout_s=settings.session_timeout_s,
                fetch_wait_s=settings.batch_wait_s,
            )
        )
        self._gatherer: Gatherer | None = None
        stack.callback(self._drop_gatherer)
        self._progress = Progress(self._kafka.producer, stage.fleet, health, settings.batch_wait_s)

    def run(self) -> None:
        settings, consumer, saving = self._stage.settings, self._consumer, False
        while self._stage.health.beat():
            is_busy = saving or (self._gatherer and self._gatherer.is_behind)
            polled = consumer.poll(_BETWEEN_PARTS_S if is_busy else settings.batch_wait_s + _ANSWER_S)
            self._generation.check_fetched(consumer, self._topic)
            if (assignment := consumer.new_assignment()) is not None:
                self._take(assignment)
                self._tick()
            if not consumer.joined:
                continue
            for partition, processor in self._processors.items():
                self._apply_acts(processor)
                if partition.partition != GATHERED:
                    processor.consume(polled.pop(partition, []), consumer.position(partition))
            self._gather()
            # An alert waits behind one part of a checkpoint at most, whatever the number of partitions.
            if not self._kafka.checkpoints.is_sending:
                saving = any(
                    it.saver.save_a_little(settings.checkpoint_s) for it in self._processors.values()
                )
            if self._progress.is_due:
                self._tick()
        self._finish()

    def _gather(self) -> None:
        """The owner of partition 0 sees to the records that are scattered over the partitions."""
        if TopicPartition(self._topic, 0) not in self._processors:
            return
        last_scattered = self._stage.fleet.last_scattered | {
            key.partition: it.manifest.last_scattered for key, it in self._processors.items()
        }
        if self._gatherer:
            self._gatherer.wake(last_scattered)
            self._gatherer.step()
        elif max(last_scattered.values()) >= 0:
            self._start_gatherer()

    def _start_gatherer(self) -> None:
        stage = self._stage
        connect = partial(Consumer, stage.kafka, stage.settings.batch_wait_s)
        self._gatherer = Gatherer(stage.factory, self._kafka, self._dead_letters, connect)
        self._processors[self._gatherer.processor.partition] = self._gatherer.processor
        self._gatherer.start()

    def _drop_gatherer(self) -> None:
        if self._gatherer:
            self._gatherer.close()
        self._gatherer = None

    def _take(self, assignment: list[TopicPartition]) -> None:
        self._drop_gatherer()  # another worker may have been the gatherer meanwhile
        if revoked := self._processors.keys() - assignment:
            self._generation.check_now(self._stage.kafka)
        for partition in revoked:
            del self._processors[partition]
            gauges.drop_partition(partition.partition)
        store, lookups = self._kafka.checkpoints, self._kafka.lookups
        manifests = store.manifests() if assignment else {}
        firsts, ends = lookups.first_offsets(assignment), lookups.end_offsets(assignment)
        # An added partition must not apply the acts of the past to sources that are new.
        act_offset = min((manifest.act_offset for manifest in manifests.values()), default=0)
        for partition in assignment:
            stored, processor = manifests.get(partition.partition), self._processors.get(partition)
            if not processor or (
                stored and stored.epoch > processor.manifest.epoch
            ):  # another owner came between
                manifest = stored or store.first_manifest(partition.partition, firsts[partition], act_offset)
                restore = partial(
                    PartitionProcessor,
                    partition,
                    factory=self._stage.factory,
                    kafka=self._kafka,
                    dead_letters=self._dead_letters,
                )
                processor = self._processors[partition] = recovery.take_over(manifest, restore, store)
                self._stage.health.beat()
            recovery.fit_to_topic(processor, store.telemetry_id, firsts[partition], ends[partition])
            self._consumer.start(partition, processor.cursor.offset)
            self._apply_acts(processor)
        if GATHERED in manifests and TopicPartition(self._topic, 0) in assignment:
            self._start_gatherer()
        self._progress.note_assignment()
        log.info("detector: reading partitions %s of %s", [it.partition for it in assignment], self._topic)

    def _apply_acts(self, processor: PartitionProcessor) -> None:
        acts = self._generation.acts
        if acts and acts[-1][0] >= processor.manifest.act_offset:
            for offset, act in acts:
                if offset >= processor.manifest.act_offset and not processor.cursor.replaying:
                    processor.apply(act, offset)

    def _tick(self) -> None:
        stage, producer = self._stage, self._kafka.producer
        answers: dict[TopicPartition, Answer | None] = dict(self._consumer.answers)
        if gatherer := self._gatherer:
            answers[gatherer.processor.partition] = gatherer.answer(
                answers.get(TopicPartition(self._topic, 0))
            )
        lags_s = self._progress.tick(self._processors, answers)
        if (gathering_lag_s := lags_s.pop(GATHERED, 0.0)) and 0 in lags_s:
            lags_s[0] = max(lags_s[0], gathering_lag_s)
        settings = stage.factory.digests
        send_reports(
            producer, Heartbeat(stage="detector", worker=stage.worker, settings=settings, lags_s=lags_s)
        )
        # Only for tools that show lag: a restart goes by the checkpoint.
        if (positions := self._positions()) != self._consumer.committed:
            producer.confirm()
            self._consumer.commit(positions)
        if unanswered := [it.partition for it in positions if it.partition not in lags_s]:
            stage.health.waiting(f"no broker answers for partitions {unanswered} of {self._topic}")
        else:
            stage.health.working()

    def _positions(self) -> dict[TopicPartition, int]:
        gatherer = self._gatherer
        gathered = dict(enumerate(gatherer.positions)) if gatherer and gatherer.is_reading else {}
        return {
            key: min(it.cursor.offset, gathered.get(key.partition, it.cursor.offset))
            for key, it in self._processors.items()
            if key.partition != GATHERED
        }

    def _finish(self) -> None:
        for processor in self._processors.values():
            processor.saver.save_all()
        self._kafka.producer.confirm()
        if self._processors and self._consumer.joined:
            self._consumer.commit(self._positions(), wait=True)
