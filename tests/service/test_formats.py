"""What earlier releases left on the topics must open. Add to `stored/`, and never change what is there."""

import re
from pathlib import Path

import pytest
from prometheus_client.metrics import MetricWrapperBase

from stream_ad.errors import UserError
from stream_ad.packing import StoredFormat
from stream_ad.records import Accept, Acknowledge, Shelve
from stream_ad.service import wire
from stream_ad.service.desk.state import decode_positions
from stream_ad.service.detector.checkpoints import Checkpoints, Manifest
from stream_ad.service.kafka import Consumer, Message, TopicPartition
from stream_ad.service.monitoring import metrics
from stream_ad.service.monitoring.reports import decode_report
from stream_ad.telemetry.decoder import Decoder
from tests.service.support import send


def stored(name):
    return (Path(__file__).with_name("stored") / name).read_bytes()


def message(value, version=b"1"):
    return Message("p.queue", 0, 0, None, value, [("format", version)])


def test_messages_of_format_1_open():
    episode, item = (
        wire.decode_episode(message(stored("episode-1.json"))),
        wire.decode_item(message(stored("item-1.json"))),
    )
    assert (item.episodes, item.evidence[0].source) == ([episode.id], "bus")
    assert wire.decode_verdict(message(stored("verdict-1.json"))).id == item.id
    acts = [wire.decode_act(message(line)) for line in stored("acts-1.jsonl").splitlines()]
    assert list(map(type, acts)) == [Acknowledge, Accept, Shelve]
    (frame,), rejects = Decoder().decode([None], [stored("telemetry-1.jsonl")])
    assert (frame.values.shape, rejects) == ((2, 16), [])
    assert decode_report(message(stored("fleet-report-1.msgpack"))).sources[0].state == "scoring"
    positions = decode_positions(stored("desk-positions-1.msgpack"), {"p.episodes": "any id"})
    assert positions == {TopicPartition("p.episodes", 0): 7}


def test_a_newer_message_is_refused_and_a_damaged_one_is_bad_input():
    with pytest.raises(UserError, match=r"format 2.*upgrade"):
        wire.decode_item(message(stored("item-1.json"), b"2"))
    with pytest.raises(wire.BadMessage):
        wire.decode_item(message(stored("item-1.json")[:-20]))


def test_a_checkpoint_of_format_1_opens_and_a_stale_owners_manifest_does_not_count(kafka):
    def opened():
        with Consumer(kafka) as consumer:
            checkpoints = Checkpoints(consumer, None, dict.fromkeys(kafka.topics, ""))
            (manifest,) = checkpoints.manifests().values()
            return manifest, list(checkpoints.read(manifest))

    send(kafka, kafka.topics.checkpoints, stored("manifest-1.msgpack"), key=b"0/3")
    stale = Manifest(partition=0, state_partition=0, epoch=2, offset=5)
    send(
        kafka,
        kafka.topics.checkpoints,
        StoredFormat("checkpoint manifest", Manifest).pack(stale),
        key=stale.key,
    )
    with pytest.raises(UserError, match="lacks a part"):
        opened()
    send(kafka, kafka.topics.detector_state, stored("part-1.msgpack"), key=b"0/a1/0")
    send(kafka, kafka.topics.detector_state, b"of an unfinished checkpoint", key=b"0/b2/0")
    manifest, (part,) = opened()
    assert (manifest.offset, manifest.replaced) == (100, [b"0/99/0", b"0/b2/0"])
    assert (part.snapshots, len(part.unsent)) == ({"bus": b"snapshot", "gone": b""}, 1)


def test_the_docs_list_every_metric():
    page = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text()
    defined = [*vars(metrics).values(), *metrics.DETECTOR_COUNTS.values()]
    names = {it.describe()[0].name for it in defined if isinstance(it, MetricWrapperBase)}
    assert set(re.findall(r"^\| `(\w+?)(?:_total|_info)?`", page, re.MULTILINE)) == names
