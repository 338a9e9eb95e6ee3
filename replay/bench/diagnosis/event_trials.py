"""The runs of `bench events`, and how they are judged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from replay.bench.diagnosis.grids import BASELINE_S, Grid, alerts_at
from replay.bench.output import Row
from replay.simulator.andes.islands import ISLAND_S
from replay.simulator.andes.library import REAL, Type
from replay.simulator.andes.operations import Operation, real_event
from replay.simulator.andes.scenario import Scenario
from stream_ad.records import Item

_TYPES: tuple[Type, ...] = (*REAL, "islanding")
_IN_TIME_S, _TAIL_S = 10.0, 45.0
_NEAREST = 3
_DAMPING_TOLERANCE = 0.015
_LINEAR_LOSSES = (0.015, 0.04)  # of the grid's load
_SEEDS = 100_000  # for each --seed


@dataclass(frozen=True)
class Trial:
    grid: Grid
    scenario: Scenario
    early: Item | None  # the first alert, as it stood ten seconds after the onset
    alerts: list[Item]  # the first to start leads

    @property
    def operation(self) -> Operation:
        return self.scenario.operations[0]

    @property
    def item(self) -> Item | None:
        return next(iter(self.alerts), None)

    def is_right(self, item: Item | None) -> bool:
        """A fault that trips its line is a fault. An island must also have its own PMUs and no others."""
        type, buses = self.operation.type, self.grid.network.buses
        if item is None or item.event != ("fault" if type == "fault-trip" else type):
            return False
        island = {buses[bus] for bus in self.operation.response.cause.island}
        groups = item.diagnosis.islands if item.diagnosis else []
        return not island or [len({name in island for name in it}) for it in groups] == [1, 1]

    def is_wrong(self) -> bool:
        return bool(self.item and self.item.event) and not self.is_right(self.item)

    def rank(self) -> int | None:
        """Of the first place among the PMUs, from 0 for the nearest."""
        if not (self.item and self.item.location):
            return None
        cause, network = self.operation.response.cause, self.grid.network
        origins = [cause.bus]
        if cause.island:
            origins = [it.bus for it in network.ends if (it.bus in cause.island) != (it.to in cause.island)]
        elif cause.type == "line-trip" and cause.line is not None:
            origins.append(network.ends[cause.line].to)
        return self.grid.rank(self.item.location[0], self.scenario.pmus.names, origins)

    def is_near(self) -> bool:
        return (rank := self.rank()) is not None and rank < _NEAREST

    def damping_error(self) -> float | None:
        item = self.item
        hz = item and ((item.diagnosis and item.diagnosis.ring_down_hz) or item.frequency_hz)
        if not (item and hz) or item.damping is None:
            return None
        return item.damping - self.grid.true_damping(hz, item.damping)

    def case(self) -> Row:
        truth, item = self.scenario.truths()[0], self.item
        return {
            "grid": self.grid.name,
            "run": self.scenario.seed,
            "type": truth.type,
            "place": truth.place,
            "items": len(self.alerts),
            "said": item and item.event,
            "rank": self.rank(),
            "summary": " | ".join(it.summary for it in self.alerts),
        }


def _trial(grid: Grid, scenario: Scenario) -> Trial:
    operation = scenario.operations[0]
    tail_s = ISLAND_S if operation.type == "islanding" else _TAIL_S
    early, alerts = (
        sorted(items, key=lambda it: it.start)
        for items in alerts_at(scenario, (operation.time_s + _IN_TIME_S, operation.time_s + tail_s))
    )
    return Trial(grid, scenario, next(iter(early), None), alerts)


def _turns(
    grids: Sequence[Grid], count: int, seed: int
) -> Iterator[tuple[int, Grid, int, np.random.Generator]]:
    for run in range(count):
        own_seed = seed * _SEEDS + run
        yield run // len(grids), grids[run % len(grids)], own_seed, np.random.default_rng(own_seed)


def event_trials(grids: Sequence[Grid], count: int, seed: int) -> Iterator[Trial]:
    for turn, grid, own_seed, random in _turns(grids, count, seed):
        type, time_s = _TYPES[turn % len(_TYPES)], BASELINE_S + random.uniform(10, 20)
        if type != "islanding":
            yield _trial(
                grid, Scenario(grid.library, [real_event(grid.library, type, time_s, random)], own_seed)
            )
            continue
        # Islands show only where each has a PMU, so the PMUs are placed until that is so.
        response = grid.islands[random.integers(len(grid.islands))]
        island = {grid.network.buses[bus] for bus in response.cause.island}
        placings = (
            Scenario(grid.library, [Operation(type, time_s, response)], own_seed + again * _SEEDS**2)
            for again in range(_SEEDS)
        )
        yield _trial(grid, next(it for it in placings if island & set(it.pmus.names)))


def linear_trials(grids: Sequence[Grid], count: int, seed: int) -> Iterator[Trial]:
    """Small steps of load, scaled up. Unlike large events, they leave the eigenvalues where they were."""
    for _, grid, own_seed, random in _turns(grids, count, seed):
        step = real_event(grid.library, "load-step", BASELINE_S + random.uniform(10, 20), random)
        scale = -random.uniform(*_LINEAR_LOSSES) * grid.network.load_mw / step.response.cause.mw
        yield _trial(
            grid,
            Scenario(grid.library, [Operation("load-loss", step.time_s, step.response, scale)], own_seed),
        )


def diagnosed(trials: Sequence[Trial]) -> Row:
    shares = {
        "alerted": [bool(it.alerts) for it in trials],
        "one_item": [len(it.alerts) == 1 for it in trials],
        "right_type": [it.is_right(it.item) for it in trials],
        "right_in_10s": [it.is_right(it.early) for it in trials],
        "wrong_type": [it.is_wrong() for it in trials],
        "near": [it.is_near() for it in trials],
    }
    return {"events": len(trials)} | {name: round(float(np.mean(it)), 3) for name, it in shares.items()}


def damped(trials: Sequence[Trial]) -> Row:
    """An opened line changes the eigenvalues, so such events are left out."""
    kept = [it for it in trials if not it.operation.response.cause.opens_line]
    errors = [abs(error) for it in kept if (error := it.damping_error()) is not None]
    return {
        "events": len(kept),
        "given": len(errors),
        "within_1.5_points": sum(error <= _DAMPING_TOLERANCE for error in errors),
        "median_error_points": round(100 * float(np.median(errors)), 2) if errors else None,
    }
