import numpy as np
import pytest

from stream_ad.detect.detector import Detector
from stream_ad.detect.settings import DetectorSettings
from stream_ad.records import Frame, Layout
from stream_ad.settings import Span
from tests.detect.support import Stream, alerts, scan

WEEK = DetectorSettings(baseline=Span(seconds=7 * 86_400))


def working_days(name, step_s=300, idle=()):
    """A load that is high from 8 to 17, except on the `idle` days."""
    times = np.arange(0, 21 * 86_400, step_s, dtype=float)
    day, hour = times // 86_400, times / 3600 % 24
    load = 20 + 60 * ((hour >= 8) & (hour < 17) & ~np.isin(day, idle))
    return Frame(
        "site", Layout((name,)), times, (load * np.random.default_rng(0).normal(1, 0.03, len(times)))[:, None]
    )


@pytest.mark.parametrize(("name", "step_s"), [("value", 300), ("p [MW]", 60), ("value", 3600)])
def test_a_missing_daily_peak_alerts_each_time_and_healthy_days_are_quiet(name, step_s):
    found = alerts(scan(working_days(name, step_s, idle=(10, 16)), settings=WEEK))
    assert [(item.start // 86_400, item.state, item.causes) for item in found] == [
        (day, "closed", ["daily shape"]) for day in (10, 16)
    ]
    assert (found[0].measured.before, found[0].measured.extreme) == pytest.approx((80, 20), abs=3)


def test_weekends_are_no_surprise():
    assert alerts(scan(working_days("value", idle=(5, 6, 12, 13, 19, 20)), settings=WEEK)) == []


def test_the_daily_shape_does_not_depend_on_cuts_or_restores():
    frame, stream = working_days("value", idle=(10,)), Stream(WEEK)
    for rows in np.array_split(np.arange(len(frame)), 97):
        snapshot, stream.detector = stream.feed(frame.take(rows)).detector.snapshot(), Detector(WEEK)
        stream.detector.restore(snapshot)
    assert stream.alerts() == Stream(WEEK).feed(frame).alerts() != []
