"""A source that moves to another partition, as many do when partitions are added, keeps what it learned."""

import logging
import math

from kafka import KafkaConsumer, TopicPartition

from stream_ad.service.detector.checkpoints import Manifest
from stream_ad.service.detector.partition import Lane, Tools
from stream_ad.service.kafka import read_to_end

log = logging.getLogger(__name__)


def take_over(lane: Lane, strangers: set[str], tools: Tools, reader: KafkaConsumer) -> None:
    """Restore those of the sources that another partition has saved, and read what it got for them since."""
    for manifest in tools.checkpoints.manifests().values():
        saved = {name for part in manifest.parts for name in part.sources} & strangers
        if saved and manifest.partition != lane.partition.partition:
            strangers = strangers - _take_from(manifest, saved, lane, tools, reader)


def _take_from(
    manifest: Manifest, names: set[str], lane: Lane, tools: Tools, reader: KafkaConsumer
) -> set[str]:
    parts = [part for part in manifest.parts if not names.isdisjoint(part.sources)]
    newest: dict[str, tuple[int, bytes]] = {}
    for part in tools.checkpoints.read(manifest, parts):
        newest |= {name: (part.offset, part.snapshots[name]) for name in names & part.snapshots.keys()}
    # An early shelve is in every partition's checkpoint, and is not a source.
    probe = tools.recipe.new_detector()
    probe.restore({name: data for name, (_, data) in newest.items() if data})
    offsets = {name: offset for name, (offset, _) in newest.items() if name in probe}
    if not offsets:
        return set()
    log.info(
        "%d sources moved from partition %d to %d", len(offsets), manifest.partition, lane.partition.partition
    )
    lane.detector.restore({name: newest[name][1] for name in offsets})
    former = TopicPartition(lane.partition.topic, manifest.partition)
    reader.assign([former])
    reader.seek(former, min(offsets.values()))
    for message in read_to_end(reader, [former]):
        frames, _ = tools.recipe.decoder.decode([message.key], [message.value])
        if missed := [frame for frame in frames if offsets.get(frame.source, math.inf) <= message.offset]:
            lane.send(lane.detector.step(missed, lane.clock).episodes)
    lane.save_now(offsets, [])
    return set(offsets)
