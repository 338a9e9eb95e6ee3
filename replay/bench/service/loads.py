"""Simulated fleets for the trials that go through Kafka."""

from collections.abc import Sequence

import numpy as np

from replay.simulator.faults import Fault, Injector
from replay.simulator.grid import Grid
from stream_ad.records import Frame, Layout

RATE_HZ = 30
START = 1_790_000_000.0
PMU_CHANNELS = 16
_PHASORS = (("v1", 0), ("va", 0), ("vb", -120), ("vc", 120), ("ia", 0), ("ib", -120), ("ic", 120))
_NAMES = ("freq", "rocof", *(f"{name}_{part}" for name, _ in _PHASORS for part in ("mag", "ang")))
_FROM = [0, 1, *(column for name, _ in _PHASORS for column in ((2, 3) if name[0] == "v" else (4, 5)))]
_SHIFT_DEG = np.array([0, 0, *(value for _, shift in _PHASORS for value in (0, shift))])


class Station:
    """A source on a grid of its own: PMUs of 16 channels, which are frequency, ROCOF and seven phasors."""

    def __init__(
        self,
        name: str,
        seed: int,
        channels: int = PMU_CHANNELS,
        trips: Sequence[float] = (),
        rate_hz: int = RATE_HZ,
    ) -> None:
        """`trips` are seconds from the start."""
        pmus = -(-channels // PMU_CHANNELS)
        prefixes = [f"pmu{number + 1}_" for number in range(pmus)] if pmus > 1 else [""]
        self.name = name
        self._layout = Layout(tuple(prefix + each for prefix in prefixes for each in _NAMES)[:channels])
        self._grid, self._random = Grid(pmus, seed, rate_hz, START), np.random.default_rng(seed)
        faults = [Fault("trip", prefixes[0].rstrip("_"), START + at, seconds=8) for at in trips]
        self._inject = Injector(faults) if faults else None

    def advance(self, seconds: float) -> Frame:
        times, grid = self._grid.advance(seconds)
        values = grid[:, :, _FROM] + _SHIFT_DEG
        noise = self._random.standard_normal(values.shape)
        values[:, :, 2::2] *= 1 + 5e-5 * noise[:, :, 2::2]
        values[:, :, 3::2] = (values[:, :, 3::2] + 3e-3 * noise[:, :, 3::2] + 180) % 360 - 180
        values = values.reshape(len(times), -1)[:, : len(self._layout.channels)]
        frame = Frame(self.name, self._layout, times.round(6), values)
        frame = self._inject(frame) if self._inject else frame
        frame.values = frame.values.round(4)  # about the seven digits that a PMU's floats have
        return frame
