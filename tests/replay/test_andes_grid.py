"""Composing PMU data from made-up responses, which needs no ANDES."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replay.bench.detection import operation_trials as trials
from replay.simulator.andes.library import RATE_HZ, ROUTINE, Cause, Library, LineEnd, Network, Response
from replay.simulator.andes.operations import Operation, routine_operations
from replay.simulator.andes.scenario import Scenario
from stream_ad.records import Event, Item
from stream_ad.telemetry.role_settings import RoleSettings

VOLTS, AMPS = 230e3 / np.sqrt(3), 100e6 / (np.sqrt(3) * 230e3)
FREQ, ROCOF, V_MAG, V_ANG, I_MAG, I_ANG = range(6)


def response(cause, volts=0, amps=0, hz=0.0):
    """A clean step, at the first bus and on the line."""
    step = np.array([volts, 0, 0, amps, 0, -amps, 0], np.complex64)
    return Response(cause, np.repeat(step[:, None], 4 * RATE_HZ, axis=1), np.full(4 * RATE_HZ, hz))


def made_up_library():
    """Two 230 kV buses with a line between them, and a plant's transformer on the second."""
    ends = [LineEnd(0, 0, 1), LineEnd(1, 1, 2, True), LineEnd(0, 1, 0), LineEnd(1, 2, 1, True)]
    network = Network("tiny", 50.0, 100.0, 5000.0, ["north", "south", "plant"], [230.0, 230.0, 20.0], ends)
    levels = np.array(
        [[1, 1, 1]] * 3 + [[2.8, 3.4, 4], [1, 1, 1], [-2.8, -3.4, -4], [-1, -1, -1]], np.complex64
    )
    responses = [
        response(Cause("tap", 1, 1, ratio=0.01), volts=0.004),
        response(Cause("capacitor", 0, mvar=100), volts=0.01),
        response(Cause("load-step", 0, mw=10), volts=-0.001, amps=0.1),
        response(Cause("plant-ramp", 2, mw=10), amps=0.1),
        response(Cause("line-trip", 0, 0, mw=400), volts=0.05j, amps=-4),
        response(Cause("fault", 0, cycles=4), volts=-0.5),
        response(Cause("fault-trip", 0, 0, mw=400, cycles=4), volts=-0.5, amps=-4),
        response(Cause("generation-loss", 2, mw=100), amps=1, hz=-0.5),
        response(Cause("load-loss", 0, mw=100), amps=-1, hz=0.5),
    ]
    return Library(
        network, levels, np.zeros((7, 90 * RATE_HZ), np.complex64), np.zeros(90 * RATE_HZ), responses
    )


LIBRARY = made_up_library()


def operation(type, time_s, **more):
    return Operation(type, time_s, LIBRARY.of(type)[0], **more)


def north(seconds, *operations, library=LIBRARY, **more):
    frames = Scenario(library, operations, **more).frames(seconds)
    return np.vstack([frame.values for frame in frames if frame.source == "north"])


def test_a_quiet_grid_reads_in_engineering_units():
    values = north(45)
    assert values.shape == (45 * RATE_HZ, 6)
    assert values[:, [FREQ, V_MAG, I_MAG]].mean(axis=0) == pytest.approx([50, VOLTS, 4 * AMPS], rel=2e-3)
    assert 2e-5 < values[:, V_MAG].std() / VOLTS < 3e-4
    assert abs(values[:, ROCOF]).max() < 0.1


def test_the_load_follows_the_day():
    assert north(1, hour=5)[:, I_MAG].mean() == pytest.approx(2.8 * AMPS, rel=0.01)


@given(st.integers(1, 70 * RATE_HZ), st.sampled_from([-2.0, 1.0, 3.0]))
def test_a_step_starts_on_its_record_and_holds(onset, scale):
    step = operation("capacitor", onset / RATE_HZ, scale=scale)
    change = (north(100, step) - north(100))[:, V_MAG] / VOLTS
    assert change == pytest.approx(0.01 * scale * (np.arange(len(change)) >= onset), abs=1e-5)


def test_a_ramp_rises_evenly_to_the_whole_response():
    change = (north(150, operation("plant-ramp", 10, ramp_s=100)) - north(150))[:, I_MAG] / AMPS
    assert change == pytest.approx(np.interp(np.arange(len(change)) / RATE_HZ, [10, 110], [0, 0.1]), abs=1e-4)


def test_the_angle_turns_with_a_frequency_that_comes_back_in_minutes():
    values = north(900, operation("generation-loss", 10))
    offset = (values - north(900))[:, FREQ]
    assert offset[[11 * RATE_HZ, -1]] == pytest.approx([-0.5, 0], abs=0.01)
    assert abs(values[:, V_ANG]).max() <= 180.001
    turns = np.unwrap(values[:, V_ANG], period=360) / 360
    assert turns[-1] - turns[0] == pytest.approx((values[:, FREQ] - 50).sum() / RATE_HZ, abs=0.05)


