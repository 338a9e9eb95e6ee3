"""The only package that knows kafka-python. Its clients fail with a `UserError`, and offer plain types."""

from stream_ad.service.kafka.admin import Admin, TopicInfo
from stream_ad.service.kafka.batches import Batch, messages_in
from stream_ad.service.kafka.consumer import Consumer, GroupConsumer
from stream_ad.service.kafka.errors import Unreachable
from stream_ad.service.kafka.internals import Answer
from stream_ad.service.kafka.producer import Delivery, Producer, chunks
from stream_ad.service.kafka.types import Message, TopicPartition

__all__ = [
    "Admin",
    "Answer",
    "Batch",
    "Consumer",
    "Delivery",
    "GroupConsumer",
    "Message",
    "Producer",
    "TopicInfo",
    "TopicPartition",
    "Unreachable",
    "chunks",
    "messages_in",
]
