"""Where a grid's PMUs are, and how they turn true phasors into channels."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from replay.simulator.andes.library import RATE_HZ, TRANSMISSION_KV, Library, Phasors
from replay.simulator.grid import QUANTITIES
from stream_ad.records import Floats, Frame, Ints, Layout

MapRow = dict[Literal["source", "channel", "role", "pmu", "phasor", "to", "unit", "nominal"], str | float]

_NOISE = (8e-5, 1e-3)  # of a voltage and of a current, along the phasor and across it
_QUALITY = (0.4, 2.5)  # of the usual noise, over the range of real recordings
_SLOPE_RECORDS = 3  # frequency and ROCOF are slopes over a tenth of a second, as in a P class PMU
_LEAST_AMPS = 100.0  # a line that carries less has the current noise of this one
_ROLES = ("frequency", "rocof", "voltage", "voltage-angle", "current", "current-angle")
_UNITS = ("Hz", "Hz/s", "V", "deg", "A", "deg")


class Pmus:
    """Each is named after its bus, and measures its voltage to neutral and one line's current, or all."""

    def __init__(self, library: Library, seed: int, count: int | Sequence[int], all_lines: bool) -> None:
        """In place of a count, the line ends to measure may be given. Their buses then have the PMUs."""
        self._network = network = library.network
        random, kv = np.random.default_rng([seed, 3]), np.array(network.kv)
        if isinstance(count, int):
            buses = np.sort(random.permutation(np.flatnonzero(kv >= TRANSMISSION_KV))[:count])
            allowed: Sequence[int] = range(len(network.ends))
        else:
            buses, allowed, all_lines = np.unique([network.ends[end].bus for end in count]), count, True
        self.names = [network.buses[bus] for bus in buses]
        self._ends, owners, labels = list[int](), list[int](), list[str]()
        for pmu, bus in enumerate(buses):
            ends = [number for number in allowed if network.ends[number].bus == bus]
            if isinstance(count, int):
                ends = [number for number in ends if not network.ends[number].transformer] or ends
            chosen = ends if all_lines else [ends[random.integers(len(ends))]]
            self._ends += chosen
            owners += [pmu] * len(chosen)
            labels += [f"i{number + 1}" for number in range(len(chosen))] if all_lines else ["i"]
        self._owners = np.array(owners)
        # Of the library's phasors: the voltages, then the currents.
        self.rows: Ints = np.concatenate([buses, len(kv) + np.array(self._ends)])

        volts = kv[buses] * 1e3 / np.sqrt(3)
        self._bases = np.concatenate([volts, network.base_mva * 1e6 / 3 / volts[owners]])[:, None]
        usual = abs(library.levels[self.rows, 1:2]) * self._bases
        self._scheduled_volts = usual[: len(buses), 0].round(-1)
        usual[len(buses) :] = np.maximum(usual[len(buses) :], _LEAST_AMPS)
        quality = _QUALITY[0] * (_QUALITY[1] / _QUALITY[0]) ** random.random((len(buses), 1))
        quality = np.vstack([quality, quality[owners]])
        shares = np.repeat(_NOISE, [len(buses), len(owners)])[:, None]
        self._noise = (usual * quality * shares).astype(np.float32)

        # Measured values come as all frequencies, then all ROCOFs, all magnitudes and all angles.
        self._columns: list[list[int]] = []
        self._channels: list[tuple[str, ...]] = []
        for pmu in range(len(buses)):
            lines = np.flatnonzero(self._owners == pmu)
            magnitudes = 2 * len(buses) + np.array([pmu, *(len(buses) + lines)])
            pairs = np.column_stack([magnitudes, magnitudes + len(self.rows)])
            self._columns.append([pmu, len(buses) + pmu, *pairs.flat])
            currents = (f"{labels[line]}_{part}" for line in lines for part in ("mag", "ang"))
            self._channels.append((*QUANTITIES[:4], *currents))

    def rows_of(self, line: int | None) -> Ints:
        return len(self.names) + np.flatnonzero([self._network.ends[end].line == line for end in self._ends])

    def flows_mw(self, phasors: Phasors) -> Floats:
        flows: Floats = (phasors[self._owners] * phasors[len(self.names) :].conj()).real
        return flows * self._network.base_mva

    def measuring(self, random: np.random.Generator) -> Callable[[Phasors, Floats], Floats]:
        """From consecutive blocks of true phasors and frequency offsets, to values (channels, records)."""
        turn, past, bases = random.uniform(-np.pi, np.pi), None, self._bases.astype(np.float32)
        lag = _SLOPE_RECORDS

        def measure(phasors: Phasors, offset_hz: Floats) -> Floats:
            nonlocal turn, past
            turns = turn + np.cumsum(offset_hz) * 2 * np.pi / RATE_HZ
            white = random.standard_normal((len(phasors), 2 * len(turns)), np.float32).view(np.complex64)
            seen = phasors * bases * np.exp(1j * turns).astype(np.complex64) + white * self._noise
            volts = seen[: len(self.names)]
            if past is None:
                past = volts[:, :1] * np.exp(2j * np.pi * offset_hz[0] * np.arange(-2 * lag, 0) / RATE_HZ)
            volts = np.hstack([past, volts], dtype=np.complex64)
            hz = np.angle(volts[:, lag:] * volts[:, :-lag].conj()).astype(float) * RATE_HZ / (2 * np.pi * lag)
            rocof = (hz[:, lag:] - hz[:, :-lag]) * RATE_HZ / lag
            turn, past = turns[-1], volts[:, -2 * lag :]
            return np.vstack(
                [self._network.nominal_hz + hz[:, lag:], rocof, abs(seen), np.angle(seen, deg=True)]
            )

        return measure

    def frames(self, times: Floats, values: Floats, concentrator: bool) -> list[Frame]:
        sources: dict[str, tuple[list[str], list[int]]] = {}
        for pmu, columns in enumerate(self._columns):
            source, channels = self._named(pmu, concentrator)
            names, places = sources.setdefault(source, ([], []))
            names += channels
            places += columns
        return [
            Frame(source, Layout(tuple(names)), times, np.ascontiguousarray(values[places].T))
            for source, (names, places) in sources.items()
        ]

    def map_rows(self, concentrator: bool = False) -> list[MapRow]:
        """The rows of a `--map` file. A voltage's nominal value is its bus's schedule, not its rating."""
        rows: list[MapRow] = []
        for pmu, name in enumerate(self.names):
            source, channels = self._named(pmu, concentrator)
            ends = [self._network.ends[self._ends[line]] for line in np.flatnonzero(self._owners == pmu)]
            nominal = {0: self._network.nominal_hz, 2: float(self._scheduled_volts[pmu])}
            for column, (channel, own) in enumerate(zip(channels, self._channels[pmu], strict=True)):
                quantity = min(column, 4 + column % 2)
                rows.append(
                    {
                        "source": source,
                        "channel": channel,
                        "role": _ROLES[quantity],
                        "pmu": name,
                        "phasor": own.rpartition("_")[0],
                        "to": self._network.buses[ends[column // 2 - 2].to] if column >= 4 else "",
                        "unit": _UNITS[quantity],
                        "nominal": nominal.get(column, ""),
                    }
                )
        return rows

    def _named(self, pmu: int, concentrator: bool) -> tuple[str, Sequence[str]]:
        name, channels = self.names[pmu], self._channels[pmu]
        return (self._network.name, [f"{name}_{it}" for it in channels]) if concentrator else (name, channels)
