"""The forced oscillations of `bench sources`, and how they are judged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from replay.bench.diagnosis.grids import BASELINE_S, Grid, alerts_at
from replay.bench.output import Row
from replay.simulator.andes.library import RATE_HZ, Response
from replay.simulator.andes.linear import Forcing
from replay.simulator.andes.operations import Operation
from replay.simulator.andes.scenario import Scenario
from stream_ad.records import Item

PLACINGS = ("at the plants", "16 at random")
_IN_TIME_S, _FORCED_S = 30.0, 60.0
_FORCED_HZ = (0.25, 1.5)
_RESONANT_DAMPING = 0.2  # every other forcing meets a mode that is damped less than this
_SWINGS_MVA = (30.0, 100.0)  # on the line that swings most, as in the contest's cases
_NEAREST = 3
_SEEDS = 100_000  # for each --seed


@dataclass(frozen=True)
class Trial:
    grid: Grid
    placing: str
    forcing: Forcing
    frequency_hz: float
    scenario: Scenario
    early: list[Item]
    alerts: list[Item]

    def place(self, alerts: list[Item]) -> str | None:
        return next((it.location[0] for it in alerts if it.kind == "oscillation" and it.location), None)

    def is_right(self, alerts: list[Item]) -> bool:
        """The plant's own buses; or, with PMUs at random, one of the nearest places that they can name."""
        place, buses, bus = self.place(alerts), self.grid.network.buses, self.forcing.bus
        if place is None or self.placing == PLACINGS[0]:
            return place in (buses[bus], buses[_grid_bus(self.grid, bus)])
        named = {
            str(name) for row in self.scenario.pmus.map_rows() for name in (row["pmu"], row["to"]) if name
        }
        return self.grid.rank(place, named, [bus]) < _NEAREST

    def case(self) -> Row:
        return {
            "grid": self.grid.name,
            "run": self.scenario.seed,
            "pmus": self.placing,
            "source": self.grid.network.buses[self.forcing.bus],
            "through": self.forcing.through,
            "hz": self.frequency_hz,
            "summary": " | ".join(it.summary for it in self.alerts),
        }


def _grid_bus(grid: Grid, machine_bus: int) -> int:
    """Where a plant meets the grid: beyond its transformer, if it has one."""
    neighbours = {end.to for end in grid.network.ends if end.bus == machine_bus}
    return neighbours.pop() if len(neighbours) == 1 else machine_bus


def _largest_swing_mva(grid: Grid, response: Response) -> float:
    network, state, late = grid.network, grid.library.levels[:, -1:], response.phasors[:, -10 * RATE_HZ :]
    near, currents = [end.bus for end in network.ends], slice(len(network.buses), None)
    flows = state[near] * late[currents].conj() + late[near] * state[currents].conj()
    return (
        float(np.hypot(np.ptp(flows.real, axis=1), np.ptp(flows.imag, axis=1)).max()) / 2 * network.base_mva
    )


def forced_trials(grids: Sequence[Grid], count: int, seed: int) -> Iterator[Trial]:
    for run in range(count):
        (turn, grid), own_seed = (run // len(grids), grids[run % len(grids)]), seed * _SEEDS + run
        random, model = np.random.default_rng(own_seed), grid.model
        resonant_hz = grid.modes_hz[grid.dampings < _RESONANT_DAMPING]
        hz = float(random.choice(resonant_hz) if turn % 2 else random.uniform(*_FORCED_HZ))
        forcing, time_s = int(random.integers(len(model.forcings))), BASELINE_S + random.uniform(10, 20)
        response = model.forced(forcing, np.sin(2 * np.pi * hz * np.arange(_FORCED_S * RATE_HZ) / RATE_HZ))
        forced = Operation(
            "forced", time_s, response, random.uniform(*_SWINGS_MVA) / _largest_swing_mva(grid, response)
        )
        plants = {_grid_bus(grid, it.bus) for it in model.forcings}
        ends = [number for number, end in enumerate(grid.network.ends) if end.bus in plants]
        for placing in PLACINGS:
            pmus = ends if placing == PLACINGS[0] else 16
            scenario = Scenario(grid.library, [forced], own_seed, pmus, all_lines=True)
            early, alerts = alerts_at(scenario, (time_s + _IN_TIME_S, time_s + _FORCED_S))
            yield Trial(grid, placing, model.forcings[forcing], hz, scenario, early, alerts)


def located(trials: Sequence[Trial]) -> Row:
    shares = {
        "alerted": [it.place(it.alerts) is not None for it in trials],
        "one_item": [len(it.alerts) == 1 for it in trials],
        "right": [it.is_right(it.alerts) for it in trials],
        "typed_as_event": [any(item.event not in (None, "limit") for item in it.alerts) for it in trials],
        "right_in_30s": [it.is_right(it.early) for it in trials],
    }
    return {"oscillations": len(trials)} | {name: round(float(np.mean(it)), 3) for name, it in shares.items()}
