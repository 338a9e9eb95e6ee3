"""Real Apache Kafka for tests."""

import uuid

import pytest

from deploy.kafka.broker import Broker, missing_tool
from stream_ad.service.settings import KafkaSettings


def need_java():
    if tool := missing_tool():
        pytest.skip(f"{tool} is not installed, and the broker needs Java and Maven")


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    need_java()
    with Broker(tmp_path_factory.mktemp("kafka")) as running:
        yield running


@pytest.fixture
def prefix():
    """Topics and groups that no other test uses."""
    return f"test-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def kafka_settings(broker, prefix):
    return KafkaSettings(broker.address, prefix)
