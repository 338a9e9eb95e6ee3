"""`bench faults`: silence on a healthy fleet, and faults and attacks on four-PMU sources."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from replay.bench.detection.comparison import Comparison, files_in
from replay.bench.output import Row, print_rows
from stream_ad.cli.options import json_option, settings_option

if TYPE_CHECKING:
    from replay.bench.detection.methods import Method
    from replay.bench.detection.trials import Trial

SOURCE_HOURS = 4.0
CAUGHT = 0.95
# HalfSpaceTrees takes a hundred times as long a record, and raises enough alerts to count in far less.
OTHERS_SHARE = 0.01


def _healthy(method: "Method", pmu_hours: float) -> Row:
    """Half of the PMU-hours come from lone PMUs, and half from four-PMU sources."""
    from replay.simulator.grid import recording
    from stream_ad.detect.settings import DEFAULT_BASELINE

    hours, done = min(SOURCE_HOURS, pmu_hours / 8), 0.0
    outcomes: list[tuple[int, Any, int]] = []
    while done < pmu_hours - 1e-6:
        seed = 1000 + len(outcomes)
        pmus = 4 if seed % 5 == 0 else 1
        outcome = method(
            [recording("grid", 3600 * hours + DEFAULT_BASELINE.seconds, seed, pmus)], DEFAULT_BASELINE
        )
        outcomes.append((len(outcome.alerts), outcome.candidate_share, outcome.reviews))
        done += pmus * hours
    alerts, shares, reviews = zip(*outcomes, strict=True)
    return {
        "pmu_hours": done,
        "false_alerts": sum(alerts),
        "per_1000_pmu_hours": 1000 * sum(alerts) / done,
        "candidate_share": None if None in shares else sum(shares) / len(shares),
        "reviews_an_hour": None if None in shares else sum(reviews) / len(reviews) / hours,
    }


def _smallest(method: "Method", trials: list["Trial"]) -> list[Row]:
    from replay.bench.detection.trials import run_trials
    from replay.simulator.faults import USUAL

    rows: list[Row] = []
    for kind in ("trip", "oscillation", "bias", "ramp", "clock-drift"):
        (usual, unit, _), caught = USUAL[kind], None
        for size in (usual * 2 * 0.8**step for step in range(20)):
            if (run_trials(method, trials, kind, size)["alerted"] or 0) < CAUGHT:
                break
            caught = float(f"{size:.2g}")
        rows.append({"fault": kind, "smallest": caught, "unit": unit})
    return rows


@click.command()
@click.argument("recordings", nargs=-1, type=click.Path(path_type=Path))
@click.option(
    "--pmu-hours", default=2000.0, show_default=True, type=click.FloatRange(0), help="Of the healthy fleet."
)
@click.option("--seeds", default=60, show_default=True, type=click.IntRange(0), help="Trials of each fault.")
@click.option(
    "--smallest", is_flag=True, help="Also find the smallest size of each fault that is caught in 95%."
)
@settings_option("comparison", Comparison)
@json_option
def faults(
    recordings: tuple[Path, ...],
    pmu_hours: float,
    seeds: int,
    smallest: bool,
    comparison: Comparison,
    as_json: bool,
) -> None:
    """False alerts on a healthy fleet, and injected faults, also in RECORDINGS' healthy stretches."""
    from replay.bench.detection.methods import OTHERS, ours
    from replay.bench.detection.trials import real_trials, run_trials, simulated_trials
    from replay.simulator.faults import FAULT_KINDS

    methods, paths = (
        comparison.methods(),
        {path.name.partition(".")[0]: path for path in files_in(recordings)},
    )
    if pmu_hours:
        rows: list[Row] = [
            {"method": name, **_healthy(method, pmu_hours * (OTHERS_SHARE if name in OTHERS else 1))}
            for name, method in methods.items()
        ]
        print_rows("Healthy fleet", rows, as_json)
    for data, trials in [("simulated", simulated_trials(seeds)), *real_trials(paths, seeds)] if seeds else []:
        rows = []
        for kind in (kind for kind in FAULT_KINDS if kind != "switching"):
            for name, method in methods.items():
                some = trials[:: 10 if name == "HalfSpaceTrees" else 1]
                rows.append(
                    {
                        "data": data,
                        "fault": kind,
                        "method": name,
                        "trials": len(some),
                        **run_trials(method, some, kind),
                    }
                )
        print_rows(f"Faults: {data}", rows, as_json)
        if smallest and data == "simulated":
            print_rows("Smallest faults caught within 30 s", _smallest(ours, trials), as_json)
