from dataclasses import replace

import numpy as np
import pytest

from replay.simulator.faults import USUAL, Fault, Injector
from replay.simulator.grid import Grid, as_frame
from stream_ad.detect.cut import HISTORY, RollingCut
from stream_ad.detect.settings import DetectorSettings
from stream_ad.records import Frame, Layout
from stream_ad.settings import Span
from tests.detect.support import (
    SETTINGS,
    Stream,
    alerts,
    between,
    changed,
    healthy,
    kinds,
    scan,
    scores,
    unknown,
    with_channels,
)


@pytest.mark.parametrize("rate_hz", [1, 10, 25, 30, 120])
def test_a_healthy_hour_is_silent_and_passes_a_fifth_as_candidates(rate_hz):
    found = scan(healthy(3900, rate_hz=rate_hz), settings=DetectorSettings())
    assert alerts(found) == []
    assert found.detector.counts["candidates"] / found.detector.counts["windows"] == pytest.approx(
        0.2, abs=0.04
    )
    assert 1 <= len(found.items) <= 7


@pytest.mark.parametrize("kind", [kind for kind in USUAL if kind != "switching"])
def test_each_fault_is_one_item_with_its_pmu_and_its_kind(kind):
    frame = Injector([Fault(kind, "pmu3", 320, frequency_hz=1.6)])(healthy(370, pmus=4))
    item, *others = alerts(scan(frame, settings=DetectorSettings()))
    assert not others or kind == "replay"  # whose angle jumps each time that it starts again
    assert 320 <= item.raised <= 350
    assert item.channels[0].startswith("pmu3_")
    assert item.kind == USUAL[kind][2]
    assert item.frequency_hz == (pytest.approx(1.6, abs=0.03) if kind == "oscillation" else None)
    assert item.evidence[0].channel == item.channels[0]
    assert item.evidence[0].times[0] < item.start


@pytest.mark.parametrize("frequency_hz", [0.12, 0.4, 3.3, 7.4, 13.0])
def test_an_oscillation_is_measured_in_every_band(frequency_hz):
    frame = healthy(240)
    frame.values[:, 2] *= 1 + 0.004 * np.sin(2 * np.pi * frequency_hz * frame.times) * between(frame, 150)
    [item] = alerts(scan(frame))
    assert (item.kind, item.frequency_hz) == ("oscillation", pytest.approx(frequency_hz, abs=0.03))


def test_a_lone_pmu_is_never_accused_of_tampering():
    assert kinds(scan(changed(healthy(), "v_mag", 100, factor=1.05))) == ["disturbance"]


def test_a_constant_channel_gives_finite_scores_and_no_item():
    found = scan(changed(changed(healthy(), "v_mag", 0, to=230e3), "i_mag", 0, to=0.0))
    assert alerts(found) == []
    assert np.isfinite(scores(found)[1]).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e38])
@pytest.mark.parametrize(("seconds", "expected"), [(3, []), (20, ["data-quality"])])
def test_unusable_values_are_data_quality_if_they_last(value, seconds, expected):
    assert kinds(scan(changed(healthy(), "v_mag", 100, 100 + seconds, to=value))) == expected


@pytest.mark.parametrize("rest", [np.nan, 0.0])
def test_frequency_zero_is_a_dropout_and_no_collapse(rest):
    frame = healthy()
    frame.values[between(frame, 100, 125)] = [0.0, *[rest] * 5]
    [item] = alerts(scan(frame))
    assert (item.kind, item.state) == ("data-quality", "closed")
    assert (item.start, item.end) == pytest.approx((100, 125), abs=0.6)


def test_a_dropout_in_the_baseline_does_not_blunt_it():
    frame = changed(healthy(), "v_mag", 100, factor=1.05)
    frame.values[between(frame, 20, 26)] = 0.0
    assert kinds(scan(frame)) == ["disturbance"]


def test_one_stuck_channel_is_data_quality():
    frame = healthy()
    [item] = alerts(scan(changed(frame, "v_mag", 100, to=frame.values[2999, 2])))
    assert (item.kind, item.channels) == ("data-quality", ["v_mag"])