def test_an_open_line_carries_only_noise_at_any_load():
    assert north(20, operation("line-trip", 10), hour=5)[11 * RATE_HZ :, I_MAG].max() < 0.05 * AMPS


def test_ambient_motion_keeps_its_size_and_has_no_seams():
    swing = np.sin(2 * np.pi * 0.4 * np.arange(90 * RATE_HZ) / RATE_HZ)
    ambient = np.outer([0.01, 0, 0, 0, 0, 0, 0], swing).astype(np.complex64)
    motion = (north(3000, library=replace(LIBRARY, ambient=ambient)) - north(3000))[:, V_MAG] / VOLTS
    assert motion.std() == pytest.approx(0.01 * swing.std(), rel=0.1)
    assert abs(np.diff(motion)).max() < 0.015 * 2 * np.pi * 0.4 / RATE_HZ


def test_a_concentrator_carries_the_same_values():
    scenario = Scenario(LIBRARY, [operation("tap", 5)], start=1e9)
    (joined,), apart = scenario.frames(10, concentrator=True), list(scenario.frames(10))
    assert [frame.source for frame in apart] == ["north", "south"]
    assert joined.layout.channels[5:7] == ("north_i_ang", "south_freq")
    assert joined.times[0] == 1e9
    np.testing.assert_array_equal(joined.values, np.hstack([frame.values for frame in apart]))


def test_the_truth_gives_the_sizes_at_the_pmus():
    step, trip = Scenario(LIBRARY, [operation("line-trip", 9), operation("capacitor", 5, scale=-2)]).truths()
    assert (step.routine, step.time, step.pmu, step.mvar) == (True, 5, "north", 200)
    assert step.voltage_step == pytest.approx(0.02, rel=1e-3)
    assert (trip.routine, trip.place, trip.share) == (False, "north-south", 0.08)
    assert (trip.angle_jump_deg, trip.flow_step_mw) == pytest.approx((np.degrees(np.arctan(0.05)), 400))


@pytest.mark.parametrize("concentrator", [False, True])
def test_the_map_is_one_that_the_detector_reads(tmp_path, concentrator):
    scenario = Scenario(LIBRARY)
    rows = scenario.pmus.map_rows(concentrator)
    with (tmp_path / "map.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    frame = next(scenario.frames(1, concentrator))
    channels = RoleSettings(map=tmp_path / "map.csv").channels(
        frame.source, frame.layout.channels, frame.values
    )
    assert {channel.pmu for channel in channels[:6]} == {"north"}
    assert channels[V_MAG].nominal == pytest.approx(VOLTS, rel=1e-4)
    assert (channels[I_MAG].to, channels[I_MAG].unit) == ("south", "A")


@settings(max_examples=10)
@given(st.integers(0, 2**32))
def test_routine_operations_keep_the_voltage_in_its_band(seed):
    operations = routine_operations(LIBRARY, 300, seed)
    assert len(operations) == 300
    assert {it.type for it in operations} == set(ROUTINE)
    assert min(np.diff([it.time_s for it in operations])) >= 8
    assert abs(np.cumsum([it.scale * it.response.phasors[0, -1] for it in operations])).max() < 0.04


def test_each_alert_and_logged_event_is_laid_to_its_operation():
    truths = Scenario(LIBRARY, [operation("capacitor", it) for it in (400, 500, 600)]).truths()
    same = {"id": "x", "end": 700, "channels": [], "severity": 1, "summary": ""}
    item = {"revision": 1, "episodes": [], "priority": "alert", "state": "open", "sources": [], "model": ""}
    alerts = [Item(start=it, raised=it + 4, kind="disturbance", **item, **same) for it in (399.5, 401, 650)]
    events = [Event(source="north", start=it, alert=it == 500, **same) for it in (400.5, 500, 610)]
    run = trials.Run("tiny", "one each", 0, 2.0, truths, alerts, events)
    assert [(row["wrong"], row["time"]) for row in trials.not_quiet(run)] == [
        ("alerted", 400),
        ("alerted", 500),
        ("no cause", 650),
        ("not logged", 600),
    ]
    row = trials.quiet([run])
    assert (row["alerting"], row["share_logged"], row["per_pmu_hour"]) == (2, 2 / 3, 1.5)
    assert replace(run, truths=truths[:1]).delay_s() == 3.5


def test_the_benchmark_runs_from_a_cache(stream_ad, tmp_path):
    LIBRARY.save(tmp_path / "kundur")
    flags = ("--grid", "kundur", "--routine", 2, "--events", 2, "--cache", tmp_path, "--json")
    rows = [json.loads(line) for line in stream_ad("bench", "operations", *flags).stdout.splitlines()]
    assert [row["sources"] for row in rows] == ["one each", "concentrator"] * 2
    assert [row["operations"] for row in rows[:2]] == [2, 2]
    assert [row["fault"] for row in rows[2:]] == ["1 of 1"] * 2
