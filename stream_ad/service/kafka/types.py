"""What the rest of the service sees of Kafka."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

Headers = Sequence[tuple[str, bytes]]

# Asked while a client waits, with the seconds for which nothing has moved: whether to wait on.
Patience = Callable[[float], bool]


class TopicPartition(NamedTuple):
    topic: str
    partition: int


class Message(NamedTuple):
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: Headers = ()
    sent_at: float = 0.0  # Kafka's timestamp, in Unix seconds
    unreadable: str = ""  # if set, why the batch that ends here was not opened; `value` is its bytes

    @property
    def origin(self) -> TopicPartition:
        return TopicPartition(self.topic, self.partition)