@pytest.mark.parametrize("pmus", [1, 4])
@pytest.mark.parametrize("spell", [lambda deg: deg, lambda deg: deg % 360, np.radians])
def test_angles_that_wrap_every_20_s_are_silent_in_any_unit(pmus, spell):
    frame = healthy(pmus=pmus)
    frame.values[:, 0::6] -= 0.05
    for angles in (frame.values[:, 3::6], frame.values[:, 5::6]):
        angles[:] = spell((angles - 18 * frame.times[:, None] + 180) % 360 - 180)
    assert alerts(scan(frame)) == []


@pytest.mark.parametrize("leaves_at", [30, 120])
def test_degrees_that_start_near_zero_are_not_kept_for_radians(leaves_at):
    times = np.arange(7200) / 30
    noise = np.random.default_rng(0).normal(0, 0.005, len(times))
    angle = (times * 6.5 / leaves_at + (times > 150) * (times - 150) * 1.5 + noise + 180) % 360 - 180
    assert alerts(scan(Frame("bus", Layout(("v_ang",)), times, angle[:, None]))) == []


def test_rectangular_phasors_are_read_as_magnitude_and_angle():
    frame = changed(healthy(), "v_mag", 100, factor=1.05)
    phasor = frame.values[:, 2] * np.exp(1j * np.radians(frame.values[:, 3]))
    parts = Frame("bus", Layout(("v_re", "v_im")), frame.times, np.column_stack([phasor.real, phasor.imag]))
    [item] = alerts(scan(parts))
    assert item.start == pytest.approx(100, abs=0.6)


def test_scoring_goes_on_when_the_reference_angle_drops_out():
    frame = changed(healthy(220, pmus=4), "pmu1_v_ang", 80, to=np.nan)
    found = scan(Injector([Fault("clock-drift", "pmu2", 150)])(frame))
    assert [(it.kind, it.channels[0]) for it in alerts(found)] == [
        ("data-quality", "pmu1_v_ang"),
        ("tampering", "pmu2_v_ang"),
    ]


def test_a_channel_of_unknown_role_stays_in_one_open_item_until_it_is_back():
    end = 100 + 3 * HISTORY / 2
    found = scan(changed(unknown(healthy(end + 60)), "x", 100, end, factor=1.05))
    [item] = alerts(found)
    assert (item.kind, item.state, item.end) == ("unexplained", "closed", pytest.approx(end, abs=15))
    assert all(part.alert[(part.times > 101) & (part.times < end)].all() for part in found.scores["bus"])


def test_a_slow_second_event_is_not_masked_by_a_standing_one():
    frame = changed(healthy(500, pmus=4), "pmu1_v_mag", 100, factor=1.05)
    items = alerts(scan(Injector([Fault("clock-drift", "pmu3", 400)])(frame)))
    assert [item.channels[0] for item in items] == ["pmu1_v_mag", "pmu3_v_ang"]


def test_one_event_seen_by_40_sources_is_one_item():
    times, values = Grid(40, seed=2).advance(130)
    frames = [as_frame(f"bus-{n}", times, values[:, n]) for n in range(40)]
    [item] = alerts(scan(*(Injector([Fault("trip", "", 100)])(frame) for frame in frames)))
    assert len(item.sources) == 40


def test_one_corrupted_channel_of_many_is_named_first():
    frame = healthy(pmus=12)
    rows, column = between(frame, 100), frame.layout.channels.index("pmu7_i_mag")
    frame.values[rows, column] *= np.random.default_rng(0).normal(1, 0.1, rows.sum())
    assert alerts(scan(frame))[0].channels[0] == "pmu7_i_mag"


def test_scoring_goes_on_with_30_percent_of_records_missing():
    frame = changed(healthy(400), "v_mag", 350, factor=1.05)
    found = scan(frame.take(np.random.default_rng(0).random(len(frame)) > 0.3))
    [item] = alerts(found)
    assert (item.kind, item.start) == ("disturbance", pytest.approx(350, abs=1))
    assert found.sources()[0].completeness == pytest.approx(0.7, abs=0.06)


