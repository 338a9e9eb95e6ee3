from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_ad.records import Frame, Layout
from stream_ad.telemetry.channel_map import ChannelMap, MapRow
from stream_ad.telemetry.joining.joiner import Joiner
from stream_ad.telemetry.joining.measurements import LONG, as_long
from tests.telemetry.feeds import START, assert_same, by_source, pmu


def joined(*frames, channel_map=None):
    joiner = Joiner(channel_map)
    [found] = by_source([it for frame in frames for it in joiner.step([frame])] + joiner.flush()).values()
    return found


def on_change(frame, bands=(0.004, 25, 0.3)):
    """Each channel's first value, and each that differs from the one last sent by its band."""
    values, sent = frame.values.copy(), frame.values[0].copy()
    for row in values[1:]:
        is_news = np.abs(row - sent) > bands
        sent[is_news], row[~is_news] = row[is_news], np.nan
    return replace(frame, values=values).take(~np.isnan(values).all(axis=1))


def test_whole_records_pass_untouched_and_leave_no_state():
    frame, joiner = pmu(), Joiner()
    frame.values[:, 0] = frame.values[50:90, 1] = np.nan
    frame.times = frame.times // 1
    assert joiner.step([frame])[0] is frame
    assert joiner.snapshot("east") == b""


FEEDS = {
    "steady": as_long(pmu()),
    "on change": as_long(on_change(pmu(600))),
    "coarse": as_long(replace(pmu(), times=pmu().times // 1)),
    "slow": as_long(replace(pmu(60), times=np.arange(60) * 60.0)),
}


@pytest.mark.parametrize("feed", FEEDS)
@given(st.data())
def test_polls_and_restarts_change_nothing(feed, data):
    frame = FEEDS[feed]
    cuts = sorted(data.draw(st.sets(st.integers(1, len(frame) - 1), max_size=25)))
    found, joiner = [], Joiner()
    for start, end in pairwise([0, *cuts, len(frame)]):
        found += joiner.step([frame.take(slice(start, end))])
        snapshot, joiner = joiner.snapshot("east"), Joiner()
        joiner.restore("east", snapshot)
    assert_same(by_source(found + joiner.flush())["east"], joined(frame))


@given(st.lists(st.floats(0, 0.95), min_size=3, max_size=3), st.integers(1, 50))
def test_channels_may_lag_each_other(lags, poll):
    frame = as_long(pmu())
    frame = frame.take(np.argsort(frame.times + np.tile(lags, 300), kind="stable"))
    assert_same(joined(*(frame.take(slice(at, at + poll)) for at in range(0, 900, poll))), pmu())


@given(
    st.lists(
        st.tuples(st.floats(-1e12, 1e12) | st.integers(0, 99), st.sampled_from("ab"), st.floats()),
        min_size=1,
        max_size=90,
    )
)
def test_any_measurements_give_bounded_records(measurements):
    times, names, values = zip(*measurements, strict=True)
    frame = Frame(
        "s", LONG, np.array(times, float), np.array(values)[:, None], np.array(names, object)[:, None]
    )
    assert 0 < len(joined(frame)) <= 601 * len(frame)


def test_channels_that_come_in_batches_of_ten_seconds():
    frame = pmu(600)
    parts = [
        replace(frame, layout=Layout((name,)), values=frame.values[:, [at]]).take(slice(start, start + 100))
        for start in range(0, 600, 100)
        for at, name in enumerate(frame.layout.channels)
    ]
    assert_same(joined(*parts).take(slice(-500, None)), frame.take(slice(100, None)))


def test_stamps_that_differ_a_little_and_repeats_are_one_record():
    frame = as_long(pmu())
    frame.times[1::3] += 0.002
    assert_same(joined(frame.take(np.arange(900).repeat(2))), pmu())


def test_a_channel_that_stops_is_missing_and_holds_nothing_up():
    frame, joiner = pmu(), Joiner()
    frame.values[200:, 1] = np.nan
    found = by_source(joiner.step([as_long(frame)]))["east"]
    assert len(found) > 285
    assert_same(found, frame.take(slice(len(found))))


def test_a_slow_channel_is_held_until_it_stops():
    frame = pmu()
    frame.values[(np.arange(300) % 10 > 0) | (np.arange(300) > 200), 1] = np.nan
    held = joined(as_long(frame)).values[:, 1]
    np.testing.assert_array_equal(held[:210], frame.values[:201:10, 1].repeat(10))
    assert np.isnan(held[235:]).all()


@pytest.mark.parametrize("form", [as_long, lambda wide: wide])
def test_values_on_change_are_held_on_a_regular_clock(form):
    frame = pmu(3000)
    frame.values[2000:2030, 1] *= 0.95
    found = joined(form(on_change(frame)))
    assert np.ptp(np.diff(found.times)) < 1e-5
    assert not np.isnan(found.values).any()
    assert found.times[found.values[:, 1] < 65_000][[0, -1]] - START == pytest.approx([200, 202.9], abs=0.25)


def test_a_clock_that_goes_back_loses_nothing():
    assert len(joined(as_long(pmu()), as_long(pmu()))) == 600


def test_a_stray_stamp_costs_no_other_record():
    frame = as_long(pmu())
    frame.times[600] += 1e6
    assert len(joined(*(frame.take(slice(at, at + 7)) for at in range(0, 900, 7)))) >= 300


def test_sources_that_the_map_gives_one_pmu_are_joined():
    frame = pmu()
    parts = [
        Frame(source, Layout(("x",)), frame.times, frame.values[:, [at]]).take(slice(row, row + 5))
        for row in range(0, 300, 5)
        for at, source in enumerate("ab")
    ]
    found = joined(
        *parts, channel_map=ChannelMap([MapRow(1, it, "x", {"pmu": "north"}, None) for it in "ab"])
    )
    assert (found.source, found.layout.channels) == ("north", ("a::x", "b::x"))
    np.testing.assert_array_equal(found.values, frame.values[:, :2])
