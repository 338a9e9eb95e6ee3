from collections import Counter

import numpy as np

from stream_ad.features.extractor import Extractor
from stream_ad.features.ordering import Run
from stream_ad.features.windows import Shape
from stream_ad.telemetry.roles import channel_roles


def extractor_for(names, rate_hz=10, sample=None):
    return Extractor.create(channel_roles(names, sample), Shape.for_rate(1 / rate_hz))


def run_of(values, rate_hz=10, start=0.0, stat=0):
    """Records as the sequencer hands them on: the channels, then the status word and the place."""
    values = np.array(values, float).reshape(len(values), -1)
    times = start + np.arange(len(values)) / rate_hz
    return Run(times, np.column_stack([values, np.full(len(times), stat), np.arange(len(times))]), times)


def summaries(names, values, rate_hz=10, stat=0):
    return extractor_for(names, rate_hz).cut_windows(run_of(values, rate_hz, stat=stat))[0].summaries


def feed(extractor, values, start=0.0):
    """Returns the numbers of the windows at which the loop stopped."""
    windows, stops = extractor.cut_windows(run_of(values, start=start))[0], []
    while len(windows.times):
        taken, stopped = extractor.advance(windows)
        stops += [extractor.window] * bool(stopped)
        windows = windows.take(slice(taken, None))
    return stops


def fitted(names, values):
    extractor = extractor_for(names)
    feed(extractor, values)
    assert extractor.fit() is not None
    return extractor


def push(sequencer, times, counts=None):
    values = np.column_stack([times, np.zeros(len(times)), np.arange(len(times))])
    return sequencer.push(np.array(times, float), values, None, Counter() if counts is None else counts)
