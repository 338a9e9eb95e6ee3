"""The detector stage on Kafka: telemetry in; episodes, dead letters and checkpoints out."""

import logging
import math
import time
from contextlib import ExitStack

from kafka import OffsetAndMetadata, TopicPartition
from kafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor

from stream_ad.records import Episode, Layout, episode_id
from stream_ad.service.batches import BATCH_CONFIG, BatchReader, messages_in
from stream_ad.service.dead_letters import DeadLetters
from stream_ad.service.detector.checkpoints import Checkpoints, Manifest
from stream_ad.service.detector.handover import take_over
from stream_ad.service.detector.partition import Lane, Recipe, Tools
from stream_ad.service.kafka import consumer, producer
from stream_ad.service.membership import Membership, group_config
from stream_ad.service.monitoring import fleet, gauges, metrics
from stream_ad.service.monitoring.health import Pulse
from stream_ad.service.outbox import Outbox
from stream_ad.service.settings import KafkaSettings, WorkerSettings
from stream_ad.service.topics import max_message_bytes
from stream_ad.service.watcher import Watcher

log = logging.getLogger(__name__)

TICK_S = 1.0
_FRESH_S = 3.0  # for how long a broker's answer counts as news
_RECONNECT_S = 10.0  # after an outage, producers may take this much longer than we do to come back
_FETCH_BYTES = 16 * 2**20
_BETWEEN_PARTS_S = 0.005
_SOURCES_REPORTED_A_SECOND = 500


