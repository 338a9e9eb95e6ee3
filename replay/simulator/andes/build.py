"""Which operations are simulated on a grid, and at what sizes."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from replay.simulator.andes.case import STEPS_A_RECORD, Case, Unstable
from replay.simulator.andes.islands import simulate_islands
from replay.simulator.andes.library import RATE_HZ, TRANSMISSION_KV, Cause, Library, Phasors, Response, Type
from replay.simulator.andes.linear import LinearModel
from replay.simulator.grid import Noise
from stream_ad.records import Floats

log = logging.getLogger(__name__)

_RESPONSE_S, _FADE_S = 16, 4  # what still rings at the end is faded out
_AMBIENT_S, _WARM_UP_S = 360, 20
_LOAD_MEMORY_S = 20
_LOAD_NOISE = 0.1  # MW for each root of a load's MW, as for many small customers: 0.6% of 300 MW
_NIGHT_LOAD = 0.7  # of the day's peak
_NIGHT_VOLTAGE = 0.02  # the most that operators let a bus rise over the night
_SMALL = 0.002  # of the grid's load; routine responses are simulated this small, and scaled
_TAP_STEP = 0.01
_LEAST_FLOW_MW = 100.0
_LOSSES = (0.015, 0.015, 0.016, 0.018, 0.02, 0.03, 0.05)  # of the grid's load
_LARGEST_PLANT = 0.15
_FAULT_MVAR = (1e4, 5e4)  # drawn at the usual voltage; the bus keeps at most two thirds of it
_COLLAPSED = 0.15  # per unit of lasting change in a voltage
_TRIES = 2  # for each response that is wanted

_Switching = Mapping[int, list[Callable[[], None]]]  # by step
_Trial = tuple[Cause, _Switching]
_ONSET = 1  # half way through the first record


def load_library(grid: str, cache: Path | None = None) -> Library:
    """From the cache; the first time, that takes ANDES and some minutes."""
    folder = _folder(grid, cache)
    if library := Library.read(folder):
        return library
    log.warning("simulating %s with ANDES into %s, which takes some minutes, once", grid, folder)
    library = _Builder(Case(grid)).library()
    library.save(folder)
    return library


def load_islands(grid: str, cache: Path | None = None) -> list[Response]:
    """They are kept apart from the library, as few benchmarks need them."""
    folder = _folder(grid, cache) / "islands"
    if library := Library.read(folder):
        return library.responses
    log.warning("simulating islands of %s with ANDES into %s, once", grid, folder)
    case, nothing = Case(grid), np.empty(0, np.complex64)
    responses = simulate_islands(case)
    Library(case.network, nothing, nothing, np.empty(0), responses).save(folder)
    return responses


def load_linear_model(grid: str, cache: Path | None = None) -> LinearModel:
    file = _folder(grid, cache) / "linear.npz"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        Case(grid).linearised().save(file)
    return LinearModel.read(file)


def _folder(grid: str, cache: Path | None) -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return (cache or home / "stream-ad" / "andes") / grid


class _Builder:
    def __init__(self, case: Case) -> None:
        self._case, self._network, self._random = case, case.network, np.random.default_rng(0)
        self._buses = len(case.network.buses)
        self._transmission = np.flatnonzero(np.array(case.network.kv) >= TRANSMISSION_KV)
        self._branches = case.network.ends[: len(case.network.ends) // 2]

    def library(self) -> Library:
        wanted = [
            (10, self._taps()),
            (20, self._capacitors()),
            (12, self._load_steps()),
            (5, self._plants()),
            (18, self._line_trips()),
            (8, self._faults()),
            (10, self._faults_with_trips()),
            (14, self._unit_losses()),
            (3, self._plant_losses()),
            (14, self._load_losses()),
        ]
        responses = [
            response
            for count, trials in wanted
            for response in islice(self._survived(islice(trials, _TRIES * count)), count)
        ]
        return Library(self._network, self._levels(), *self._ambient(), responses)

    def _survived(self, trials: Iterator[_Trial]) -> Iterator[Response]:
        for cause, switching in trials:
            with suppress(Unstable), np.errstate(all="ignore"):
                phasors, hz = self._case.run(_RESPONSE_S * RATE_HZ, partial(_switch, switching))
                _settle(phasors)
                _settle(hz)
                before = self._case.state[self._transmission]
                if abs(abs(before + phasors[self._transmission, -1]) - abs(before)).max() < _COLLAPSED:
                    yield Response(cause, phasors, hz)
                    continue
            log.info("left out, since the grid does not survive it: %s", cause)

    def _levels(self) -> Phasors:
        shares = (_NIGHT_LOAD, (1 + _NIGHT_LOAD) / 2, 1.0)
        free, held = (
            np.column_stack([self._case.steady_state(share, hold) for share in shares])
            for hold in (False, True)
        )
        rise = abs(abs(free) - abs(held))[self._transmission].max()
        levels: Phasors = (held + (free - held) * min(1, _NIGHT_VOLTAGE / rise)).astype(np.complex64)
        return levels

    def _ambient(self) -> tuple[Phasors, Floats]:
        loads, records = self._case.loads, (_WARM_UP_S + _AMBIENT_S) * RATE_HZ
        noise = Noise([np.exp(-1 / (RATE_HZ * _LOAD_MEMORY_S))], 2 * len(loads), self._random)(records)
        shares = 1 + noise.reshape(records, 2, -1) * _LOAD_NOISE / np.sqrt(np.maximum(abs(loads), 1))

        def vary(step: int) -> bool:
            self._case.scale_loads(*shares[step // STEPS_A_RECORD])
            return False

        phasors, hz = (it[..., _WARM_UP_S * RATE_HZ :] for it in self._case.run(records, vary))
        return phasors - phasors.mean(axis=1, keepdims=True), hz - hz.mean()

    def _shuffled(self, places: object) -> list[int]:
        return list(map(int, self._random.permutation(np.asarray(places))))

    def _drawing(self, type: Type, bus: int, power: complex) -> _Trial:
        cause = Cause(type, int(bus), mw=abs(power.real), mvar=abs(power.imag))
        return cause, {_ONSET: [partial(self._case.draw, bus, power)]}

    def _taps(self) -> Iterator[_Trial]:
        lines = self._shuffled([end.line for end in self._branches if end.transformer])
        plants = set(self._case.machine_buses)
        # A plant's own transformer seldom has a tap changer, so those come last.
        for end in sorted(
            (self._branches[it] for it in lines), key=lambda it: bool({it.bus, it.to} & plants)
        ):
            move = partial(self._case.move_tap, end.line, _TAP_STEP)
            yield Cause("tap", end.bus, end.line, ratio=_TAP_STEP), {_ONSET: [move]}

    def _capacitors(self) -> Iterator[_Trial]:
        for bus in self._shuffled(self._transmission):
            yield self._drawing("capacitor", bus, -1j * _SMALL * self._network.load_mw)

    def _load_steps(self) -> Iterator[_Trial]:
        small_mw = _SMALL * self._network.load_mw
        for bus in self._shuffled(np.unique(self._case.load_buses[self._case.loads.real > small_mw])):
            yield self._drawing("load-step", bus, small_mw * complex(1, self._random.uniform(0.2, 0.6)))

    def _plants(self) -> Iterator[_Trial]:
        for bus in self._shuffled(np.unique(self._case.machine_buses)):
            yield self._drawing("plant-ramp", bus, complex(-_SMALL * self._network.load_mw))

    def _loaded_lines(self) -> Iterator[tuple[int, int, complex]]:
        """Lines whose loss splits nothing, each with a bus and its flow."""
        state = self._case.state
        for line in self._shuffled(range(len(self._branches))):
            end = self._branches[line]
            flow = complex(state[end.bus] * state[self._buses + line].conjugate()) * self._network.base_mva
            others = np.array([(it.bus, it.to) for it in self._branches if it is not end]).T
            parts, _ = connected_components(coo_array((np.ones(len(others.T)), others), (self._buses,) * 2))
            if parts == 1 and not end.transformer and abs(flow.real) >= _LEAST_FLOW_MW:
                yield line, end.bus, flow

    def _line_trips(self) -> Iterator[_Trial]:
        for line, bus, flow in self._loaded_lines():
            cause = Cause("line-trip", bus, line, abs(flow.real), abs(flow.imag))
            yield cause, {_ONSET: [partial(self._case.open_line, line)]}

    def _fault(self, bus: int, *clearing: Callable[[], None]) -> tuple[int, _Switching]:
        cycles = int(self._random.integers(3, 7))
        steps = round(cycles / self._network.nominal_hz * RATE_HZ * STEPS_A_RECORD)
        return cycles, {
            _ONSET: [partial(self._case.draw, bus, 1j * self._random.uniform(*_FAULT_MVAR))],
            _ONSET + steps: [partial(self._case.draw, bus, 0j), *clearing],
        }

    def _faults(self) -> Iterator[_Trial]:
        for bus in self._shuffled(self._transmission):
            cycles, switching = self._fault(bus)
            yield Cause("fault", bus, cycles=cycles), switching

    def _faults_with_trips(self) -> Iterator[_Trial]:
        for line, bus, flow in self._loaded_lines():
            cycles, switching = self._fault(bus, partial(self._case.open_line, line))
            yield Cause("fault-trip", bus, line, abs(flow.real), abs(flow.imag), cycles=cycles), switching

    def _losses(self, buses: object, powers_mw: Floats) -> Iterator[tuple[int, float]]:
        """Each size in turn, at a bus that has so much to lose."""
        at_buses = np.bincount(np.asarray(buses), powers_mw)
        for share in cycle(_LOSSES):
            mw = share * self._network.load_mw
            for bus in self._shuffled(np.flatnonzero(at_buses >= mw))[:1]:
                yield bus, mw

    def _unit_losses(self) -> Iterator[_Trial]:
        """One unit of a plant: a load at its terminals takes the unit's power from the grid."""
        for bus, mw in self._losses(self._case.machine_buses, self._case.outputs_mw):
            yield self._drawing("generation-loss", bus, complex(mw))

    def _plant_losses(self) -> Iterator[_Trial]:
        shares = self._case.outputs_mw / self._network.load_mw
        for machine in self._shuffled(np.flatnonzero((shares >= _LOSSES[0]) & (shares <= _LARGEST_PLANT))):
            bus, mw = int(self._case.machine_buses[machine]), float(self._case.outputs_mw[machine])
            yield Cause("generation-loss", bus, mw=mw), {_ONSET: [partial(self._case.trip_machine, machine)]}

    def _load_losses(self) -> Iterator[_Trial]:
        for bus, mw in self._losses(self._case.load_buses, self._case.loads.real):
            here = self._case.load_buses == bus
            load = self._case.loads[here].sum()
            kept = 1 - here * mw / load.real
            cause = Cause("load-loss", bus, mw=mw, mvar=float(abs(mw * load.imag / load.real)))
            yield cause, {_ONSET: [partial(self._case.scale_loads, kept, kept)]}


def _switch(switching: _Switching, step: int) -> bool:
    for act in switching.get(step, []):
        act()
    return step in switching


def _settle(values: Phasors | Floats) -> None:
    """Fade the last seconds into their mean, so that holding the last value makes no kink."""
    end = values[..., -_FADE_S * RATE_HZ :]
    window = np.hanning(end.shape[-1])
    level = np.average(end, axis=-1, weights=window, keepdims=True)
    end += (level - end) * np.cumsum(window) / window.sum()
