"""A worker of today on the topics that release 0.1.0 left.

`stored/topics-1.msgpack.xz` has every message of every topic, after that release had run with
`--baseline 40s --budget 1` on the first 100 s of `stretch`, and had been stopped. It holds a closed alert
with a verdict, an open one that is acknowledged, a review, a pooled candidate and a shelved source.
"""

import lzma
from pathlib import Path

import msgspec
import numpy as np

from replay.bench.service.rig import messages_on
from stream_ad.detect.settings import DetectorSettings
from stream_ad.records import Frame, Layout
from stream_ad.service import wire
from stream_ad.service.client import read_queue
from stream_ad.service.kafka import Producer
from stream_ad.service.settings import KafkaSettings
from stream_ad.service.topics import ensure_topics
from stream_ad.settings import Span
from tests.service.support import alerts, dead_letters, is_drained, publish, scrape

START, RATE_HZ = 1_790_000_000.0, 10
NAMES = ("dipped", "unknown-role", "healthy", "spare")


def stretch(name, start_s, end_s):
    seconds = np.arange(200 * RATE_HZ) / RATE_HZ
    noise = np.random.default_rng(NAMES.index(name)).normal(size=(len(seconds), 2))
    values = [60, 100] + noise * [0.001, 0.02]
    dips = {"dipped": (55, 60), "unknown-role": (85, 115), "healthy": (103, 108), "spare": (103, 108)}
    values[(seconds >= dips[name][0]) & (seconds < dips[name][1]), 1] *= 0.85
    layout = Layout(("flow", "level") if name == "unknown-role" else ("freq", "v_mag"))
    whole = Frame(name, layout, START + seconds, values.round(4))
    return whole.take(slice(start_s * RATE_HZ, end_s * RATE_HZ))


def load_release(kafka):
    """Offsets are kept in all topics that have no transactions, and no position lies in the others."""
    packed = lzma.decompress(Path(__file__).with_name("stored").joinpath("topics-1.msgpack.xz").read_bytes())
    stored = msgspec.msgpack.decode(packed)
    ensure_topics(kafka, *(getattr(kafka.topics, role) for role in stored))
    with Producer(kafka) as producer:
        for role, messages in stored.items():
            for _, key, value, headers in messages:
                producer.send(getattr(kafka.topics, role), key, value, [*map(tuple, headers)], partition=0)
        producer.confirm()


def test_an_upgrade_in_place_keeps_items_verdicts_and_baselines_and_repeats_nothing(broker, start):
    kafka = KafkaSettings(broker.address, "released")  # the desk's positions name its topics
    load_release(kafka)
    before, counts = read_queue(kafka), scrape()
    judged, ongoing, review = before
    assert (judged.verdict, ongoing.state, review.priority) == ("anomaly", "open", "review")

    # With a budget, the hours since the recording would turn the candidate into a review.
    running = start(kafka, DetectorSettings(baseline=Span(seconds=40)), budget=0).ready()
    running.until(lambda: len(running.board.sources()) == len(NAMES) and is_drained(kafka))
    states = {it.source: it.state for it in running.board.sources()}
    assert states == dict.fromkeys(NAMES, "scoring") | {"spare": "shelved"}
    assert running.until(lambda: scrape().series("stream_ad_pool_episodes")) == [1]
    assert read_queue(kafka) == before

    publish(kafka, *(stretch(name, 100, 160) for name in NAMES))
    running.until(lambda: len(alerts(kafka)) > 2 and all(it.state == "closed" for it in alerts(kafka)))
    running.until(lambda: is_drained(kafka))
    kept, ended, new = alerts(kafka)
    assert (kept.id, kept.verdict, kept.verdict_by, kept.note) == (judged.id, "anomaly", "kim", "line 4")
    assert (ended.id, ended.start, ended.acknowledged_by) == (ongoing.id, ongoing.start, "kim")
    assert new.sources == ["healthy"]
    assert START + 103 <= new.raised <= START + 106
    assert [it.id for it in read_queue(kafka) if it.priority == "review"] == [review.id]

    revisions = [(it.id, it.revision) for it in map(wire.decode_item, messages_on(kafka, kafka.topics.queue))]
    assert len(set(revisions)) == len(revisions)
    read = {
        it: scrape().total(f"stream_ad_{it}_total") - counts.total(f"stream_ad_{it}_total")
        for it in ("records", "verdicts")
    }
    assert read == {"records": len(NAMES) * 60 * RATE_HZ, "verdicts": 0}
    assert dead_letters(kafka) == []
