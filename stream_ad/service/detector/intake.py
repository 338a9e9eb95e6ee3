"""From a partition's messages to frames. What cannot be used becomes a dead letter."""

import logging
from collections.abc import Mapping

from stream_ad.records import Frame
from stream_ad.service.dead_letters import Cause, DeadLetters
from stream_ad.service.kafka import Message, Producer, TopicPartition
from stream_ad.service.kafka.columns import Columns
from stream_ad.service.monitoring import metrics
from stream_ad.telemetry.decoder import Decoder, Reject

log = logging.getLogger(__name__)


class Intake:
    def __init__(
        self, partition: TopicPartition, decoder: Decoder, dead_letters: DeadLetters, producer: Producer
    ) -> None:
        self.keyless = False  # a source may be spread over several partitions
        self._partition, self._decoder = partition, decoder
        self._dead_letters, self._producer = dead_letters, producer

    def decode(self, messages: Columns) -> list[Frame]:
        with metrics.STAGE_SECONDS.labels("decode").time():
            frames, rejects = self._decoder.decode(messages.keys, messages.values)
        for index, reason in rejects:
            self._dead_letter(messages, index, reason, "invalid")
        self._note_keyless(messages, rejects)
        return frames

    def refuse_sources(self, messages: Columns, reasons: Mapping[str, str]) -> None:
        """For the messages whose frames the detector did not take."""
        for index, sources in enumerate(self._decoder.sources(messages.keys, messages.values)):
            if refused := reasons.keys() & sources:
                self._dead_letter(messages, index, reasons[min(refused)], "limit")

    def refuse_batch(self, batch: Message) -> None:
        self._dead_letters.send(batch, batch.unreadable, "limit")

    def _dead_letter(self, messages: Columns, index: int, reason: str, cause: Cause) -> None:
        value = messages.values[index]
        original = None if value is None else bytes(value)
        message = Message(*self._partition, messages.offsets[index], messages.keys[index], original)
        self._dead_letters.send(message, reason, cause)

    def _note_keyless(self, messages: Columns, rejects: list[Reject]) -> None:
        if self._producer.partition_count(self._partition.topic) == 1 or None not in messages.keys:
            return
        if count := messages.keys.count(None) - sum(messages.keys[index] is None for index, _ in rejects):
            metrics.KEYLESS_MESSAGES.inc(count)
            if not self.keyless:
                log.warning(
                    "%s[%d] has records without a key. Kafka spreads those over the partitions, and each "
                    "sees a source with gaps: key every message by its source",
                    *self._partition,
                )
            self.keyless = True
