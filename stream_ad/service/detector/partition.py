"""One telemetry partition: its detector, its position and its checkpoints."""

import logging
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from kafka import TopicPartition

from stream_ad.detect.detector import Detector
from stream_ad.detect.settings import DetectorSettings
from stream_ad.model.bundle import Bundle
from stream_ad.records import Act, Episode, Layout, Shelve
from stream_ad.service import wire
from stream_ad.service.batches import Messages
from stream_ad.service.dead_letters import DeadLetters
from stream_ad.service.detector.checkpoints import Checkpoints, Manifest, Part, StoredPart
from stream_ad.service.monitoring import metrics
from stream_ad.service.outbox import Outbox
from stream_ad.telemetry.decoder import Decoder, Reject

log = logging.getLogger(__name__)

PART_BYTES = 2 * 2**20
_SOURCES_AT_ONCE = 8


Greeter = Callable[["Lane", dict[str, Layout]], None]


@dataclass
class Recipe:
    """How messages become episodes."""

    decoder: Decoder
    settings: DetectorSettings
    bundle: Bundle | None

    def new_detector(self) -> Detector:
        return Detector(self.settings, self.bundle, scores=False)


@dataclass
class Tools:
    """What the lanes of one session share."""

    recipe: Recipe
    outbox: Outbox
    dead_letters: DeadLetters
    checkpoints: Checkpoints
    episodes_topic: str


@dataclass
class _Round:
    """A checkpoint under way. When each source has been saved once, reading can restart at `offset`."""

    offset: int
    unsaved_since: float
    sources: list[str]
    parts: list[StoredPart]


