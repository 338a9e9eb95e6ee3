"""A stretch of the telemetry topic, read as a worker reads it."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from stream_ad.records import Frame
from stream_ad.service.kafka import Consumer, Message, TopicPartition
from stream_ad.service.settings import KafkaSettings
from stream_ad.telemetry.decoder import Decoder
from stream_ad.telemetry.message_settings import MessageSettings
from stream_ad.telemetry.role_settings import RoleSettings

Offsets = Mapping[TopicPartition, int]

MESSAGES_A_STEP = 5_000  # enough for the decoder's full speed


@dataclass(frozen=True)
class Feed:
    """Where the telemetry is, and how its messages are understood."""

    kafka: KafkaSettings
    messages: MessageSettings
    roles: RoleSettings


class Reader:
    """It gives up after `patience_s`, and `is_late` then says that what it gave is not all."""

    def __init__(self, feed: Feed, consumer: Consumer, patience_s: float) -> None:
        self.is_late = False
        self._consumer, self._deadline = consumer, time.monotonic() + patience_s
        self._decoder = Decoder(feed.messages, feed.roles.channel_map)

    def steps(self, starts: Offsets, ends: Offsets) -> Iterator[list[Message]]:
        messages = self._messages({it: start for it, start in starts.items() if start < ends[it]}, ends)
        while not self.is_late and (step := list(islice(messages, MESSAGES_A_STEP))):
            yield step
            self.is_late = time.monotonic() > self._deadline and len(step) == MESSAGES_A_STEP

    def frames(self, messages: list[Message]) -> list[Frame]:
        """Before joining. What cannot be read is left out: it is among the dead letters."""
        return self._decoder.decode([it.key for it in messages], [it.value for it in messages])[0]

    def _messages(self, starts: Offsets, ends: Offsets) -> Iterator[Message]:
        unfinished = set(starts)
        for message in self._consumer.read(starts):
            if message.offset < ends[message.origin] and not message.unreadable:
                yield message
            if message.offset + 1 >= ends[message.origin]:
                unfinished.discard(message.origin)
                if not unfinished:
                    return
