"""A grid's equations for small motions: its modes, and its answer to a forced oscillation."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from msgspec import Struct
from scipy.linalg import expm

from replay.simulator.andes.library import RATE_HZ, Cause, Phasors, Response
from stream_ad.records import Floats

_SWINGS_HZ = (0.1, 2.5)  # the band of the machines' swings against each other


class Forcing(Struct, frozen=True):
    """A way into one machine: its mechanical power, or its voltage regulator's set point, in per unit."""

    through: Literal["governor", "exciter"]
    bus: int


@dataclass(frozen=True)
class LinearModel:
    """Each matrix acts on the states followed by the forcings."""

    forcings: list[Forcing]
    slopes: Floats  # (states, states + forcings)
    phasors: Phasors  # (phasors, states + forcings)
    hz: Floats  # (states + forcings,) at the centre of inertia
    impedances: Floats  # (lines,) in per unit

    def modes(self) -> tuple[Floats, Floats]:
        """The frequencies in Hz and the damping ratios of the eigenvalues."""
        roots = np.linalg.eigvals(self.slopes[:, : len(self.slopes)])
        hz = roots.imag / (2 * np.pi)
        swings = (hz > _SWINGS_HZ[0]) & (hz < _SWINGS_HZ[1])
        return hz[swings], -roots.real[swings] / abs(roots[swings])

    def forced(self, forcing: int, wave: Floats) -> Response:
        """The answer to a forcing that takes the values of `wave`, one for each record."""
        states = len(self.slopes)
        used = np.append(np.arange(states), states + forcing)
        # The forcing and its slope are two more states, so that it runs straight from record to record.
        slopes = np.zeros((states + 2, states + 2))
        slopes[:states, :-1], slopes[states, -1] = self.slopes[:, used], RATE_HZ
        step = expm(slopes / RATE_HZ)[:states]
        course = np.zeros((len(wave), states + 2))
        course[:, states], course[:-1, -1] = wave, np.diff(wave)
        for record in range(1, len(wave)):
            course[record, :states] = step @ course[record - 1]
        course = course[:, :-1].T
        hz = self.hz[used] @ course
        return Response(
            Cause("forced", self.forcings[forcing].bus),
            self.phasors[:, used] @ course.astype(np.complex64),
            (hz + np.append(0, hz[:-1])) / 2,  # a record's frequency is the turn since the one before
        )

    def save(self, file: Path) -> None:
        forcings = np.frombuffer(msgspec.json.encode(self.forcings), np.uint8)
        unfinished = file.with_suffix(".part.npz")
        np.savez(unfinished, forcings, self.slopes, self.phasors, self.hz, self.impedances)
        unfinished.replace(file)

    @classmethod
    def read(cls, file: Path) -> "LinearModel":
        with np.load(file) as stored:
            forcings, *arrays = stored.values()
        return cls(msgspec.json.decode(forcings.tobytes(), type=list[Forcing]), *arrays)
