import pytest

from stream_ad.service.topics import ensure_topics
from tests.service.support import Running


@pytest.fixture
def kafka(kafka_settings):
    ensure_topics(kafka_settings)
    return kafka_settings


@pytest.fixture
def start(monkeypatch):
    """Starts a worker in a thread, with quick timers. All are stopped after the test."""
    monkeypatch.setattr("stream_ad.service.detector.progress.TICK_S", 0.25)
    monkeypatch.setattr("stream_ad.service.desk.loop.POLL_S", 0.1)
    monkeypatch.setattr("stream_ad.service.watcher.REFRESH_S", 0.3)
    monkeypatch.setattr("stream_ad.service.generation.RESCUE_S", 1.0)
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
