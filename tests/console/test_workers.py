"""The console of separate detector and desk workers, on real Kafka, with a real PMU's recording."""

import pytest
from playwright.sync_api import expect

from replay.bench.service.rig import WorkerProcess, wait_for
from stream_ad.frames import joined
from stream_ad.service.client import read_queue
from stream_ad.service.publisher import Publisher
from stream_ad.service.topics import ensure_topics
from stream_ad.telemetry.files import read_files
from stream_ad.telemetry.read_settings import ReadSettings
from stream_ad.telemetry.role_settings import RoleSettings
from tests.console.browser_support import press

SAG_S = 70


@pytest.fixture
def play(data, kafka_settings):
    """Publishes the next seconds of a recording, whose voltage is made to sag by 15% and stay there."""
    frames = [chunk.frame for chunk in read_files([data / "pmu/oge_terminal1.csv"], ReadSettings())]
    frame = joined(frames, frames[0].layout)
    offsets_s, played_s = frame.times - frame.times[0], 0
    for column, channel in enumerate(
        RoleSettings().channels(frame.source, frame.layout.channels, frame.values)
    ):
        if (channel.quantity, channel.role) == ("voltage", "magnitude"):
            frame.values[offsets_s >= SAG_S, column] *= 0.85

    def publish(seconds):
        nonlocal played_s
        with Publisher(kafka_settings, records_per_message=30) as publisher:
            publisher.publish(frame.take((offsets_s >= played_s) & (offsets_s < played_s + seconds)))
        played_s += seconds

    ensure_topics(kafka_settings)
    return publish


def test_acts_are_undone_on_the_same_item_and_a_dead_stage_is_named(page, kafka_settings, play):
    def voltage_alerts():
        items = read_queue(kafka_settings)
        return [(it.id, it.state) for it in items if any("voltage" in cause for cause in it.causes)]

    def expect_state(state):
        play(5)
        wait_for(lambda: voltage_alerts() == [(item_id, state)])
        expect(page.locator("#item .badge.open")).to_have_count(int(state == "open"))

    with (
        WorkerProcess(kafka_settings, "--role=detector", "--baseline=60s") as detector,
        WorkerProcess(kafka_settings, "--role=desk", "--budget=0") as desk,
    ):
        wait_for(lambda: detector.ready() and desk.ready())
        play(SAG_S + 40)
        ((item_id, _),) = wait_for(voltage_alerts)
        page.goto(f"{desk.url}/#queue/{item_id}")
        expect(page.locator("#connection")).to_have_text("Live")
        for key, done, undone in [("b", "accepted", "restored"), ("s", "Shelved", "back in service")]:
            expect_state("open")
            page.keyboard.press(key)
            press(page, "Enter", done)
            expect_state("closed")
            play(15)
            press(page, "z", undone)
        expect_state("open")

        # The recording's own generator trip came while the sag was accepted.
        assert [it.accepted for it in read_queue(kafka_settings) if it.causes == ["frequency"]] == [False]

        detector.kill()
        expect(page.locator("#banner")).to_contain_text("No detector is running: telemetry since 20")
        detector.start()
        desk.kill()
        wait_for(lambda: detector.get("/healthz"))
        page.goto(detector.url)
        expect(page.locator("#banner")).to_contain_text("No desk is running", timeout=90_000)