class DetectorLoop:
    """One session: from connecting until it is stopped or Kafka fails."""

    def __init__(
        self,
        stack: ExitStack,
        kafka: KafkaSettings,
        settings: WorkerSettings,
        recipe: Recipe,
        watcher: Watcher,
        pulse: Pulse,
    ) -> None:
        self._topics, self._settings, self._watcher, self._pulse = kafka.topics, settings, watcher, pulse
        # Repeats are harmless here, and one request in flight keeps the order without idempotence.
        sender = producer(kafka, enable_idempotence=False, max_in_flight_requests_per_connection=1)
        self._outbox = outbox = Outbox(stack.enter_context(sender), pulse)
        self._side_reader = stack.enter_context(consumer(kafka, {"fetch_max_wait_ms": 10}))
        letters = DeadLetters(
            outbox, self._topics.dead_letters, max_message_bytes(kafka, self._topics.dead_letters)
        )
        checkpoints = Checkpoints(self._topics, self._side_reader, outbox)
        self._tools = Tools(recipe, outbox, letters, checkpoints, self._topics.episodes)
        self._unwarned_bundle = recipe.bundle
        tuning = {
            "fetch_max_wait_ms": int(settings.batch_wait_s * 1000),
            "fetch_min_bytes": _FETCH_BYTES // 4,
            "fetch_max_bytes": _FETCH_BYTES,
            "max_partition_fetch_bytes": _FETCH_BYTES,
            "max_poll_records": 50_000,
            "metadata_max_age_ms": 3000,  # added partitions must be read before their sources seem silent
        }
        group = group_config(kafka.prefix, settings, StickyPartitionAssignor)
        self._consumer = stack.enter_context(consumer(kafka, tuning, **group, **BATCH_CONFIG))
        self._reader = BatchReader(self._consumer)
        self._membership = Membership(self._consumer, [self._topics.telemetry], pulse)
        self._lanes: dict[TopicPartition, Lane] = {}
        self._committed: dict[TopicPartition, OffsetAndMetadata] = {}
        self._report_due: dict[TopicPartition, float] = {}
        self._last_ends: dict[TopicPartition, float] = {}
        self._ticked = self._assigned = self._listen_from = time.monotonic()
        stack.callback(self._keep_only, [])

    def run(self) -> None:
        saving = False
        while self._pulse.beat():
            polled = self._reader.poll(_BETWEEN_PARTS_S if saving else self._settings.batch_wait_s + 0.1)
            if (assignment := self._membership.new_assignment()) is not None:
                self._take(assignment)
                self._tick()
            if not self._membership.joined:
                continue
            for partition, lane in self._lanes.items():
                self._apply_acts(lane)
                for messages in messages_in(polled.get(partition, []), lane.position):
                    lane.consume(messages, self._greet)
                lane.advance(self._reader.position(partition))
            # An alert waits behind one part of a checkpoint at most, whatever the number of lanes.
            if not self._tools.checkpoints.is_sending:
                interval_s = self._settings.checkpoint_s
                saving = any(lane.checkpoint_a_little(interval_s) for lane in self._lanes.values())
            if time.monotonic() - self._ticked >= TICK_S:
                self._tick()
        self._finish()

    def _take(self, assignment: list[TopicPartition]) -> None:
        self._keep_only(assignment)
        manifests = self._tools.checkpoints.manifests() if assignment else {}
        firsts = self._side_reader.beginning_offsets(assignment)
        ends = self._side_reader.end_offsets(assignment)
        self._last_ends = {}
        self._reader.heard.clear()
        for partition in assignment:
            stored, lane = manifests.get(partition.partition), self._lanes.get(partition)
            if not lane or (stored and stored.epoch > lane.manifest.epoch):  # another owner came between
                # An added partition must not apply the acts of the past to sources that are new.
                acts = min((it.act_offset for it in manifests.values()), default=0)
                first = self._tools.checkpoints.first_manifest(partition.partition, firsts[partition], acts)
                lane = self._lanes[partition] = self._restore(partition, stored or first)
            if firsts[partition] > lane.position:
                self._report_loss(lane, firsts[partition] - lane.position)
            lane.fit_to(firsts[partition], ends[partition])
            self._membership.start(partition, lane.position)
        self._assigned = time.monotonic()
        log.info(
            "detector: reading partitions %s of %s",
            [it.partition for it in assignment],
            self._topics.telemetry,
        )

    def _restore(self, partition: TopicPartition, manifest: Manifest) -> Lane:
        with metrics.STAGE_SECONDS.labels("restore").time():
            lane = Lane(partition, manifest, self._tools)
            lane.restore(self._tools.checkpoints.read(manifest))
            manifest.epoch += 1
            self._tools.checkpoints.commit(manifest)
        self._pulse.beat()
        metrics.MODEL.info({"version": lane.detector.model_version})
        if sources := len(lane.detector.names()):
            log.info("detector: restored %d sources of partition %d", sources, partition.partition)
        return lane

    def _keep_only(self, assignment: list[TopicPartition]) -> None:
        for partition in self._lanes.keys() - assignment:
            del self._lanes[partition]
            gauges.drop_partition(partition.partition)

    def _report_loss(self, lane: Lane, missed: int) -> None:
        source, now = f"{lane.partition.topic}[{lane.partition.partition}]", time.time()
        summary = f"{source}: Kafka removed {missed:,} messages before they were scored."
        log.warning("%s Raise the topic's retention, or add workers", summary)
        metrics.LOST_MESSAGES.inc(missed)
        episode = Episode(
            id=episode_id(source, lane.position, "retention"),
            revision=0,
            source=source,
            priority="alert",
            kind="data-quality",
            state="closed",
            start=now,
            raised=now,
            end=now,
            channels=[],
            severity=1.0,
            summary=summary,
            model=lane.detector.model_version,
        )
        lane.save_now([], [episode])

    def _greet(self, lane: Lane, strangers: dict[str, Layout]) -> None:
        if bundle := self._unwarned_bundle:
            for name in (name for name, layout in strangers.items() if not bundle.fits(layout)):
                log.warning(
                    "--model does not fit the channels of %r; such sources learn from a baseline", name
                )
                self._unwarned_bundle = None
                break
        alone = len(self._consumer.partitions_for_topic(self._topics.telemetry)) == 1
        if not (alone or lane.keyless or lane.replaying):
            take_over(lane, set(strangers), self._tools, self._side_reader)

    def _apply_acts(self, lane: Lane) -> None:
        acts = self._watcher.acts
        if acts and acts[-1][0] >= lane.manifest.act_offset and not lane.replaying:
            for offset, act in [entry for entry in acts if entry[0] >= lane.manifest.act_offset]:
                lane.apply(act, offset)

    def _tick(self) -> None:
        now = time.monotonic()
        passed, self._ticked = now - self._ticked, now
        was_busy = passed > _FRESH_S and self._pulse.ready  # so it had not asked Kafka for news
        unheard = []
        for partition, lane in self._lanes.items():
            heard = self._reader.heard.get(partition)
            lag = max(0, heard.end - lane.position) if heard else 0
            # A busy partition always has a fetch waiting, so it is enough to have read the last tick's.
            caught_up = lane.position >= self._last_ends.get(partition, math.inf) and not lane.replaying
            unheard_s = now - (heard.at if heard else self._assigned)
            if unheard_s < _FRESH_S + self._settings.batch_wait_s:
                self._last_ends[partition] = heard.end if heard else math.inf
                if caught_up and now > self._listen_from:
                    lane.notice_silence(min(passed, 2 * TICK_S))
            elif not was_busy:
                self._listen_from = now + _RECONNECT_S
                if unheard_s > 3 * _FRESH_S:
                    unheard.append(partition.partition)
            self._report(lane, lag, caught_up, now)
        self._commit_offsets()
        if unheard:
            self._pulse.waiting(f"no broker answers for partitions {unheard} of {self._topics.telemetry}")
        else:
            self._pulse.working()

    def _report(self, lane: Lane, lag: int, caught_up: bool, now: float) -> None:
        number = lane.partition.partition
        metrics.LAG_RECORDS.labels(number).set(lag)
        metrics.LAG_SECONDS.labels(number).set(max(0, time.time() - lane.sent_at) if lag else 0)
        metrics.CHECKPOINT_AGE.labels(number).set(lane.unsaved_s)
        metrics.CHECKPOINT_BYTES.labels(number).set(sum(part.size for part in lane.manifest.parts))
        if now < self._report_due.get(lane.partition, 0):
            return
        statuses = lane.detector.status()
        self._report_due[lane.partition] = now + len(statuses) * len(self._lanes) / _SOURCES_REPORTED_A_SECOND
        lane.count()
        gauges.show_sources(number, statuses)
        for report in fleet.encode_sources(number, statuses):
            self._outbox.send(self._topics.fleet, None, report, partition=0)
        if caught_up and not lane.keyless and (moved := self._watcher.fleet.moved(number, statuses)):
            lane.forget(moved)

    def _positions(self) -> dict[TopicPartition, OffsetAndMetadata]:
        return {
            partition: OffsetAndMetadata(lane.position, "", -1) for partition, lane in self._lanes.items()
        }

    def _commit_offsets(self) -> None:
        """Only for tools that show lag: a restart goes by the checkpoint."""
        if (positions := self._positions()) != self._committed:
            self._outbox.confirm()
            self._consumer.commit_async(positions, self._note_commit)

    def _note_commit(self, positions: dict[TopicPartition, OffsetAndMetadata], outcome: object) -> None:
        if not isinstance(outcome, Exception):  # or the next tick tries again
            self._committed = positions

    def _finish(self) -> None:
        for lane in self._lanes.values():
            while lane.checkpoint_a_little(0):
                pass
        self._outbox.confirm()
        if self._lanes and self._membership.joined:
            self._consumer.commit(self._positions(), timeout_ms=2000)
