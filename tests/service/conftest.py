import pytest

from stream_ad.service.topics import ensure_topics
from tests.service.support import Running


@pytest.fixture
def kafka(kafka_settings):
    ensure_topics(kafka_settings)
    return kafka_settings


@pytest.fixture
def start():
    """Starts a worker in a thread. All are stopped after the test."""
    started = []

    def start_one(*arguments, **options):
        started.append(Running(*arguments, **options))
        return started[-1]

    yield start_one
    for running in started:
        running.worker.stop.set()
    for running in started:
        running.outcome.exception(60)


@pytest.fixture
def command(stream_ad, kafka_settings):
    def run(*arguments, **options):
        where = ["--bootstrap", kafka_settings.bootstrap, "--prefix", kafka_settings.prefix]
        return stream_ad(*arguments, *where, **options)

    return run
