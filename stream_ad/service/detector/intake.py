"""From a partition's messages to frames. What cannot be used becomes a dead letter."""

import math
import time
from collections.abc import Mapping

from stream_ad.records import Frame
from stream_ad.service.dead_letters import Cause, DeadLetters
from stream_ad.service.detector.checkpoints import Manifest
from stream_ad.service.detector.factory import DetectorFactory
from stream_ad.service.kafka import Message, Producer, TopicPartition
from stream_ad.service.kafka.columns import Columns
from stream_ad.service.monitoring import metrics

# Scattered records that come after a pause this long start a new spell. The gatherer waits twice as long.
SPELL_PAUSE_S = 30.0
_MOST_SPELLS = 16


class Intake:
    """Scattered records are left to the gatherer, and the manifest tells it where they lie."""

    def __init__(
        self,
        partition: TopicPartition,
        factory: DetectorFactory,
        dead_letters: DeadLetters,
        producer: Producer,
    ) -> None:
        self._partition, self._factory = partition, factory
        self._dead_letters, self._producer = dead_letters, producer
        self._has_scattered = False
        self._scattered_at = -math.inf

    def decode(self, messages: Columns) -> list[Frame]:
        is_alone = self._producer.partition_count(self._partition.topic) == 1
        self._has_scattered = False
        frames, rejects = self._factory.decode(
            messages.keys, messages.values, None if is_alone else self._is_own
        )
        for index, reason in rejects:
            self._dead_letter(messages, index, reason, "invalid")
        if self._has_scattered:
            keyless = messages.keys.count(None) - sum(messages.keys[index] is None for index, _ in rejects)
            metrics.KEYLESS_MESSAGES.inc(keyless)
        return frames

    def note_scattered(self, messages: Columns, manifest: Manifest) -> bool:
        """After `decode`. Says whether a spell has begun, of which the gatherer must hear at once."""
        if not self._has_scattered:
            return False
        spells, (first, last), now = (
            manifest.scattered,
            (messages.offsets[0], messages.offsets[-1]),
            time.monotonic(),
        )
        is_new = not spells or now - self._scattered_at > SPELL_PAUSE_S
        self._scattered_at = now
        if is_new:
            spells.append((first, last))
        spells[-1] = min(spells[-1][0], first), max(spells[-1][1], last)
        if len(spells) > _MOST_SPELLS:
            spells[:2] = [(min(spells[:2])[0], max(spells[0][1], spells[1][1]))]
        return is_new

    def refuse_sources(self, messages: Columns, reasons: Mapping[str, str]) -> None:
        """For the messages whose frames the detector did not take."""
        for index, sources in enumerate(self._factory.decoder.sources(messages.keys, messages.values)):
            if refused := reasons.keys() & set(map(self._factory.joined_name, sources)):
                self._dead_letter(messages, index, reasons[min(refused)], "limit")

    def refuse_batch(self, batch: Message) -> None:
        self._dead_letters.send(batch, batch.unreadable, "limit")

    def _is_own(self, key: bytes | None, source: str, is_single: bool) -> bool:
        if is_scattered := self._factory.is_scattered(key, source, is_single):
            self._has_scattered = True
        return not is_scattered

    def _dead_letter(self, messages: Columns, index: int, reason: str, cause: Cause) -> None:
        value = messages.values[index]
        original = None if value is None else bytes(value)
        message = Message(*self._partition, messages.offsets[index], messages.keys[index], original)
        self._dead_letters.send(message, reason, cause)
