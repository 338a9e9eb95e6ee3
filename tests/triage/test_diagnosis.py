import pytest
from msgspec.structs import replace

from stream_ad.diagnosis.modes import read_modes
from tests.diagnosis.support import ONSET, chain, loss_of_generation
from tests.triage.support import Queue, dip, limit, swing


def swings(hz, start=ONSET):
    modes = read_modes(chain(hz), hz)
    return [swing(it.pmu, start, frequency_hz=hz, readings=[it], location=[it.pmu]) for it in modes]


def items_of(*episodes):
    queue = Queue()
    queue.send(*episodes)
    return [item for item in queue.latest.values() if not item.merged_into]


def test_an_item_is_diagnosed_from_all_its_episodes():
    far, near = loss_of_generation()
    (item,) = items_of(dip("far", ONSET, 5.0, readings=[far]), dip("bus21", ONSET, readings=[near]))
    assert (item.event, item.location) == ("generation-loss", ["bus21", "far"])
    assert item.summary.startswith("Loss of generation near bus21")


def test_a_harmonic_belongs_to_its_fundamental():
    (item,) = items_of(*swings(1.11, ONSET + 20), *swings(0.37))
    assert (item.frequency_hz, item.location[0]) == (pytest.approx(0.37, abs=0.002), "plant")
    assert item.diagnosis.harmonics_hz == pytest.approx([1.11], abs=0.002)


def test_a_mode_that_is_only_near_a_harmonic_is_another_item():
    assert len(items_of(*swings(0.6), *swings(1.212, ONSET + 0.1))) == 2


def test_a_limit_that_an_unsettled_event_reaches_late_is_in_its_item():
    assert len(items_of(dip("a", ONSET, state="open"), limit("a", ONSET + 12))) == 1
    assert len(items_of(dip("a", ONSET), limit("a", ONSET + 12))) == 2


def test_an_oscillation_takes_the_lead_from_an_event_once_it_outlasts_a_ring_down():
    event, (mode, *_) = dip("bus21", ONSET, readings=loss_of_generation()), swings(0.7)
    for seconds, kind, first in ((8, "disturbance", "bus21"), (30, "oscillation", "plant")):
        (item,) = items_of(event, replace(mode, end=ONSET + seconds))
        assert (item.kind, item.event, item.location[0]) == (kind, "generation-loss", first)


@pytest.mark.parametrize(("severity", "items"), [(1.1, 1), (2.0, 2)])
def test_a_faint_swing_that_reaches_a_far_pmu_late_is_in_the_events_item(severity, items):
    assert len(items_of(dip("a", ONSET), replace(swings(0.7, ONSET + 6)[0], severity=severity))) == items
