"""A seeded, healthy power grid as its PMUs see it."""

from collections.abc import Sequence

import numpy as np
from scipy.signal import lfilter

from stream_ad.records import Floats, Frame, Layout

QUANTITIES = ("freq", "rocof", "v_mag", "v_ang", "i_mag", "i_ang")
DAY_S = 86400.0


class Noise:
    """White noise through a filter, at unit variance, continued from one call to the next."""

    def __init__(self, poles: Sequence[complex], width: int, random: np.random.Generator) -> None:
        self._random, self._width = random, width
        self._denominator = np.poly(poles).real
        _, first, second = np.append(self._denominator, 0.0)[:3]
        self._gain = np.sqrt((1 - second) * ((1 + second) ** 2 - first**2) / (1 + second))
        # Start as if it had been running: every past value at one random level.
        self._state = -np.cumsum(self._denominator[:0:-1])[::-1, None] * random.standard_normal(width)

    def __call__(self, records: int) -> Floats:
        white = self._random.standard_normal((records, self._width))
        noise: Floats
        noise, self._state = lfilter([self._gain], self._denominator, white, axis=0, zi=self._state)
        return noise


class Grid:
    """Wandering frequency and load, three electromechanical modes, small load steps and measurement noise.

    The seed also picks how lively the grid is and how good its PMUs are, over the range of real recordings.
    """

    def __init__(
        self, pmus: int, seed: int, rate_hz: float = 30.0, start: float = 0.0, noise: float = 1.0
    ) -> None:
        self.rate_hz, self._start, self._records = rate_hz, start, 0
        self._random = random = np.random.default_rng(seed)
        self._nominal_hz = 60.0 if rate_hz % 25 else 50.0

        def between(low: float, high: float, *shape: int) -> Floats:
            return np.exp(random.uniform(np.log(low), np.log(high), shape))

        def walk(width: int, *memories_s: float) -> Noise:
            return Noise([np.exp(-1 / (rate_hz * it)) for it in memories_s], width, random)

        self._frequency, self._frequency_hz = walk(1, 90, 2), between(0.006, 0.02)
        self._voltage, self._voltage_share = walk(1, 200, 1), between(3e-4, 1.5e-3)
        self._load, self._load_share = walk(pmus, 240, 1), between(0.005, 0.03, pmus)
        self._ripple, self._ripple_share = walk(pmus, 1.5), between(3e-5, 1.5e-4, pmus)
        self.modes_hz = between(0.8, 1.25, 3) * [0.27, 0.62, 1.2]
        roots = np.exp(2 * np.pi * self.modes_hz * (1j - between(0.04, 0.12, 3)) / rate_hz)
        self._modes = [Noise([root, root.conjugate()], 1, random) for root in roots]
        self._shapes_deg = random.uniform(-1, 1, (3, pmus)) * between(0.5, 2) * [[0.06], [0.03], [0.012]]
        self._volts = random.choice([66_400.0, 132_800.0, 199_200.0, 288_700.0], pmus) * between(
            0.99, 1.04, pmus
        )
        self._amps = between(120, 900, pmus)
        self._angles_deg, self._lags_deg = random.uniform(-25, 25, pmus), random.uniform(-10, 30, pmus)
        self._noise = between(0.4, 2.5, pmus, 1) * [2.5e-4, 5e-3, 8e-5, 5e-3, 1e-3, 5e-2] * noise
        self._hour = random.uniform(0, DAY_S)
        self._steps, self._turn_deg = np.zeros((1, pmus)), random.uniform(-180, 180)
        self._last_swing_deg: Floats | None = None
        self._last_hz: Floats | None = None

    def advance(self, seconds: float) -> tuple[Floats, Floats]:
        """The next times (records,) and values (records, PMUs, QUANTITIES)."""
        records, random = round(seconds * self.rate_hz), self._random
        elapsed = (self._records + np.arange(records)) / self.rate_hz
        self._records += records
        load = self._load(records) * self._load_share + self._load_steps(records)
        load += 0.15 * np.sin(2 * np.pi * (elapsed + self._hour) / DAY_S)[:, None]
        swing_deg = np.hstack([mode(records) for mode in self._modes]) @ self._shapes_deg
        offset_hz = self._frequency(records) * self._frequency_hz
        turn_deg = self._turn_deg + np.cumsum(offset_hz, axis=0) * 360 / self.rate_hz
        self._turn_deg = float(turn_deg[-1, 0]) % 360

        values = random.standard_normal((records, len(self._amps), len(QUANTITIES))) * self._noise
        local_hz = offset_hz + _slope(swing_deg, self._last_swing_deg) * self.rate_hz / 360
        angle_deg = turn_deg + self._angles_deg + swing_deg - 6 * load
        voltage = self._voltage(records) * self._voltage_share + self._ripple(records) * self._ripple_share
        values[:, :, 0] += self._nominal_hz + local_hz
        values[:, :, 1] += _slope(local_hz, self._last_hz) * self.rate_hz
        values[:, :, 2] = self._volts * (1 + values[:, :, 2] + voltage - 0.02 * load + 2e-3 * swing_deg)
        values[:, :, 3] += angle_deg
        values[:, :, 4] = self._amps * (1 + values[:, :, 4] + load + 0.06 * swing_deg)
        values[:, :, 5] += angle_deg - self._lags_deg - 10 * load + swing_deg
        values[:, :, 3::2] -= 360 * np.round(values[:, :, 3::2] / 360)
        self._last_swing_deg, self._last_hz = swing_deg[-1:], local_hz[-1:]
        return self._start + elapsed, values

    def _load_steps(self, records: int) -> Floats:
        """About one every three minutes at each PMU, of up to 2%, fading over ten minutes."""
        kicks = np.zeros((records, len(self._amps)))
        count = self._random.poisson(kicks.size / (180 * self.rate_hz))
        kicks.flat[self._random.integers(kicks.size, size=count)] = self._random.uniform(-0.02, 0.02, count)
        steps: Floats
        steps, self._steps = lfilter(
            [1], [1, -np.exp(-1 / (600 * self.rate_hz))], kicks, axis=0, zi=self._steps
        )
        return steps


def _slope(values: Floats, before: Floats | None) -> Floats:
    return np.diff(values, axis=0, prepend=values[:1] if before is None else before)


def as_frame(source: str, times: Floats, values: Floats, pmus: Sequence[str] = ("",)) -> Frame:
    """One source from (records, PMUs, QUANTITIES): a concentrator of the named PMUs, or a lone one."""
    names = tuple(f"{pmu}_{quantity}".lstrip("_") for pmu in pmus for quantity in QUANTITIES)
    return Frame(source, Layout(names), times, np.ascontiguousarray(values.reshape(len(times), -1)))


def pmu_names(count: int) -> list[str]:
    return [f"pmu{number + 1}" for number in range(count)] if count > 1 else [""]


def recording(
    source: str,
    seconds: float,
    seed: int,
    pmus: int = 1,
    rate_hz: float = 30.0,
    start: float = 0.0,
    noise: float = 1.0,
) -> Frame:
    """One healthy source on a grid of its own."""
    return as_frame(source, *Grid(pmus, seed, rate_hz, start, noise).advance(seconds), pmu_names(pmus))
