"""The parts of `bench events` and `bench sources` that need no ANDES."""

import numpy as np
import pytest

from replay.simulator.andes.library import RATE_HZ
from replay.simulator.andes.linear import Forcing, LinearModel

TURN = 2 * np.pi * 0.8
OSCILLATOR = LinearModel(
    [Forcing("governor", 0)],
    np.array([[0, 1, 0], [-(TURN**2), -2 * 0.05 * TURN, TURN**2]]),
    np.array([[1, 0, 0]], np.complex64),
    np.zeros(3),
    np.ones(1),
)


def test_a_stored_model_has_its_modes(tmp_path):
    OSCILLATOR.save(tmp_path / "linear.npz")
    hz, dampings = LinearModel.read(tmp_path / "linear.npz").modes()
    assert (*hz, *dampings) == pytest.approx((0.8 * np.sqrt(1 - 0.05**2), 0.05))


def test_a_forcing_in_resonance_is_amplified_by_half_the_inverse_damping():
    response = OSCILLATOR.forced(0, np.sin(TURN * np.arange(60 * RATE_HZ) / RATE_HZ))
    assert abs(response.phasors[0, -5 * RATE_HZ :]).max() == pytest.approx(10, rel=0.01)