@pytest.mark.parametrize(("stat", "items"), [(0x0800, 0), (0x21F0, 1), (0x4000, 1)])
def test_a_steady_status_word_is_one_item_at_most_and_values_are_scored(stat, items):
    frame = changed(healthy(), "v_mag", 100, factor=1.05)
    assert kinds(scan(replace(frame, stat=np.full(len(frame), stat)))) == ["data-quality"] * items + [
        "disturbance"
    ]


def test_values_that_the_status_word_rejects_are_not_scored():
    frame = changed(healthy(), "v_mag", 100, 120, factor=0.5)
    assert kinds(scan(replace(frame, stat=0x8000 * between(frame, 100, 120)))) == ["data-quality"]


def test_a_concentrator_status_channel_rejects_only_its_own_pmu():
    frame = changed(healthy(pmus=4), "pmu2_v_mag", 100, 120, factor=0.5)
    values = np.column_stack([frame.values, 0x8000 * between(frame, 100, 120)])
    [item] = alerts(scan(replace(frame, layout=Layout((*frame.layout.channels, "pmu2_stat")), values=values)))
    assert item.kind == "data-quality"
    assert {name.split("_")[0] for name in item.channels} == {"pmu2"}


def test_a_channel_that_starts_after_the_baseline_is_learnt_and_scored():
    frame = changed(changed(healthy(400), "v_mag", 0, 100, to=np.nan), "v_mag", 350, factor=1.05)
    assert kinds(scan(frame)) == ["data-quality", "disturbance"]


def test_hourly_records_of_unknown_channels():
    random, hours = np.random.default_rng(0), np.arange(1500)
    demand = 50 + 10 * np.sin(2 * np.pi * hours / 24) + random.normal(0, 2, len(hours))
    values = np.column_stack([demand, 2 * demand + random.normal(0, 0.3, len(hours))])
    values[1200:1250, 1] += 4  # within its usual range, but not what the other channel implies
    found = scan(
        Frame("bus", Layout(("inflow", "outflow")), 3600.0 * hours, values), settings=DetectorSettings()
    )
    [item] = alerts(found)
    assert (item.kind, item.start / 3600) == ("unexplained", pytest.approx(1200, abs=2))


def test_a_role_override_makes_a_counter_harmless():
    frame = healthy()
    frame = replace(
        frame,
        layout=Layout((*frame.layout.channels, "n")),
        values=np.column_stack([frame.values, frame.times > 100]),
    )
    assert kinds(scan(frame)) == ["unexplained"]
    assert kinds(scan(frame, settings=replace(SETTINGS, roles=("n=identifier",)))) == []


def test_a_move_of_an_unknown_channel_in_the_baseline_is_warned_of():
    found = scan(changed(unknown(healthy(400)), "x", 30, 31, factor=0.9), settings=DetectorSettings())
    assert alerts(found) == []
    assert "into the baseline" in found.warnings[0]


def test_the_rolling_cut_is_the_quantile_of_the_scores_before():
    values = np.random.default_rng(0).integers(0, 50, 400).astype(float)
    cuts = RollingCut.create(history=100).cuts(values, 0.2)
    assert cuts[100:].tolist() == [np.sort(values[end - 100 : end])[80] for end in range(100, 400)]


def test_the_candidate_share_is_a_setting():
    counts = scan(
        healthy(2000), settings=DetectorSettings(baseline=Span(seconds=300), candidate_share=0.05)
    ).detector.counts
    assert counts["candidates"] / counts["windows"] == pytest.approx(0.05, abs=0.02)


def test_rows_that_tie_at_the_cut_share_the_quota():
    values = np.random.default_rng(0).choice([1.0, 2.0, 3.0], 5000, p=[0.3, 0.6, 0.1])
    passed = values > RollingCut.create().cuts(values, 0.2, split_ties=True)
    assert passed.mean() == pytest.approx(0.2, abs=0.01)
    assert passed[600:][values[600:] == 3].all()


def test_a_lone_angles_candidate_says_how_it_turned():
    sent = Stream().feed(with_channels(healthy(200), ["v_ang"])).sent
    assert {it.summary.split()[2] for it in sent if it.priority == "review"} == {"turned"}
