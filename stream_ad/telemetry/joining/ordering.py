"""Frames from several partitions, with each source's records in the order of their times."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from stream_ad.frames import joined
from stream_ad.records import Frame


def _merged(frames: list[Frame]) -> list[Frame]:
    alike = defaultdict(list)
    for frame in frames:
        alike[frame.layout, frame.series, frame.stat is None].append(frame)
    kinds = [replace(joined(its, its[0].layout), series=its[0].series) for its in alike.values()]
    order = np.argsort(np.concatenate([it.times for it in kinds]), kind="stable")
    starts = np.cumsum([0, *map(len, kinds)])
    owners = np.searchsorted(starts, order, side="right") - 1
    runs = np.flatnonzero(np.diff(owners, prepend=-1))
    return [
        kinds[at].take(rows - starts[at])
        for at, rows in zip(owners[runs], np.split(order, runs[1:]), strict=True)
    ]


def in_time_order(frames: Iterable[Frame]) -> list[Frame]:
    sources = defaultdict(list)
    for frame in frames:
        sources[frame.source].append(frame)
    return [it for its in sources.values() for it in (its if len(its) == 1 == len(its[0]) else _merged(its))]
