"""What arrives on the telemetry topic."""

import json
from dataclasses import replace

import numpy as np

from replay.bench.service.rig import messages_on
from stream_ad.records import Frame, Layout
from stream_ad.service.publisher import Publisher
from stream_ad.service.topics import ensure_topics
from stream_ad.telemetry.messages import MAX_MESSAGE_BYTES, encode_frame
from tests.service.support import (
    DETECTOR,
    between,
    dead_letters,
    episodes,
    is_drained,
    publish,
    recording,
    scrape,
    send,
    their_admin,
    their_producer,
    undisturbed,
)


def test_bad_messages_go_to_the_dead_letters_and_the_stream_goes_on(kafka, start):
    whole = recording()
    *lines, last = encode_frame(between(whole, 50, 51))
    bad = [
        b"\xff\x00",
        None,
        b"[" * 100_000,
        b"x" * (MAX_MESSAGE_BYTES + 1),
        b"\n".join([*lines, b"{", last]),
    ]
    publish(kafka, between(whole, 0, 50))
    send(kafka, kafka.topics.telemetry, *bad, key=b"bus")
    publish(kafka, between(whole, 51, 100))
    start(kafka).until(lambda: is_drained(kafka))
    letters = dead_letters(kafka)
    assert [(message.key, message.value) for message, _ in letters] == [(b"bus", value) for value in bad]
    assert [headers["offset"] for _, headers in letters] == ["50", "51", "52", "53", "54"]
    assert {(it["topic"], it["partition"]) for _, it in letters} == {(kafka.topics.telemetry, "0")}
    assert letters[-1][1]["reason"].startswith("line 30: not JSON")
    assert episodes(kafka) == undisturbed(whole)


def test_a_message_too_large_for_the_dead_letter_topic_is_cut_and_blocks_nothing(kafka_settings, start):
    kafka = kafka_settings
    with their_admin(kafka) as client:
        client.create_topics([kafka.topics.dead_letters])
    ensure_topics(kafka)
    send(kafka, kafka.topics.telemetry, b"x" * 2_000_000)
    start(kafka).until(lambda: is_drained(kafka))
    ((message, headers),) = dead_letters(kafka)
    assert headers["truncated_from"] == "2000000"
    assert 1_000_000 < len(message.value) < 2_000_000


def test_compressed_input_and_aborted_transactions(kafka, start):
    whole, topic = recording(), kafka.topics.telemetry
    for part, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        messages = encode_frame(between(whole, 20 * part, 20 * part + 20))
        send(kafka, topic, *messages, compression_type=codec, linger_ms=50)
    with their_producer(kafka, transactional_id=kafka.prefix) as sender:
        sender.init_transactions()
        sender.begin_transaction()
        sender.send(topic, b"never committed", b"bus").get(30)
        sender.abort_transaction()
        sender.begin_transaction()
        for message in encode_frame(between(whole, 80, 100)):
            sender.send(topic, message, b"bus", headers=[("trace", b"1")])
        sender.commit_transaction()
    before = scrape().total("stream_ad_records_total")
    running = start(kafka)
    running.until(lambda: scrape().total("stream_ad_records_total") == before + len(whole))
    running.until(lambda: scrape().series("stream_ad_lag_records") == [0])
    running.stop()
    assert episodes(kafka) == undisturbed(whole)
    assert dead_letters(kafka) == []


def test_a_frame_of_5000_channels_is_scored_and_its_state_outgrows_a_message(kafka_settings, start):
    kafka = kafka_settings
    with their_admin(kafka) as client:
        client.create_topics({kafka.topics.detector_state: {"configs": {"cleanup.policy": "compact"}}})
    values = np.random.default_rng(0).normal(size=(75, 5000)).round(3)
    frame = Frame("pdc", Layout(tuple(f"s{n}_load" for n in range(5000))), 1e9 + np.arange(75) / 2, values)
    publish(kafka, frame)
    settings = replace(DETECTOR, baseline=replace(DETECTOR.baseline, seconds=25))
    running = start(kafka, settings, checkpoint_s=0.5)
    running.until(lambda: is_drained(kafka) and scrape().total("stream_ad_checkpoint_bytes") > 2**20)
    running.stop()
    running = start(kafka, settings)
    status = running.until(lambda: running.source("pdc"))
    assert (status.state, status.channels) == ("scoring", 5000)


def test_100000_source_names_leave_state_and_metrics_bounded(kafka, start):
    lines = [json.dumps({"source": f"s{n}", "time": 1, "x": 1}).encode() for n in range(100_000)]
    send(
        kafka, kafka.topics.telemetry, *(b"\n".join(lines[n : n + 1000]) for n in range(0, len(lines), 1000))
    )
    running = start(kafka, replace(DETECTOR, max_sources=200))
    running.until(lambda: is_drained(kafka) and running.board.sources())
    assert len(running.board.sources()) == 200
    assert len(scrape().samples) < 500
    letters = dead_letters(kafka)
    assert len(letters) == 100
    assert "--max-sources" in letters[0][1]["reason"]


def test_keyless_messages_are_scored_whole_on_the_default_topic(kafka, start):
    whole = recording()
    send(kafka, kafka.topics.telemetry, *encode_frame(whole, 5), key=None)
    start(kafka).until(lambda: is_drained(kafka))
    assert episodes(kafka) == undisturbed(whole)


def test_a_backlog_of_several_fetches_is_read_whole(kafka, start):
    frames = [recording(f"bus-{number}", seconds=400, seed=number) for number in range(10)]
    publish(kafka, *frames, records_per_message=1000)
    start(kafka).until(lambda: is_drained(kafka))
    assert episodes(kafka) == undisturbed(*frames)
    assert dead_letters(kafka) == []


def test_the_publisher_keeps_the_order_on_a_topic_that_takes_only_small_batches(kafka_settings):
    kafka, whole = kafka_settings, recording(seconds=300)
    with their_admin(kafka) as client:
        client.create_topics({kafka.topics.telemetry: {"configs": {"max.message.bytes": "300000"}}})
    with Publisher(kafka, 70) as publisher:
        publisher.publish(whole)
    assert publisher.delivered == len(whole)
    assert [it.value for it in messages_on(kafka, kafka.topics.telemetry)] == [*encode_frame(whole, 70)]
