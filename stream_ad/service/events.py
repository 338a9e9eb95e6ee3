"""The event log: every change that the detectors saw, routine ones too."""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass

from stream_ad.errors import UserError
from stream_ad.records import Event
from stream_ad.service import wire
from stream_ad.service.kafka import Consumer, Message
from stream_ad.service.settings import KafkaSettings

log = logging.getLogger(__name__)

# An event is logged after it happens, so a search may skip what Kafka stamped earlier. A source's clock may
# run ahead, though, such as one that writes local time as UTC.
_CLOCK_ERROR_S = 86_400


@dataclass(frozen=True)
class EventQuery:
    """An event matches if any part of it lies between the two Unix times."""

    since: float = -math.inf
    until: float = math.inf
    place: str = ""  # part of the name of its source or of a PMU in its location, in any case
    limit: int | None = None  # only so many of the newest

    def matches(self, event: Event) -> bool:
        place = self.place.casefold()
        in_time = event.end >= self.since and event.start <= self.until
        return in_time and any(place in name.casefold() for name in (event.source, *event.location))


def read_events(settings: KafkaSettings, query: EventQuery) -> list[Event]:
    """Oldest first, and each once, although a crash makes a detector log some again."""
    topic = settings.topics.events
    with Consumer(settings) as consumer:
        if not (partitions := consumer.partitions(topic)):
            raise UserError(
                f"there is no topic {topic}: check --prefix, and start `stream-ad run` or have the topic "
                "created as `stream-ad topics` lists it"
            )
        return _newest(consumer.read(consumer.offsets_at(partitions, query.since - _CLOCK_ERROR_S)), query)


def _newest(messages: Iterable[Message], query: EventQuery) -> list[Event]:
    found: dict[str, Event] = {}

    def in_order() -> list[Event]:
        return sorted(found.values(), key=lambda event: (event.start, event.id))[-(query.limit or 0) :]

    for message in messages:
        try:
            event = wire.decode_event(message)
        except wire.BadMessage as error:
            log.warning("%s offset %d is not an event: %r", message.topic, message.offset, str(error))
            continue
        if query.matches(event):
            found[event.id] = event
        if query.limit and len(found) > 2 * query.limit:
            found = {event.id: event for event in in_order()}
    return in_order()
