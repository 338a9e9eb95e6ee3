"""The soak trial: a small fleet whose troubles never end, as fast as a worker takes it."""

import logging
import time
from collections.abc import Callable, Iterator

import numpy as np

from replay.bench.output import Row
from replay.bench.service.loads import START, Station
from replay.bench.service.rig import WorkerProcess, local_cluster, wait_for
from stream_ad.records import Floats, Frame, Layout
from stream_ad.service.kafka import Consumer, TopicPartition
from stream_ad.service.publisher import Publisher
from stream_ad.service.settings import KafkaSettings

log = logging.getLogger(__name__)

_DAY_S = 86_400
_RATE_HZ = 10
_CHANNELS = 4  # frequency, ROCOF and one voltage phasor
_STEP_S = 300
_ONSET_S = 900  # of the lasting conditions: well after the default baseline
_TRIP_EVERY_S = 3600
_MOST_LAG_RECORDS = 300_000
_GAUGE_AGE_S = 2.5  # the desk sets its gauges once a second
_FREQUENCY, _VOLTAGE = 0, 2


def _low_voltage(values: Floats, _: Floats) -> None:
    values[:, _VOLTAGE] *= 0.85


def _oscillation(values: Floats, age_s: Floats) -> None:
    values[:, _FREQUENCY] += 0.02 * np.sin(2 * np.pi * 0.7 * age_s)


def _frozen(values: Floats, _: Floats) -> None:
    values[:, _VOLTAGE] = 199_000.0


_CONDITIONS: dict[str, Callable[[Floats, Floats], None]] = {
    "low-voltage": _low_voltage,
    "oscillating": _oscillation,
    "frozen": _frozen,
    "unknown-roles": _low_voltage,
}


def _advance(station: Station) -> Frame:
    frame = station.advance(_STEP_S)
    if frame.times[0] >= START + _ONSET_S and station.name in _CONDITIONS:
        _CONDITIONS[station.name](frame.values, frame.times - START)
        frame.values = frame.values.round(4)
    if station.name == "unknown-roles":
        frame.layout, frame.values = Layout(("flow", "level")), frame.values[:, [_FREQUENCY, _VOLTAGE]]
    return frame


class _Written:
    """Counts the keys and values on the worker's own topics."""

    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self._positions: dict[TopicPartition, int] = {}

    def kilobytes_since_last(self) -> dict[str, int]:
        sizes, topics = {}, self._consumer.settings.topics
        for role, topic in topics._asdict().items():
            if topic not in (topics.telemetry, topics.verdicts, topics.acts, topics.dead_letters):
                size, starts = 0, {it: self._positions.get(it, 0) for it in self._consumer.partitions(topic)}
                for message in self._consumer.read(starts):
                    size += len(message.key or b"") + len(message.value or b"")
                    self._positions[message.origin] = message.offset + 1
                sizes[f"{role.replace('_', '-')} kB"] = round(size / 1000)
        return sizes


def run_soak(days: int, records: int | None) -> Iterator[Row]:
    trips = range(_ONSET_S, days * _DAY_S, _TRIP_EVERY_S)
    stations = [Station("tripping", 0, _CHANNELS, trips, _RATE_HZ)]
    stations += [Station(name, seed, _CHANNELS, rate_hz=_RATE_HZ) for seed, name in enumerate(_CONDITIONS, 1)]
    records_a_step = len(stations) * _STEP_S * _RATE_HZ
    steps_a_day = max(1, records // (days * records_a_step)) if records else _DAY_S // _STEP_S
    with local_cluster() as cluster:
        # Compressed, or the broker's folder would grow by gigabytes.
        kafka = KafkaSettings(cluster.address, "soak", client_options=("compression_type=lz4",))
        with WorkerProcess(kafka) as worker, Publisher(kafka, 1000) as publisher, Consumer(kafka) as consumer:

            def catch_up(least: int) -> None:
                wait_for(lambda: worker.metrics().total("stream_ad_records_total") >= least, 600, 0.5)

            sent, written = 0, _Written(consumer)
            for day in range(1, days + 1):
                for step in range(steps_a_day):
                    for station in stations:
                        publisher.publish(_advance(station))
                    sent += records_a_step
                    if step % (_MOST_LAG_RECORDS // records_a_step) == 0:
                        catch_up(sent - _MOST_LAG_RECORDS)
                catch_up(sent)
                time.sleep(_GAUGE_AGE_S)
                wait_for(lambda: not worker.metrics().total("stream_ad_desk_lag_records"))
                scrape = worker.metrics()
                row = {
                    "day": day,
                    "records": sent,
                    "memory MB": round(scrape.total("process_resident_memory_bytes") / 1e6),
                    "checkpoint kB": round(scrape.total("stream_ad_checkpoint_bytes") / 1000),
                    "pool": int(scrape.total("stream_ad_pool_episodes")),
                    "items": int(scrape.total("stream_ad_items_total")),
                    "open": int(scrape.total("stream_ad_open_items")),
                    "metric series": len(scrape.samples),
                    "CPU s": round(scrape.total("process_cpu_seconds_total")),
                } | written.kilobytes_since_last()
                log.info("%s", row)
                yield row
