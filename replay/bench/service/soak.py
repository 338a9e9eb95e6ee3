"""`stream-ad bench soak`: does a worker's memory stay flat?"""

import click

from replay.bench.output import Row, print_rows
from stream_ad.cli.options import json_option

_SOURCES = 50
_STEP_S = 20
_TRIP_EVERY_S = 1000
_SAMPLES = 10
_MOST_LAG_RECORDS = 300_000


@click.command()
@click.option("--records", default=20_000_000, type=click.IntRange(1), show_default=True)
@json_option
def soak(records: int, as_json: bool) -> None:
    """Stream 50 sources with regular faults through a worker with default settings; watch its memory."""
    from replay.bench.service.loads import RATE_HZ, Station
    from replay.bench.service.rig import WorkerProcess, local_broker, wait_for
    from stream_ad.service.publisher import Publisher
    from stream_ad.service.settings import KafkaSettings

    span_s = records // (_SOURCES * RATE_HZ)
    stations = [
        Station(f"pmu-{n}", n, trips=range(400 + n * _TRIP_EVERY_S // _SOURCES, span_s, _TRIP_EVERY_S))
        for n in range(_SOURCES)
    ]
    rows: list[Row] = []
    with local_broker() as broker:
        # Compressed, or the broker's folder would grow by 8 GB.
        kafka = KafkaSettings(broker.address, "soak", client_options=("compression_type=lz4",))
        with WorkerProcess(kafka) as worker, Publisher(kafka, records_per_message=RATE_HZ) as publisher:

            def catch_up(least: int) -> None:
                wait_for(lambda: worker.metrics().total("stream_ad_records_total") >= least, 600, 0.5)

            sent = 0
            for sample in range(1, _SAMPLES + 1):
                while sent < records * sample // _SAMPLES:
                    for station in stations:
                        publisher.publish(station.advance(_STEP_S))
                    sent += _SOURCES * _STEP_S * RATE_HZ
                    catch_up(sent - _MOST_LAG_RECORDS)
                catch_up(sent)
                scrape = worker.metrics()
                rows.append(
                    {
                        "records": sent,
                        "memory MB": scrape.total("process_resident_memory_bytes") / 1e6,
                        "checkpoint MB": scrape.total("stream_ad_checkpoint_bytes") / 1e6,
                        "pool": int(scrape.total("stream_ad_pool_episodes")),
                        "items": int(scrape.total("stream_ad_items_total")),
                        "metric series": len(scrape.samples),
                        "CPU s": scrape.total("process_cpu_seconds_total"),
                    }
                )
    print_rows("Soak", rows, as_json)