class Lane:
    def __init__(self, partition: TopicPartition, manifest: Manifest, tools: Tools) -> None:
        self.partition = partition
        self.manifest = manifest
        self.position = manifest.offset
        self.detector = tools.recipe.new_detector()
        self.clock = 0.0  # runs only while caught up, so that no outage or backlog passes for silence
        self.sent_at = time.time()  # Kafka's timestamp of the newest messages read
        self.keyless = False
        self._tools = tools
        self._ahead: dict[str, int] = {}  # sources whose snapshot is newer than `position`, and its offset
        self._cuts: list[int] = []
        self._round: _Round | None = None
        self._changed_at: float | None = None
        self._counted: Counter[str] = Counter()

    @property
    def replaying(self) -> bool:
        """Until the position has passed every snapshot, only input may change the detector."""
        return bool(self._cuts)

    @property
    def unsaved_s(self) -> float:
        since = self._round.unsaved_since if self._round else self._changed_at
        return 0.0 if since is None else time.monotonic() - since

    def restore(self, parts: Iterable[Part]) -> None:
        for part in parts:
            self.detector.forget(name for name, data in part.snapshots.items() if not data)
            self.detector.restore({name: data for name, data in part.snapshots.items() if data})
            self._ahead |= dict.fromkeys(part.snapshots, part.offset)
            if part.unsent:
                self.send(part.unsent)
                self._touch()
        self._cuts = sorted(set(self._ahead.values()))
        self.advance(self.position)

    def advance(self, position: int) -> None:
        self.position = position
        if self._cuts and self._cuts[0] <= position:
            self._cuts = [offset for offset in self._cuts if offset > position]
            self._ahead = {name: offset for name, offset in self._ahead.items() if offset > position}

    def fit_to(self, first: int, end: int) -> None:
        """Move into the offsets that the partition has now."""
        if max(self._cuts, default=self.position) > end:
            log.warning("%s[%d] was made anew or cut short: reading it from the start", *self.partition)
            self._cuts, self._ahead = [], {}
        elif first <= self.position:
            return
        self.advance(first)
        self._touch()
        while self.checkpoint_a_little(0):  # the stored offsets mean nothing now
            pass

    def consume(self, messages: Messages, greet: Greeter) -> None:
        """`greet` is told of unknown sources before the detector sees them."""
        self.sent_at = messages.sent_at
        while messages.offsets:
            self.advance(messages.offsets[0])
            count = bisect_left(messages.offsets, self._cuts[0]) if self._cuts else len(messages.offsets)
            self._step(messages.take(slice(count)), greet)
            messages = messages.take(slice(count, None))
        self._touch()

    def apply(self, act: Act, offset: int) -> None:
        output = self.detector.apply(act)
        self.manifest.act_offset = offset + 1
        self.save_now([act.source] if isinstance(act, Shelve) else act.sources, output.episodes)

    def notice_silence(self, passed_s: float) -> None:
        self.clock += passed_s
        if episodes := self.detector.idle(self.clock).episodes:
            self.save_now({episode.source for episode in episodes}, episodes)

    def forget(self, sources: Collection[str]) -> None:
        self.detector.forget(sources)
        self._patch([self._write(Part(self.position, dict.fromkeys(sources, b"")))])

    def save_now(self, sources: Iterable[str], episodes: list[Episode]) -> None:
        """For a change that a replay would not make again: it is stored before anyone hears of it."""
        waiting, parts = list(sources), []
        while waiting:
            parts += self._save_some(waiting)
        self._patch([*parts, self._write(Part(self.position, {}, episodes))] if episodes else parts)
        self.send(episodes)

    def checkpoint_a_little(self, interval_s: float) -> bool:
        """Save one more part if a checkpoint is due or under way, and say whether more is to come."""
        if not self._round:
            if self._changed_at is None or self.replaying or self.unsaved_s < interval_s:
                return False
            self._round = _Round(self.position, self._changed_at, self.detector.names(), [])
            self._changed_at = None
        with metrics.STAGE_SECONDS.labels("checkpoint").time():
            self._round.parts += self._save_some(self._round.sources)
            if self._round.sources:
                return True
            done, self._round = self._round, None
            self.manifest.offset = done.offset
            self._commit(done.parts)
        return self._changed_at is not None and not interval_s

    def send(self, episodes: Iterable[Episode], sent_at: float | None = None) -> None:
        headers = wire.HEADERS + ([("input_time", b"%.3f" % sent_at)] if sent_at else [])
        for episode in episodes:
            value = wire.encode(episode)
            self._tools.outbox.send(self._tools.episodes_topic, episode.id.encode(), value, headers, 0)
            metrics.EPISODES.labels(episode.priority).inc()

    def count(self) -> None:
        for name, counter in metrics.DETECTOR_COUNTS.items():
            if grown := self.detector.counts[name] - self._counted[name]:
                counter.inc(grown)
                self._counted[name] += grown

    def _step(self, messages: Messages, greet: Greeter) -> None:
        decoder = self._tools.recipe.decoder
        with metrics.STAGE_SECONDS.labels("decode").time():
            frames, rejects = decoder.decode(messages.keys, messages.values)
        for index, reason in rejects:
            self._bury(messages, index, reason, "invalid")
        if self._ahead:
            frames = [frame for frame in frames if frame.source not in self._ahead]
        self._note_keyless(messages, rejects)
        if strangers := {it.source: it.layout for it in frames if it.source not in self.detector}:
            greet(self, strangers)
        send = partial(self.send, sent_at=messages.sent_at)
        with metrics.STAGE_SECONDS.labels("detect").time():
            output = self.detector.step(frames, self.clock, early=send)
            send(output.episodes)
        if output.refused:
            for index, sources in enumerate(decoder.sources(messages.keys, messages.values)):
                if refused := output.refused.keys() & sources:
                    self._bury(messages, index, output.refused[min(refused)], "limit")
        self.advance(messages.offsets[-1] + 1)
        self.count()

    def _note_keyless(self, messages: Messages, rejects: list[Reject]) -> None:
        partitions = self._tools.outbox.producer.partitions_for(self.partition.topic)
        if len(partitions) == 1 or None not in messages.keys:
            return
        if count := messages.keys.count(None) - sum(messages.keys[index] is None for index, _ in rejects):
            metrics.KEYLESS_MESSAGES.inc(count)
            if not self.keyless:
                log.warning(
                    "%s[%d] has records without a key. Kafka spreads those over the partitions, and each "
                    "sees a source with gaps: key every message by its source",
                    *self.partition,
                )
            self.keyless = True

    def _bury(self, messages: Messages, index: int, reason: str, kind: Literal["invalid", "limit"]) -> None:
        offset, key, value = messages.offsets[index], messages.keys[index], messages.values[index]
        original = None if value is None else bytes(value)
        self._tools.dead_letters.send(self.partition, offset, key, original, reason, kind)

    def _touch(self) -> None:
        self._changed_at = self._changed_at or time.monotonic()

    def _save_some(self, sources: list[str]) -> list[StoredPart]:
        """Takes the sources that it saves out of the list."""
        snapshots: dict[str, bytes] = {}
        size = 0
        while sources and size < PART_BYTES:
            some = self.detector.snapshot(sources[-_SOURCES_AT_ONCE:])
            del sources[-_SOURCES_AT_ONCE:]
            snapshots |= some
            size += sum(map(len, some.values()))
        return [self._write(Part(self.position, snapshots))] if snapshots else []

    def _write(self, part: Part) -> StoredPart:
        return self._tools.checkpoints.write_part(self.manifest, part)

    def _patch(self, parts: list[StoredPart]) -> None:
        # A commit confirms all earlier output, so the parts that held only unsent output can go.
        if self._round:
            self._round.parts += [part for part in parts if part.sources]
        self._commit([part for part in self.manifest.parts if part.sources] + parts)
        self._touch()

    def _commit(self, parts: list[StoredPart]) -> None:
        kept, manifest = {part.name for part in parts}, self.manifest
        manifest.replaced += [key for part in manifest.parts if part.name not in kept for key in part.keys]
        manifest.parts = parts
        self._tools.checkpoints.commit(manifest)
