"""Bad data is not taken for physics, and what is said of it is true."""

from dataclasses import replace

import numpy as np
import pytest

from stream_ad.records import Layout
from tests.detect.support import alerts, between, changed, healthy, kinds, scan, steady, with_channels


def at(frame, channel, time, value, records=1):
    row = int(np.searchsorted(frame.times, time))
    frame.values[row : row + records, frame.layout.channels.index(channel)] = value
    return frame


@pytest.mark.parametrize(("magnitude", "pmus"), [("i_mag", 1), ("pmu1_v_mag", 4)])
def test_a_dead_phasor_is_lost_and_has_no_angle(magnitude, pmus):
    frame, random = healthy(300, pmus), np.random.default_rng(0)
    column, dead = frame.layout.channels.index(magnitude), between(frame, 100)
    frame.values[dead, column] *= random.rayleigh(1e-4, dead.sum())
    frame.values[dead, column + 1] = random.uniform(-180, 180, dead.sum())
    frame.values[dead, 4] *= 1e-4
    [item] = alerts(scan(frame))
    assert (item.kind, item.start, item.measured.channel) == ("disturbance", 100, magnitude)
    assert "was lost" in item.summary


def test_a_light_line_that_opens_into_loud_noise_is_one_event():
    frame, random = (
        steady(600, ["v_mag", "v_ang", "i_mag", "i_ang"], [1e5, 30, 1, 1], rate_hz=30),
        np.random.default_rng(0),
    )
    current = 20 * ~between(frame, 100) + random.normal(0, 0.25, (len(frame), 2)) @ [1, 1j]
    frame.values[:, 2:] = np.column_stack([np.abs(current), 30 + np.angle(current, deg=True)])
    assert [event.start for event in scan(frame).events] == [100]


@pytest.mark.parametrize(("time", "value"), [(80, 99999), (30, 655.35), (80, 65.46), (0, -9999)])
def test_a_wild_frequency_is_rejected_with_its_value_and_a_later_dip_alerts(time, value):
    frame = changed(steady(150, ["freq", "v_mag"], [60, 1e5], noise=1e-5), "freq", 110, 113, factor=599 / 600)
    bad, dip = alerts(scan(at(frame, "freq", time, value)))
    assert (bad.kind, bad.state, bad.measured.extreme) == ("data-quality", "closed", value)
    assert (dip.kind, dip.start, dip.measured.extreme) == ("disturbance", 110, pytest.approx(59.9, abs=0.002))


@pytest.mark.parametrize(("value", "records"), [(2.147e9, 1), (0, 1), (999_999, 5), (-9999, 5)])
def test_a_wild_voltage_is_data_quality(value, records):
    [item] = alerts(scan(at(healthy(), "v_mag", 100, value, records)))
    assert (item.kind, item.state, item.measured.extreme) == ("data-quality", "closed", value)


def test_a_fault_of_one_record_is_no_spike_because_the_current_saw_it():
    frame = healthy()
    frame.values[3000, [2, 4]] *= [0.6, 5]
    [item] = alerts(scan(frame))
    assert item.kind == "disturbance"


def test_endless_spikes_are_counted_and_seldom_told_of():
    frame = healthy(1500, rate_hz=10)
    frame.values[1000::50, 0] = 65
    [item] = alerts(scan(frame))
    assert (item.kind, item.occurrences) == ("data-quality", 3)


def test_a_leap_second_is_no_grid_alert():
    frame = with_channels(healthy(), ["freq", "v_ang"])
    frame.values[:, 0] += 0.05
    frame.values[:, 1] = (frame.values[:, 1] + 18 * frame.times + 180) % 360 - 180
    assert "disturbance" not in kinds(scan(replace(frame, times=frame.times - (frame.times >= 100))))


@pytest.mark.parametrize("bit", [12, 13])
def test_a_station_that_loses_its_clock_is_named_and_only_its_angles_are_set_aside(bit):
    frame = changed(healthy(260, pmus=4), "pmu2_v_mag", 200, factor=0.94)
    lost = between(frame, 100)
    frame.values[:, [9, 11]] += (0.5 * (frame.times - 100) * lost)[:, None]
    values = np.column_stack([frame.values, lost << bit])
    clock, sag = alerts(
        scan(replace(frame, layout=Layout((*frame.layout.channels, "pmu2_stat")), values=values))
    )
    assert (clock.causes, clock.location, sag.start) == (["clock"], ["pmu2"], 200)


def test_one_lost_row_does_not_hide_a_lost_clock():
    frame = steady(150, ["v_mag"], [1e5])
    frame = replace(frame, stat=0x2000 * between(frame, 100, 140)).take(np.arange(len(frame)) != 1098)
    [item] = alerts(scan(frame))
    assert "lost time synchronisation" in item.summary


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_a_change_of_scale_is_reported_and_scoring_goes_on(factor):
    frame = changed(
        steady(150, ["p1_v_mag", "p2_v_mag", "p3_v_mag"], [1e5] * 3), "p2_v_mag", 80, factor=factor
    )
    scale, sag = alerts(scan(changed(frame, "p2_v_mag", 110, factor=0.95)))
    assert (scale.kind, scale.location, "1,000 times" in scale.summary) == ("data-quality", ["p2"], True)
    assert (sag.measured.before, sag.measured.extreme) == pytest.approx(
        (1e5 * factor, 95e3 * factor), rel=1e-3
    )


def test_a_size_is_true_through_lost_records():
    frame = changed(steady(150, ["v_mag"], [1e5]), "v_mag", 110, factor=0.95)
    [item] = alerts(scan(frame.take(np.arange(len(frame)) % 15 != 2)))
    assert "fell by 5" in item.summary or "fell by 4.99" in item.summary


def test_the_extreme_is_that_of_the_records():
    frame = healthy()
    frame.values[3000:, [3, 5]] += 5.8
    [item] = alerts(scan(at(frame, "freq", 100, 60.483)))
    assert (item.measured.channel, item.measured.extreme) == ("freq", 60.483)


def test_two_freezes_are_told_as_two():
    frame = healthy(900)
    for start in (100, 700):
        frame.values[between(frame, start, start + 30)] = frame.values[30 * start - 1]
    spans = [item.end - item.start for item in alerts(scan(frame)) if item.kind == "data-quality"]
    assert spans == pytest.approx([30, 30], abs=1)


def test_a_long_gap_is_not_hidden_behind_a_short_one():
    frame = healthy(3400, rate_hz=10)
    items = alerts(scan(frame.take(~between(frame, 100, 115) & ~between(frame, 300, 3300))))
    assert "50 minutes" in items[-1].summary
