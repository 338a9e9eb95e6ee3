"""Each recipe of docs/feeds.md, and scattered input, through Apache Kafka."""

import random
import re
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from kafka.admin import NewPartitions

from deploy.kafka.broker import free_port
from replay.bench.service.rig import messages_on, wait_for
from replay.bench.speed import feed_samples as samples
from stream_ad.cli.run import run
from stream_ad.service import wire
from stream_ad.service.detector.gatherer import Gatherer
from stream_ad.service.detector.saver import Saver
from stream_ad.service.topics import ensure_topics
from stream_ad.telemetry.message_settings import MessageSettings
from tests.service.support import (
    DETECTOR,
    between,
    dead_letters,
    episodes,
    is_drained,
    publish,
    recording,
    scrape,
    their_admin,
    their_producer,
    undisturbed,
)

MANUAL = Path(__file__).parents[2] / "docs/feeds.md"
RECIPES = {
    "One measurement a message": samples.single_measurements,
    "Kafka Connect": samples.connect_json,
    "Telegraf": samples.line_protocol,
    "Avro": samples.avro,
    "Arrow": samples.arrow,
    "openPDC": samples.openpdc,
}


@pytest.fixture
def kafka(kafka_settings):
    ensure_topics(spread := replace(kafka_settings, partitions=3))
    return spread


def station(name="bus", **options):
    frame = recording(name, **options)
    return replace(frame, times=frame.times.round(6), stat=None)


def scatter(kafka, messages, key=lambda key: key, partitions=(0, 1, 2)):
    """Over the partitions at random, whatever the keys."""
    choose = random.Random(0).choice
    with their_producer(kafka, linger_ms=20) as producer:
        for own_key, value in messages:
            producer.send(kafka.topics.telemetry, value, key(own_key), partition=choose(partitions))
        producer.flush(60)


def keyless(kafka, *frames, **options):
    turns = zip(*map(samples.flat_json, frames), strict=True)
    scatter(kafka, [message for turn in turns for message in turn], lambda _: None, **options)


def onsets(found):
    return sorted(
        (it.source, round(it.start, 3), round(it.end, 3)) for it in found.values() if it.priority == "alert"
    )


def finds(running, kafka, *frames):
    expected = onsets(undisturbed(*frames))
    running.until(lambda: is_drained(kafka) and len(onsets(episodes(kafka))) >= len(expected))
    assert onsets(episodes(kafka)) == expected
    for frame in frames:
        status = running.until(
            lambda it=frame: (s := running.source(it.source)) and s.time >= it.times[-1] - 2 and s
        )
        assert status.completeness > 0.999
    sent = map(wire.decode_episode, messages_on(kafka, kafka.topics.episodes))
    assert [it.summary for it in sent if it.kind == "data-quality" and it.cause != "silence"] == []


@pytest.mark.parametrize("title", RECIPES)
def test_a_recipe_of_the_manual(kafka, start, tmp_path, title):
    section = MANUAL.read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]
    flags = tomllib.loads(re.search(r"(?s)```toml\n(.*?)```", section)[1])
    assert {f"--{it}" for it in flags} <= {flag for it in run.params for flag in it.opts}
    frame, detector = station(), DETECTOR
    if "map" in flags:
        (tmp_path / "map.csv").write_text(samples.openpdc_map(frame))
        detector = replace(DETECTOR, map=tmp_path / "map.csv")
    with samples.schema_registry(samples.avro_schema(frame)) as url:
        messages = MessageSettings(
            format=flags.get("format", "json"), schema_registry=flags.get("schema-registry") and url
        )
        running = start(kafka, detector, messages=messages).ready()
        scatter(kafka, RECIPES[title](frame), lambda key: key if title == "openPDC" else None)
        finds(running, kafka, frame)
    assert dead_letters(kafka) == []


