"""The peer: Quix Streams, with River's MinMaxScaler and HalfSpaceTrees for each source.

It gets every advantage short of changing the method: models stay in memory and are never saved, River is
called without a pipeline, and fetches are large. It prints its count of records whenever that reaches a
mark, and sends the scores of every `PROBE_EVERY`th record, with that record's time, to the output topic.
"""

import sys
import warnings
from collections import defaultdict
from typing import Any

from river.anomaly import HalfSpaceTrees
from river.preprocessing import MinMaxScaler

PROBE_EVERY = 199


class RiverScorer:
    def __init__(self) -> None:
        self._models: dict[str, Any] = defaultdict(lambda: (MinMaxScaler(), HalfSpaceTrees(seed=0)))

    def __call__(self, source: str, channels: dict[str, float]) -> float:
        scaler, trees = self._models[source]
        scaler.learn_one(channels)
        scaled = scaler.transform_one(channels)
        score: float = trees.score_one(scaled)
        trees.learn_one(scaled)
        return score


def main(bootstrap: str, topic: str, output: str, records_per_message: int, marks: set[int]) -> None:
    import orjson

    with warnings.catch_warnings(record=True):  # its own imports are deprecated
        from quixstreams import Application

    score, count = RiverScorer(), 0

    def handle(record: dict[str, Any]) -> dict[str, Any] | None:
        nonlocal count
        source, time = record.pop("source"), record.pop("time")
        result = score(source, record)
        if (count := count + 1) in marks:
            print(count, flush=True)
        return None if count % PROBE_EVERY else {"source": source, "time": time, "score": result}

    tuning = {"max.partition.fetch.bytes": 8 * 2**20, "fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100}
    app = Application(
        bootstrap,
        consumer_group=f"{topic}.peer",
        auto_offset_reset="earliest",
        consumer_extra_config=tuning,
        use_changelog_topics=False,
        loglevel="ERROR",
    )
    if records_per_message == 1:
        stream = app.dataframe(app.topic(topic, value_deserializer="json"))
    else:
        stream = app.dataframe(app.topic(topic, value_deserializer="bytes"))
        stream = stream.apply(lambda lines: list(map(orjson.loads, lines.split(b"\n"))), expand=True)
    stream.apply(handle).filter(bool).to_topic(app.topic(output))
    app.run()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]), set(map(int, sys.argv[5:])))
