from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_ad.diagnosis.conclusion import conclude_event
from stream_ad.diagnosis.ring_down import fit_ring_down
from stream_ad.diagnosis.steps import read_event
from stream_ad.findings import Ringing
from tests.diagnosis.support import AGE, ONSET, STEP, TIMES, loss_of_generation, pmu, readings, settling

NOTHING = np.full(len(TIMES), np.nan)


def test_a_loss_of_generation_is_told_with_its_place_and_sizes():
    found = conclude_event(loss_of_generation())
    assert (found.event, found.location) == ("generation-loss", ["bus21", "far"])
    assert found.sentence == (
        "Loss of generation near bus21: frequency fell from 60.01 to 59.95 Hz, "
        "and the line to bus22 lost 410 MW."
    )


def test_a_loss_of_load_raises_angles_and_frequency():
    found = conclude_event(readings(pmu("a", 0.01 * STEP, 1.5 * STEP, settling(0.03))))
    assert found.event == "load-loss"


def test_angles_that_jump_apart_are_a_line_trip_though_the_frequency_rises():
    seen = readings(pmu("a", -0.02 * STEP, 3 * STEP, settling(0.04)), pmu("b", 0, -2 * STEP, settling(0.04)))
    assert conclude_event(seen).event == "line-trip"


def test_an_opened_line_leads_with_both_its_ends():
    near = pmu("a", degrees=0.5 * STEP, lines={"b": 300 * (1 - STEP)})
    found = conclude_event(readings(near, pmu("c", degrees=2 * STEP, lines={"d": 100 + 200 * STEP})))
    assert (found.event, found.location) == ("line-trip", ["a", "b", "c"])
    assert "the line to b, which carried 300 MW, opened" in found.sentence


@pytest.mark.parametrize("seconds", [0.1, 0.8])
def test_a_dip_that_clears_is_a_fault(seconds):
    dip = STEP * (seconds > AGE)
    found = conclude_event(readings(pmu("a", -0.05 * dip), pmu("b", -0.4 * dip)))
    assert (found.event, found.location[0]) == ("fault", "b")


def test_a_step_of_reactive_power_alone_is_switching():
    assert conclude_event(readings(pmu("a", 0.04 * STEP, lines={"b": 200 + 80j * STEP}))).event == "switching"


def test_islands_are_the_groups_that_slip_apart():
    speeds = {"a": 0.1, "b": 0.1, "c": 0.1, "d": -0.4, "e": -0.4}
    found = conclude_event(readings(*(pmu(name, 0, STEP, settling(hz)) for name, hz in speeds.items())))
    assert (found.event, found.diagnosis.islands) == ("islanding", [["a", "b", "c"], ["d", "e"]])
    assert "fell from 60.01 to 59.61 Hz" in found.sentence


@pytest.mark.parametrize(
    "pmus",
    [
        [pmu("clock", degrees=20 * STEP)],
        [pmu(bay, degrees=6 * STEP, lines={"b": 130 + 0 * STEP}) for bay in ("one", "two")],
        [pmu("gain", -0.05 * STEP, lines={"b": (200 + 50j) * (1 - 0.05 * STEP)})],
        [pmu("here", 0.05 * STEP), pmu("other grid", 0.05 * STEP, hz=-10.0)],
        [
            pmu(name, 0.01 * np.sin(7 * AGE), hz=sign * 0.1 * np.sin(7 * AGE))
            for name, sign in (("a", 1), ("b", -1))
        ],
    ],
)
def test_what_the_data_do_not_tell_has_no_type(pmus):
    assert conclude_event(readings(*pmus)).event is None


def test_a_frequency_alone_tells_a_loss():
    meter = replace(pmu("a", hz=settling(-0.07)), voltage=NOTHING, angle=NOTHING)
    assert conclude_event(readings(meter)).event == "generation-loss"


def test_an_angle_alone_tells_how_far_the_frequency_fell():
    whole = pmu("a", -0.01 * STEP, -2 * STEP, settling(-0.05))
    assert "frequency fell by 50 mHz" in conclude_event(readings(replace(whole, hz=whole.hz - 60))).sentence


@given(st.lists(st.lists(st.integers(-(2**31), 2**31), min_size=13, max_size=58), min_size=1, max_size=4))
def test_any_swings_give_a_mode_in_the_band_or_none(swings):
    found = fit_ring_down([Ringing(0.2, swings)])
    assert found is None or (0.1 < found.frequency_hz < 2.5 and abs(found.damping) < 0.3)


def test_no_megawatts_are_named_without_units():
    seen = readings(pmu("a", 0, -2 * STEP, settling(-0.05), {"b": 6 - 4 * STEP}, in_mw=False))
    assert "MW" not in conclude_event(seen).sentence


@given(st.floats(0.25, 1.8), st.floats(0.01, 0.12))
def test_a_ring_down_gives_its_frequency_and_damping(hz, damping):
    turn = 2 * np.pi * hz
    ring = np.exp(-damping * turn * AGE / np.sqrt(1 - damping**2)) * np.cos(turn * AGE) * STEP
    found = conclude_event(readings(pmu("a", degrees=ring, lines={"b": 100 + 30 * ring}), pmu("b", 0, -ring)))
    assert found.diagnosis.ring_down_hz == pytest.approx(hz, abs=0.01)
    assert found.damping == pytest.approx(damping, abs=0.003)


@given(st.integers(0, 299), st.integers(1, 300), st.integers(1, 300))
def test_holes_and_short_histories_give_a_reading_or_none(first, length, kept):
    whole, hole = pmu("a", 0.01 * STEP, STEP, settling(0.05), {"b": 50 * STEP}), np.zeros(len(TIMES))
    hole[first : first + length] = np.nan
    arrays = {name: (getattr(whole, name) + hole)[:kept] for name in ("voltage", "angle", "hz")}
    line = whole.lines[0]
    flows = {name: (getattr(line, name) + hole)[:kept] for name in ("active", "reactive", "current")}
    reading = read_event(replace(whole, times=TIMES[:kept], lines=[replace(line, **flows)], **arrays), ONSET)
    found = conclude_event([reading] if reading else [])
    assert "nan" not in repr((reading, found))
    assert found is None or found.event in (None, "load-loss")
