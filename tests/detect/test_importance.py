"""What alerts and what is only logged, and that no event hides behind another."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from replay.simulator.faults import Fault, Injector
from stream_ad.detect.detector import Detector
from stream_ad.detect.settings import DetectorSettings
from stream_ad.offline.pipeline import Pipeline
from stream_ad.records import Frame, Layout, Verdict
from stream_ad.triage.desk import Desk
from stream_ad.triage.settings import DeskSettings
from tests.detect.support import (
    SETTINGS,
    Stream,
    accept,
    alerts,
    between,
    changed,
    healthy,
    kinds,
    scan,
    scores,
    steady,
    three_phases,
)

DEFAULTS = DetectorSettings()


def tripped(frame, *times, pmu="", size=0.2):
    return Injector([Fault("trip", pmu, time, size=size) for time in times])(frame)


def starts(found):
    return [item.start for item in alerts(found)]


class Live:
    """Both stages, with an analyst who can answer between frames."""

    def __init__(self, frame):
        self.frame, self.time, self.items, self.bytes = frame, 0, {}, 0
        self.pipeline = Pipeline(Detector(SETTINGS), Desk(DeskSettings(budget=0), event_time=True))

    def keep(self, items):
        self.items |= {item.id: item for item in items}
        self.bytes += sum(len(msgspec.json.encode(item)) for item in items)
        return [item for item in self.items.values() if not item.merged_into]

    def until(self, time):
        part, self.time = self.frame.take(between(self.frame, self.time, time)), time
        return self.keep(self.pipeline.step([part]))

    def dismiss(self, item):
        return self.keep(self.pipeline.give(Verdict(id=item.id, verdict="normal")))


@pytest.mark.parametrize(("channel", "factor"), [("v_mag", 1.006), ("v_mag", 0.972), ("i_mag", 1.15)])
def test_a_routine_step_is_logged_stays_a_candidate_and_becomes_the_baseline(channel, factor):
    found = scan(changed(healthy(300), channel, 100, factor=factor))
    [event] = [it for it in found.events if it.start == 100]
    assert (alerts(found), event.alert, event.channels[0]) == ([], False, channel)
    assert event.measured.extreme / event.measured.before == pytest.approx(
        factor, rel=0.1 * abs(factor - 1) + 0.01 * (channel == "i_mag")
    )
    assert any(item.priority == "review" and item.start <= 100 <= item.end for item in found.items)
    times, score = scores(found)
    assert score[times > 110].max() < 1


def test_a_plant_that_ramps_up_and_down_is_quiet():
    frame = healthy(1500)
    frame.values[:, 4] *= np.interp(frame.times, [200, 700, 1000, 1300], [0.01, 1, 1, 0.01])
    assert alerts(scan(frame)) == []


def test_after_a_lasting_step_each_of_twelve_trips_has_its_own_item():
    times = [400 + 300 * number for number in range(12)]
    step, *trips = alerts(
        scan(tripped(changed(healthy(3900, rate_hz=10), "v_mag", 100, factor=1.05), *times))
    )
    assert (step.start, step.state, step.measured.channel) == (100, "closed", "v_mag")
    assert all("v_mag rose" not in item.summary and item.severity > 1.5 for item in trips)
    assert sum(item.occurrences for item in trips) == 12


def test_a_condition_that_lasts_a_day_costs_a_few_revisions():
    live = Live(changed(steady(86_400, ["v_mag"], [230], rate_hz=2), "v_mag", 100, factor=0.85))
    for hour in range(1, 25):
        [item] = live.until(3600 * hour)
    assert (item.state, item.event) == ("open", "limit")
    assert item.revision < 25
    assert live.bytes < 500_000


def test_an_open_line_hides_no_trip_at_another_pmu():
    frame = changed(healthy(400, pmus=4), "pmu1_i_mag", 100, factor=1e-4)
    lost, trip = alerts(scan(tripped(frame, 300, pmu="pmu3")))
    assert (lost.location[0], trip.location[0], trip.start) == ("pmu1", "pmu3", 300)
    assert lost.event == "line-trip"


def test_a_second_pmu_is_not_masked_by_the_first():
    names = [f"p{number}_v_mag" for number in range(1, 5)]
    frame = changed(
        changed(steady(150, names, [1e5] * 4), "p2_v_mag", 80, factor=2), "p3_v_mag", 110, factor=0.95
    )
    assert [(item.start, item.location[0]) for item in alerts(scan(frame))] == [(80, "p2"), (110, "p3")]


def test_a_current_that_is_energised_is_one_event():
    frame = steady(1800, ["v_mag", "v_ang", "i_mag", "i_ang"], [1e5, 30, 200, 10])
    dead, random = between(frame, 0, 100), np.random.default_rng(0)
    frame.values[dead, 2:] = np.column_stack([random.rayleigh(0.05, 1000), random.uniform(-180, 180, 1000)])
    found = scan(frame)
    assert [event.start for event in found.events] == [100]
    assert [item.state for item in alerts(found)] in ([], ["closed"])


def test_one_sources_chatter_is_one_item_and_anothers_trip_is_its_own():
    chatter = healthy(900, rate_hz=10, source="feeder")
    chatter.values[(chatter.times > 100) & (chatter.times % 40 < 1), 2] *= 0.94
    items = alerts(scan(chatter, tripped(healthy(900, seed=2, rate_hz=10), 700)))
    assert [(item.sources, item.occurrences) for item in items] == [(["feeder"], 20), (["bus"], 1)]


def test_a_dismissal_hides_no_larger_trip_and_no_recovery_alerts():
    frame = healthy(1100)
    for time, size in ((200, 0.2), (500, 0.28), (800, 0.36)):
        frame = tripped(frame, time, size=size)
    live = Live(frame)
    live.dismiss(*live.until(300))
    assert [(item.start, item.verdict) for item in live.until(1100)] == [
        (200, "normal"),
        (500, None),
        (800, None),
    ]


@pytest.mark.parametrize("seed", range(4))
def test_a_trip_that_is_answered_while_it_rings_stays_one_item(seed):
    live = Live(tripped(healthy(200, seed=seed), 100))
    live.dismiss(*live.until(105))
    assert [item.verdict for item in live.until(200)] == ["normal"]


def test_a_further_fall_alerts_at_once_after_a_step_was_accepted_and_dismissed():
    live = Live(changed(changed(healthy(300), "v_mag", 100, factor=0.963), "v_mag", 200, factor=0.958))
    [step] = live.until(102)
    live.keep(live.pipeline.give(accept(step)))
    live.dismiss(step)
    assert [item.start for item in live.until(201) if item.verdict is None] == [200]


def test_a_sag_that_ends_is_one_alert():
    found = scan(changed(healthy(), "v_mag", 100, 140, factor=0.95))
    assert (starts(found), [event.start for event in found.events if event.channels[0] == "v_mag"]) == (
        [100],
        [100, 140],
    )


@pytest.mark.parametrize("time", [10, 120])
def test_a_trip_in_the_baseline_alerts_at_once_and_is_not_learnt(time):
    frame = healthy(400)
    found = scan(
        changed(changed(frame, "v_mag", time, factor=0.93), "v_mag", 350, factor=1.003), settings=DEFAULTS
    )
    [item] = alerts(found)
    assert (item.start, item.raised) == (time, pytest.approx(time + 0.5, abs=0.1))
    clean = scan(changed(frame, "v_mag", 350, factor=1.003), settings=DEFAULTS)
    assert scores(found)[1].max() == pytest.approx(scores(clean)[1].max(), rel=0.15)


@pytest.mark.parametrize("end", [150, np.inf])
def test_a_strong_oscillation_from_the_first_record_alerts_and_is_not_learnt(end):
    frame = healthy(900)
    wave = np.sin(2 * np.pi * 0.7 * frame.times) * (
        0.01 * between(frame, 0, end) + 0.001 * between(frame, 800)
    )
    frame.values[:, 2] *= 1 + wave
    items = alerts(scan(frame, settings=DEFAULTS))
    assert [(item.kind, round(item.frequency_hz, 1)) for item in items] == [("oscillation", 0.7)] * (
        1 + (end < 800)
    )
    assert items[0].raised < 20


def test_a_second_mode_has_its_own_item():
    frame = healthy(400)
    for start, hz in ((100, 0.45), (250, 1.6)):
        frame.values[:, 2] *= 1 + 0.004 * np.sin(2 * np.pi * hz * frame.times) * between(frame, start)
    heard = [item.frequency_hz for item in alerts(scan(frame))]
    assert heard == pytest.approx([0.45, 1.6], abs=0.03)


def test_a_slow_swing_is_found_in_slow_records_also_after_a_dismissal():
    frame = changed(steady(2000, ["v_mag"], [230], rate_hz=1, noise=3e-4), "v_mag", 500, factor=1.05)
    frame.values[:, 0] *= 1 + 0.008 * np.sin(2 * np.pi * 0.12 * frame.times) * between(frame, 1000, 1500)
    live = Live(frame)
    live.dismiss(*live.until(600))
    _, swing = live.until(2000)
    assert (swing.kind, swing.verdict, swing.state) == ("oscillation", None, "closed")
    assert (swing.frequency_hz, swing.raised) == (pytest.approx(0.12, abs=0.01), pytest.approx(1015, abs=15))


def test_a_loss_of_generation_alerts_within_3_s_and_outranks_a_capacitor():
    frame = changed(steady(200, ["freq", "v_mag"], [60, 1e5], noise=1e-5), "v_mag", 100, factor=1.025)
    frame.values[:, 0] -= 0.07 * (1 - np.exp(-np.maximum(frame.times - 150, 0) / 2.5))
    found = scan(frame)
    [item] = alerts(found)
    assert item.raised <= 153
    assert item.severity > 1.5 > 1 > found.events[0].severity


def test_a_trip_just_after_a_routine_step_has_its_own_onset():
    assert starts(scan(tripped(changed(healthy(), "v_mag", 100, factor=1.02), 103))) == [103]


def test_a_small_event_has_its_own_severity_while_a_large_condition_is_open():
    frame = changed(
        changed(healthy(400, pmus=2), "pmu1_v_mag", 100, factor=0.5), "pmu2_v_mag", 300, factor=0.95
    )
    large, small = (item for item in alerts(scan(frame)) if item.start in (100, 300))
    assert large.severity > 10 > small.severity
    assert small.measured.extreme / small.measured.before == pytest.approx(0.95, abs=0.002)


@pytest.mark.parametrize(("sensitivity", "expected"), [("low", []), ("normal", [200]), ("high", [100, 200])])
def test_sensitivity_scales_the_sizes_that_alert(sensitivity, expected):
    frame = changed(changed(healthy(300), "v_mag", 100, factor=1.025), "v_mag", 200, factor=1.045)
    assert starts(scan(frame, settings=replace(SETTINGS, sensitivity=sensitivity))) == expected


def test_the_order_of_columns_changes_nothing():
    frame = three_phases(150, zero_sequence=True)
    frame.values[between(frame, 110), frame.layout.channels.index("vb_ang")] += 5
    backwards = Frame("bus", Layout(frame.layout.channels[::-1]), frame.times, frame.values[:, ::-1].copy())
    [item], [other] = alerts(scan(frame)), alerts(scan(backwards))
    assert (item.start, item.summary, item.severity) == (110, other.summary, other.severity)
    assert "unbalance" in item.causes


def test_a_channel_of_unknown_role_is_never_out_of_alerts():
    frame = steady(2500, ["x"], [100], rate_hz=2, noise=1e-4)
    frame.values[:, 0] += 5 * np.maximum(0, (frame.times - 50) // 70)
    episodes = Stream().feed(frame).alerts()
    assert len(episodes) == 34
    assert ["goes on in item" in it.summary for it in episodes if it.state == "closed"] == [True] * 2


def test_a_last_digit_that_flickers_is_no_swing():
    frame = steady(3000, ["v_mag"], [110], rate_hz=0.5, noise=0)
    frame.values[1000:1020, 0] += np.arange(20) // 2 % 2
    assert alerts(scan(frame)) == []


@pytest.mark.parametrize(("step_s", "alerting"), [(1, True), (900, False)])
def test_a_rise_of_power_between_slow_records_may_be_a_ramp(step_s, alerting):
    frame = steady(600 * step_s, ["p [MW]"], [100], rate_hz=1 / step_s)
    frame.values[500:] += 250
    assert bool(alerts(scan(frame, settings=DEFAULTS))) == alerting


@pytest.mark.parametrize(("factor", "alerting"), [(1.0, True), (1.01, False)])
def test_a_current_that_turns_far_alerts_unless_the_voltage_shows_a_switching(factor, alerting):
    frame = changed(
        steady(150, ["v_mag", "v_ang", "i_mag", "i_ang"], [1e5, 30, 100, 20]), "v_mag", 110, factor=factor
    )
    frame.values[between(frame, 110), 3] += 20
    assert bool(alerts(scan(frame))) == alerting


def test_a_noisy_pump_is_no_grid():
    assert kinds(scan(steady(1200, ["Voltage"], [230], rate_hz=1, noise=0.05))) == []
