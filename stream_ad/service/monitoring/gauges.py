"""The gauges of the pipeline. Those of a partition or the desk exist only on the worker that holds it."""

import statistics
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import get_args

from stream_ad.records import DeskStatus, Kind, SourceStatus
from stream_ad.service.monitoring import metrics
from stream_ad.service.monitoring.pipeline import Stage, StageStatus

_OF_PARTITION = (
    metrics.LAG_RECORDS,
    metrics.LAG_SECONDS,
    metrics.CHECKPOINT_AGE,
    metrics.CHECKPOINT_BYTES,
    metrics.SOURCES,
    metrics.ALERTING_SOURCES,
    metrics.DRIFTING_SOURCES,
    metrics.COMPLETENESS,
    metrics.SCORE,
    metrics.THRESHOLD,
)
_OF_DESK = (
    metrics.BUDGET_PER_HOUR,
    metrics.BUDGET_LEFT,
    metrics.POOL,
    metrics.OPEN_ITEMS,
    metrics.UNATTENDED_ALERTS,
    metrics.DESK_LAG,
)


def show_sources(partition: int, statuses: Sequence[SourceStatus]) -> None:
    states = Counter[str](status.state for status in statuses)
    for state in metrics.SOURCE_STATES:
        metrics.SOURCES.labels(partition, state).set(states[state])
    metrics.ALERTING_SOURCES.labels(partition).set(sum(status.alerting for status in statuses))
    metrics.DRIFTING_SOURCES.labels(partition).set(sum(status.drifting for status in statuses))
    metrics.COMPLETENESS.labels(partition).set(statistics.fmean([it.completeness for it in statuses] or [1]))
    for gauge, ratios in (
        (metrics.SCORE, [it.score / it.limit for it in statuses if it.limit and it.score is not None]),
        (
            metrics.THRESHOLD,
            [it.threshold / it.limit for it in statuses if it.limit and it.threshold is not None],
        ),
    ):
        gauge.labels(partition, "median").set(statistics.median(ratios or [0]))
        gauge.labels(partition, "max").set(max(ratios, default=0))


def show_desk(status: DeskStatus, unattended: Mapping[Kind, int], lag: int) -> None:
    metrics.BUDGET_PER_HOUR.labels("active").set(status.budget_per_hour)
    metrics.BUDGET_LEFT.labels("active").set(status.budget_left)
    metrics.POOL.labels("active").set(status.pool)
    metrics.OPEN_ITEMS.labels("active").set(status.open_items)
    metrics.DESK_LAG.labels("active").set(lag)
    for kind in get_args(Kind):
        metrics.UNATTENDED_ALERTS.labels("active", kind).set(unattended.get(kind, 0))


def show_pipeline(statuses: Sequence[StageStatus]) -> None:
    now = time.time()
    for stage in get_args(Stage):
        own = [status for status in statuses if status.stage == stage]
        metrics.UNOWNED.labels(stage).set(sum(status.state == "no-owner" for status in own))
        metrics.BEHIND.labels(stage).set(sum(status.state == "behind" for status in own))
        metrics.STALE_SECONDS.labels(stage).set(max((now - it.since for it in own if it.since), default=0))


def drop_partition(partition: int) -> None:
    for gauge in _OF_PARTITION:
        gauge.remove_by_labels({"partition": str(partition)})


def drop_desk() -> None:
    metrics.DESK_ACTIVE.set(0)
    for gauge in _OF_DESK:
        gauge.clear()
