import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_ad.features.quality import FINE, FROZEN, MISSING, REJECTED
from stream_ad.features.signals import wrap
from stream_ad.features.summary import FIRST_SAMPLE, FLAG, MEAN, ROUGHNESS, SHARE
from stream_ad.features.windows import Shape
from tests.features.support import extractor_for, run_of, summaries


@pytest.mark.parametrize(("rate_hz", "records", "samples"), [(120, 60, 5), (30, 15, 5), (4, 2, 2), (1, 1, 1)])
def test_a_window_is_half_a_second_or_one_record(rate_hz, records, samples):
    shape = Shape.for_rate(1 / rate_hz)
    assert (shape.records, shape.samples) == (records, samples)


def test_a_window_is_summed_up_past_a_missing_value():
    [summary] = summaries(["x"], [1, 3, np.nan, 4, 8])[:, :, 0]
    assert summary[[MEAN, SHARE, ROUGHNESS, FLAG]] == pytest.approx([4, 0.8, np.sqrt((4 + 16) / 2), FINE])
    np.testing.assert_array_equal(summary[FIRST_SAMPLE:], [1, 3, np.nan, 4, 8])


@given(st.lists(st.floats(-1e6, 1e6), min_size=10, max_size=40), st.data())
def test_windows_do_not_depend_on_where_the_records_are_cut(values, data):
    cut, extractor, run = data.draw(st.integers(0, len(values))), extractor_for(["x"]), run_of(values)
    parts = [type(run)(*(column[rows] for column in run)) for rows in (slice(cut), slice(cut, None))]
    pieces = np.concatenate([extractor.cut_windows(part)[0].summaries for part in parts])
    np.testing.assert_array_equal(pieces, summaries(["x"], values))


@given(st.floats(-1e5, 1e5))
def test_wrapping_keeps_the_direction(degrees):
    assert abs(wrap(degrees)) <= 180
    assert np.exp(1j * np.radians(wrap(degrees))) == pytest.approx(np.exp(1j * np.radians(degrees)))


def test_a_lone_angle_counts_by_its_turn_and_a_current_against_its_voltage():
    voltage = 170 + 3.6 * np.arange(10)  # 0.1 Hz fast, and through 180 degrees
    angles = (np.column_stack([voltage, voltage - 30]) + 180) % 360 - 180
    assert summaries(["v_ang", "i_ang"], angles)[1, MEAN] == pytest.approx([0.1, -30])


def test_the_turn_that_pmus_share_is_taken_out_and_one_that_jumps_does_not_drag_it():
    angles = 20.0 * np.arange(10)[:, None] + [0, 10, 20, 30]
    angles[5:, 3] += 40
    before, after = summaries([f"p{n}_v_ang" for n in range(4)], angles % 360)[:, MEAN]
    assert after - before == pytest.approx([0, 0, 0, 40], abs=0.05)


def test_a_rectangular_phasor_becomes_a_magnitude_and_an_angle():
    values = np.tile([3, 4, 0, 2.0], (5, 1)) * (1 + 1e-9 * np.arange(5)[:, None])
    magnitudes_and_lag = summaries(["v_re", "v_im", "i_re", "i_im"], values)[0, MEAN, [0, 2, 3]]
    assert magnitudes_and_lag == pytest.approx([5, 2, 90 - 53.13], abs=0.01)


@pytest.mark.parametrize(
    ("last", "stat", "flag"),
    [([0, 0, 0], 0, MISSING), ([60.01, 100, 5], 0, FROZEN), ([60.01, 100, 5], 0x8000, REJECTED)],
)
def test_a_whole_pmu_is_flagged(last, stat, flag):
    lively = np.random.default_rng(0).normal([60, 100, 5], 0.001, (40, 3))
    flags = summaries(["freq", "v_mag", "i_mag"], [*lively, *[last] * 10], stat=stat)[-1, FLAG]
    assert flags.tolist() == [flag] * 3
