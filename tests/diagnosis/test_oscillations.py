from dataclasses import replace

import numpy as np
import pytest

from stream_ad.diagnosis.conclusion import conclude_oscillation
from stream_ad.diagnosis.modes import read_modes
from tests.diagnosis.support import TIMES, chain, pmu, wave


def places(found):
    return {place.name: place for place in found.diagnosis.places}


def test_amplitudes_and_energy_follow_their_definitions():
    swinging = pmu("a", degrees=wave(0.5), lines={"b": 200 + wave(40, 90) + 1j * wave(10)}, averaged=False)
    (mode,) = read_modes([swinging], 0.68)
    assert mode.frequency_hz == pytest.approx(0.7, abs=0.001)
    assert mode.amplitude_mhz == pytest.approx(1e3 * 0.7 * np.radians(0.5), rel=0.01)
    assert (mode.lines[0].active, mode.lines[0].reactive) == pytest.approx((40, 10), rel=0.01)
    assert mode.lines[0].energy == pytest.approx(40 * np.radians(0.5) * np.pi * 0.7, rel=0.01)


def test_the_source_is_where_energy_leaves_and_not_what_swings_most():
    found = conclude_oscillation(read_modes(chain(), 0.7))
    assert (found.location[0], found.diagnosis.ranked_by) == ("plant", "energy")
    assert "the source is at or behind plant. end swings against mid." in found.sentence


def test_a_source_without_a_pmu_is_named_with_its_line():
    found = conclude_oscillation(read_modes(chain()[1:], 0.7))
    assert (found.location[0], found.diagnosis.places[0].through) == ("plant", ["mid"])
    assert "beyond the monitored buses" in found.sentence


def test_without_far_ends_places_are_ranked_by_amplitude_and_it_says_so():
    found = conclude_oscillation(read_modes(chain(named=False), 0.7))
    assert (found.location[0], found.diagnosis.ranked_by) == ("end", "amplitude")
    assert "ranked by amplitude" in found.sentence


def test_phases_agree_though_each_pmu_measures_its_own_stretch():
    modes = []
    for skipped, whole in zip((0, 37, 81), chain(), strict=True):
        arrays = {name: getattr(whole, name)[skipped:] for name in ("times", "voltage", "angle", "hz")}
        modes += read_modes([replace(whole, lines=[], **arrays)], 0.71)
    phases = {name: place.phase_deg for name, place in places(conclude_oscillation(modes)).items()}
    assert phases == pytest.approx({"end": 0, "mid": 175, "plant": -95}, abs=3)


def test_a_regulator_that_forces_the_voltage_is_found_by_its_reactive_power():
    forcing = pmu("plant", wave(0.01), wave(0.1), lines={"mid": 300 + 1j * wave(80)})
    passing = pmu("other", 0, wave(0.2), lines={"x": 300 + wave(5, 90)})
    assert conclude_oscillation(read_modes([forcing, passing], 0.7)).location[0] == "plant"


@pytest.mark.parametrize(("damping", "word"), [(-0.02, "growing"), (0, "sustained"), (0.02, "poorly damped")])
def test_damping_tells_growth_from_decay(damping, word):
    envelope = np.exp(-damping * 2 * np.pi * 0.7 * (TIMES - TIMES[150]))
    found = conclude_oscillation(read_modes([pmu("a", degrees=envelope * wave(0.3))], 0.7))
    assert found.damping == pytest.approx(damping, abs=0.001)
    assert found.sentence.startswith(f"A {word} oscillation at 0.7 Hz")
