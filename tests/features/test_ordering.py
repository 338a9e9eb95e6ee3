from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_ad.features.ordering import Sequencer, measure_rhythm
from tests.features.support import push


def started(step_s=0.1):
    sequencer = Sequencer(step_s, step_s, grace_s=1.0)
    push(sequencer, np.arange(-20, 0) * step_s)
    return sequencer


@pytest.mark.parametrize(
    ("times", "rhythm"),
    [
        ((np.arange(60) / 30).round(3), (1 / 30, 1 / 30)),
        (np.arange(120) // 30, (1 / 30, 1)),
        ([0, 60, 120, 300, 360, 420], (60, 60)),
    ],
)
def test_the_rhythm_is_told_through_rounding_coarse_stamps_and_gaps(times, rhythm):
    assert measure_rhythm(np.array(times, float)) == pytest.approx(rhythm, rel=0.002)


@given(st.permutations(range(9)))
def test_any_order_within_the_grace_period_comes_out_sorted(order):
    runs = push(started(), np.array(order) / 10)
    assert np.concatenate([run.times for run in runs]).tolist() == (np.arange(9) / 10).tolist()


def test_a_short_hole_is_filled_and_a_long_one_is_a_gap():
    [run] = push(started(), np.delete(np.arange(30), [4, 5]) / 10)
    assert np.flatnonzero(np.isnan(run.values[:, 0])).tolist() == [4, 5]
    before, gap, after = push(started(), np.delete(np.arange(40), range(4, 12)) / 10)
    assert (gap.cause, gap.before, gap.after, len(before.times), len(after.times)) == ("gap", 0.3, 1.2, 4, 28)


def test_a_late_record_is_counted_and_dropped():
    counts = Counter()
    [run] = push(started(), [0, 0.1, -1.5, 0.2], counts)
    assert (run.times.tolist(), counts["late"]) == ([0, 0.1, 0.2], 1)
