"""The runs of `bench operations`, and how they are judged."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import islice

import numpy as np

from replay.bench.output import Row
from replay.simulator.andes.library import REAL, Library
from replay.simulator.andes.operations import real_event, routine_operation, routine_operations
from replay.simulator.andes.scenario import Scenario, Truth
from replay.simulator.grid import DAY_S
from stream_ad.detect.detector import Detector
from stream_ad.detect.settings import DEFAULT_BASELINE, DetectorSettings
from stream_ad.offline.pipeline import Pipeline
from stream_ad.records import Event, Item
from stream_ad.triage.desk import Desk
from stream_ad.triage.settings import DeskSettings

_FIRST_S = DEFAULT_BASELINE.seconds + 30
_GAP_S = DAY_S / 1000  # the default number of operations fills a day
_OPERATIONS_A_RUN = 125  # then the PMUs are placed anew
_TAIL_S = 30.0
_ROUTINE_BEFORE_S = (2.0, 8.0)
_IN_TIME_S = 3.0
_LOGGED_STEP = 0.005
_ONSET_SLACK_S = 2.0  # between a true onset and the detector's
_AFTERMATH_S = 20.0  # an alert that starts so soon after an operation is laid to it
# An event that stays under all of these shows no more at the PMUs than large routine operations do.
_FAINT = {"voltage_extreme": 0.03, "angle_jump_deg": 0.5, "flow_step_mw": 30.0, "hz_in_3s": 0.01}
_BLOCKS_A_STEP = 4
_SEEDS = 100_000  # for each --seed
_ARRANGEMENTS = {False: "one each", True: "concentrator"}


@dataclass(frozen=True)
class Run:
    grid: str
    sources: str
    seed: int
    pmu_hours: float  # after the baseline
    truths: list[Truth]
    alerts: list[Item]
    events: list[Event]

    def label(self) -> dict[str, object]:
        return {"grid": self.grid, "sources": self.sources, "run": self.seed}

    def cause_of(self, start: float) -> Truth | None:
        earlier = (it for it in reversed(self.truths) if it.time - _ONSET_SLACK_S <= start)
        return next((it for it in earlier if start <= it.time + it.ramp_s + _AFTERMATH_S), None)

    def alerting(self) -> set[Truth]:
        """The log counts too, or an item that took in several operations would hide all but the first."""
        starts = [it.start for it in self.alerts] + [it.start for it in self.events if it.alert]
        return {truth for truth in map(self.cause_of, starts) if truth}

    def steps(self) -> list[Truth]:
        return [it for it in self.truths if it.voltage_step >= _LOGGED_STEP]

    def logged(self, truth: Truth) -> bool:
        return any(abs(event.start - truth.time) <= _ONSET_SLACK_S for event in self.events)

    def delay_s(self) -> float:
        """From the last operation to the first new alert that is not about data quality."""
        onset = self.truths[-1].time
        delays = (it.raised - onset for it in self.alerts if it.raised >= onset and it.kind != "data-quality")
        return min(delays, default=math.inf)


def _runs(scenario: Scenario) -> Iterator[Run]:
    seconds, pmus = scenario.operations[-1].time_s + _TAIL_S, len(scenario.pmus.names)
    for concentrator, sources in _ARRANGEMENTS.items():
        pipeline = Pipeline(Detector(DetectorSettings()), Desk(DeskSettings(), event_time=True))
        frames, items = scenario.frames(seconds, concentrator), dict[str, Item]()
        while step := list(islice(frames, _BLOCKS_A_STEP * (1 if concentrator else pmus))):
            items.update((item.id, item) for item in pipeline.step(step))
        items.update((item.id, item) for item in pipeline.finish())
        yield Run(
            scenario.library.network.name,
            sources,
            scenario.seed,
            pmus * (seconds - DEFAULT_BASELINE.seconds) / 3600,
            scenario.truths(),
            [it for it in items.values() if it.priority == "alert" and it.merged_into is None],
            pipeline.events,
        )


def routine_runs(libraries: Sequence[Library], count: int, seed: int) -> Iterator[Run]:
    """The grids take turns through one day."""
    runs = min(count, len(libraries) * math.ceil(count / len(libraries) / _OPERATIONS_A_RUN))
    for run in range(runs):
        library, own_seed = libraries[run % len(libraries)], seed * _SEEDS + run
        operations = routine_operations(library, len(range(run, count, runs)), own_seed, _FIRST_S, _GAP_S)
        yield from _runs(Scenario(library, operations, own_seed, hour=24 * run / runs))


def event_runs(libraries: Sequence[Library], count: int, seed: int) -> Iterator[Run]:
    """Each event has a recording of its own, and every other one comes just after a routine operation."""
    for run in range(count):
        turn, grid = divmod(run, len(libraries))
        library, own_seed = libraries[grid], seed * _SEEDS + run
        random = np.random.default_rng(own_seed)
        event = real_event(library, REAL[turn % len(REAL)], _FIRST_S + random.uniform(10, 20), random)
        routine = routine_operation(
            library,
            ("capacitor", "reactor", "tap", "load-step")[random.integers(4)],
            event.time_s - random.uniform(*_ROUTINE_BEFORE_S),
            random,
        )
        yield from _runs(Scenario(library, [routine, event] if turn % 2 else [event], own_seed))


def by_grid(runs: Sequence[Run], summary: Callable[[list[Run]], Row]) -> list[Row]:
    grids = list(dict.fromkeys(run.grid for run in runs))
    return [
        {"grid": grid, "sources": sources}
        | dict(summary([run for run in runs if run.sources == sources and grid in (run.grid, "all")]))
        for sources in _ARRANGEMENTS.values()
        for grid in (grids if len(grids) == 1 else [*grids, "all"])
    ]


def quiet(runs: list[Run]) -> Row:
    logged = [run.logged(truth) for run in runs for truth in run.steps()]
    alerts, hours = [it for run in runs for it in run.alerts], sum(run.pmu_hours for run in runs)
    return {
        "operations": sum(len(run.truths) for run in runs),
        "alerting": sum(len(run.alerting()) for run in runs),
        "voltage_steps": len(logged),
        "share_logged": sum(logged) / len(logged) if logged else None,
        "pmu_hours": hours,
        "false_alerts": len(alerts),
        "tampering": sum(it.kind == "tampering" for it in alerts),
        "per_pmu_hour": len(alerts) / hours,
    }


def found(runs: list[Run]) -> Row:
    groups = {
        **{str(type): [run for run in runs if run.truths[-1].type == type] for type in REAL},
        "after_routine": [run for run in runs if len(run.truths) > 1],
        "faint": [run for run in runs if _faint(run.truths[-1])],
    }
    return {
        "events": len(runs),
        "share_alerted": sum(run.delay_s() <= _IN_TIME_S for run in runs) / len(runs),
        **{
            name: f"{sum(run.delay_s() <= _IN_TIME_S for run in group)} of {len(group)}"
            for name, group in groups.items()
        },
        "tampering": sum(it.kind == "tampering" for run in runs for it in run.alerts),
    }


def _faint(truth: Truth) -> bool:
    return all(getattr(truth, size) < limit for size, limit in _FAINT.items())


def not_quiet(run: Run) -> Iterator[Row]:
    said = {run.cause_of(it.start): it.summary for it in reversed(run.alerts)}
    for truth in sorted(run.alerting(), key=lambda it: it.time):
        yield _case("alerted", truth) | {"summary": said.get(truth)}
    for alert in run.alerts:
        if run.cause_of(alert.start) is None:
            yield {"wrong": "no cause", "time": alert.start, "summary": alert.summary}
    yield from (_case("not logged", truth) for truth in run.steps() if not run.logged(truth))


def missed(run: Run) -> Iterator[Row]:
    if (delay_s := run.delay_s()) > _IN_TIME_S:
        *before, event = run.truths
        wrong = "no alert" if math.isinf(delay_s) else f"after {delay_s:.1f} s"
        yield _case(wrong, event) | {"after": before[0].type if before else None}


def _case(wrong: str, truth: Truth) -> dict[str, object]:
    return {"wrong": wrong} | {
        name: it for name, it in asdict(truth).items() if name not in ("routine", "ramp_s")
    }