def test_single_measurements_on_one_partition_wait_for_their_record_through_a_restart(kafka_settings, start):
    ensure_topics(kafka := kafka_settings)
    messages = samples.single_measurements(frame := station())
    scatter(kafka, messages[: (cut := len(messages) * 61 // 100 + 1)], partitions=[0])
    running = start(kafka)
    running.until(lambda: is_drained(kafka))
    running.stop()
    scatter(kafka, messages[cut:], partitions=[0])
    finds(start(kafka), kafka, frame)


def test_keyed_and_scattered_sources_on_two_workers(kafka, start):
    keyed, stray = station("keyed"), station("stray", seed=2)
    workers = [start(kafka).ready(), start(kafka).ready()]
    publish(kafka, keyed)
    scatter(
        kafka, [*samples.flat_json(stray), (None, b"junk")], lambda _: random.randbytes(4), partitions=(1, 2)
    )
    finds(workers[0], kafka, keyed, stray)
    assert len(dead_letters(kafka)) == 1


def test_well_keyed_input_is_never_gathered(kafka, start, monkeypatch):
    monkeypatch.delattr(Gatherer, "start")
    publish(kafka, frame := station())
    finds(start(kafka), kafka, frame)


def test_a_crash_between_snapshots_of_single_sources_loses_and_repeats_nothing(kafka, start, monkeypatch):
    fleet, to_save, step = [station(f"pmu-{at}", seed=at) for at in range(3)], [], Gatherer.step

    def save_on_request(self):
        step(self)
        while to_save:
            self.processor.saver.save_now([to_save[0]])
            to_save.pop()

    monkeypatch.setattr(Gatherer, "step", save_on_request)
    running = start(kafka, checkpoint_s=600)
    for at, (first, last) in enumerate([(0, 50), (50, 61), (61, 70)]):
        keyless(kafka, *(between(it, first, last) for it in fleet))
        running.until(lambda: is_drained(kafka))
        to_save.extend([f"pmu-{at}"] * (at < 2))
        running.until(lambda: not to_save)
    with monkeypatch.context() as crash:
        crash.setattr(Saver, "save_all", lambda _: None)
        running.stop()
    keyless(kafka, *(between(it, 70, 100) for it in fleet))
    before = scrape().total("stream_ad_records_total")
    finds(start(kafka), kafka, *fleet)
    assert scrape().total("stream_ad_records_total") - before == 30 * (50 + 39 + 100)


def test_the_gatherer_rests_wakes_and_follows_new_partitions(kafka, start, monkeypatch, caplog):
    caplog.set_level("INFO", "stream_ad")
    monkeypatch.setattr("stream_ad.service.detector.gatherer._REST_AFTER_S", 2)
    monkeypatch.setattr("stream_ad.service.detector.intake.SPELL_PAUSE_S", 1)
    running, frame = start(kafka).ready(), station()
    keyless(kafka, between(frame, 0, 50))
    running.until(lambda: "no more scattered records" in caplog.text)
    with their_admin(kafka) as admin:
        admin.create_partitions({kafka.topics.telemetry: NewPartitions(4)})
    running.until(lambda: "[0, 1, 2, 3]" in caplog.text)
    keyless(kafka, between(frame, 50, 100), partitions=(1, 3))
    finds(running, kafka, frame)


def test_a_registry_that_is_down_is_waited_for(kafka, start, caplog):
    scatter(kafka, samples.avro(station(seconds=1)))
    running = start(
        kafka, messages=MessageSettings(format="avro", schema_registry=f"http://127.0.0.1:{free_port()}")
    )
    running.until(lambda: "check --schema-registry" in caplog.text)
    assert (dead_letters(kafka), running.worker.healthy()) == ([], True)


def test_a_topic_that_is_made_anew_is_gathered_from_its_start(kafka, start):
    running, frame = start(kafka), station()
    keyless(kafka, between(frame, 0, 50))
    running.until(lambda: is_drained(kafka))
    running.stop()
    with their_admin(kafka) as admin:
        admin.delete_topics([kafka.topics.telemetry])
        wait_for(lambda: kafka.topics.telemetry not in admin.list_topics())
    ensure_topics(kafka)
    keyless(kafka, between(frame, 50, 100))
    finds(start(kafka), kafka, frame)


def test_a_source_whose_producer_drops_its_key_keeps_its_baseline(kafka, start):
    running, frame = start(kafka, checkpoint_s=0.2), station()
    publish(kafka, between(frame, 0, 50))
    running.until(lambda: is_drained(kafka))
    running.stop()
    keyless(kafka, between(frame, 50, 100))
    finds(start(kafka), kafka, frame)
