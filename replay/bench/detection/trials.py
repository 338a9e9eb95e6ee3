"""Sources with one known fault each, and how a method does on them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from replay.bench.detection.comparison import read_whole
from replay.bench.detection.methods import Method
from replay.bench.detection.recordings import HEALTHY_STRETCHES, Stretch
from replay.simulator.faults import USUAL, Fault, FaultKind, Injector
from replay.simulator.grid import recording
from stream_ad.detect.settings import DEFAULT_BASELINE
from stream_ad.records import Frame, Layout
from stream_ad.settings import Span
from stream_ad.telemetry.roles import channel_roles

PMUS = 4
DEADLINE_S = 30.0


class Trial(NamedTuple):
    healthy: Frame
    baseline: Span
    pmu: str
    start: float
    frequency_hz: float


def _trial(frame: Frame, baseline: Span, earliest: float, random: np.random.Generator) -> Trial:
    pmus = sorted(
        {it.pmu for it in channel_roles(frame.layout.channels, frame.values) if it.role == "frequency"}
    )
    start = random.uniform(frame.times[0] + earliest, frame.times[-1] - DEADLINE_S - 1)
    return Trial(
        frame,
        baseline,
        str(random.choice(pmus)),
        start,
        float(np.exp(random.uniform(np.log(0.2), np.log(2)))),
    )


def simulated_trials(seeds: int) -> list[Trial]:
    return [
        _trial(recording("grid", 420, seed, PMUS), DEFAULT_BASELINE, 305, np.random.default_rng(seed))
        for seed in range(seeds)
    ]


def _as_one_source(stretch: Stretch, paths: dict[str, Path]) -> Frame:
    """Several files of a stretch share a clock, and become one concentrator."""
    frames = [read_whole(paths[stem])[0] for stem in stretch.stems]
    names = [
        f"{it.source} {name}" if len(frames) > 1 else name for it in frames for name in it.layout.channels
    ]
    whole = Frame("real", Layout(tuple(names)), frames[0].times, np.hstack([it.values for it in frames]))
    elapsed = whole.times - whole.times[0]
    return whole.take((elapsed >= stretch.start) & (elapsed < stretch.end))


def real_trials(paths: dict[str, Path], seeds: int) -> Iterator[tuple[str, list[Trial]]]:
    """Up to four PMUs of each stretch, drawn anew for each seed, and no two from one bus."""
    groups: dict[str, list[Trial]] = {}
    for stretch in (it for it in HEALTHY_STRETCHES if set(it.stems) <= paths.keys()):
        frame = _as_one_source(stretch, paths)
        channels = channel_roles(frame.layout.channels, frame.values)
        buses = {it.pmu.split(":Ln")[0].split(":Gen")[0]: it.pmu for it in channels if it.role == "frequency"}
        pmus = sorted(pmu for pmu in buses.values() if stretch.without not in pmu)
        for seed in range(seeds):
            random = np.random.default_rng(seed)
            drawn = random.choice(pmus, min(PMUS, len(pmus)), replace=False)
            columns = [column for column, it in enumerate(channels) if it.pmu in drawn]
            names = tuple(frame.layout.channels[column] for column in columns)
            part = Frame(frame.source, Layout(names), frame.times, frame.values[:, columns])
            trial = _trial(part, Span(seconds=stretch.baseline_s), stretch.baseline_s + 0.5, random)
            groups.setdefault(" + ".join(stretch.stems), []).append(trial)
    yield from groups.items()


def run_trials(
    method: Method, trials: Sequence[Trial], kind: FaultKind, size: float | None = None
) -> dict[str, float | None]:
    """Shares of all trials. An alert that was already open before the fault does not count."""
    delays, named, classed = [], [], []
    for trial in trials:
        fault = Fault(kind, trial.pmu, trial.start, size=size, frequency_hz=trial.frequency_hz)
        frame = Injector([fault])(trial.healthy.take(trial.healthy.times < trial.start + DEADLINE_S + 15))
        alerts = [
            it for it in method([frame], trial.baseline).alerts if 0 <= it.raised - trial.start <= DEADLINE_S
        ]
        if alerts:
            delays.append(alerts[0].raised - trial.start)
            if alerts[0].kind:
                named.append(alerts[0].channel.startswith((f"{trial.pmu}_", f"{trial.pmu} ")))
                classed.append(alerts[0].kind == USUAL[kind][2])
    return {
        "alerted": len(delays) / len(trials),
        "median_delay_s": float(np.median(delays)) if delays else None,
        "right_pmu": sum(named) / len(trials) if named else None,
        "right_kind": sum(classed) / len(trials) if classed else None,
    }
