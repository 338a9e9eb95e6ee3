"""The methods that `bench discovery` compares, and their results as rows and curves."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from replay.bench.output import Row
from stream_ad.errors import UserError
from stream_ad.records import Ints
from stream_ad.triage.policy.network import equal_weights, load_policy
from stream_ad.triage.settings import PolicySettings
from stream_ad.triage.training.discovery import Labelled, discover

log = logging.getLogger(__name__)

QUERIES = 100
Search = Callable[[list[Labelled], int], list[Ints]]  # with a seed; the rows asked about in each table
Runs = dict[str, list[list[Ints]]]  # by method, seed and table


def by_policy(name: str) -> Search:
    policy = equal_weights() if name == "equal" else load_policy(name)
    return lambda tables, seed: [discover(policy, table, QUERIES, seed) for table in tables]


def by_halves(settings: PolicySettings) -> Search:
    from stream_ad.triage.training.trainer import train_policy

    def search(tables: list[Labelled], seed: int) -> list[Ints]:
        if len(tables) < 2:
            raise UserError("--halves needs two tables or more")
        order = sorted(range(len(tables)), key=lambda place: tables[place].name)
        middle, asked = math.ceil(len(order) / 2), dict[int, Ints]()
        for learnt, tested in ((order[:middle], order[middle:]), (order[middle:], order[:middle])):
            policy = train_policy([tables[place] for place in learnt], replace(settings, seed=seed))
            asked |= {place: discover(policy, tables[place], QUERIES, seed) for place in tested}
        log.info(
            "seed %d found %d",
            seed,
            sum(tables[place].anomalous[rows].sum() for place, rows in asked.items()),
        )
        return [asked[place] for place in range(len(tables))]

    return search


def top_scores(tables: list[Labelled], seed: int) -> list[Ints]:
    return [np.argsort(-table.scored(seed).score, kind="stable")[:QUERIES] for table in tables]


def aad_forest(tables: list[Labelled], seed: int) -> list[Ints]:
    if not find_spec("coniferest"):
        raise UserError("--baselines needs coniferest: install stream-ad[bench]")
    from coniferest.aadforest import AADForest

    def search(table: Labelled) -> Ints:
        x = np.ascontiguousarray(table.x)
        forest, asked = AADForest(n_jobs=1, random_seed=seed).fit(x), list[int]()
        for _ in range(min(QUERIES, len(x))):
            normality = forest.score_samples(x)
            normality[asked] = np.inf
            asked.append(int(normality.argmin()))
            forest.fit_known(x, x[asked], np.where(table.anomalous[asked], -1, 1))
        return np.array(asked)

    return list(map(search, tables))


def each_run(tables: list[Labelled], runs: Runs) -> list[Row]:
    return [
        {
            "name": table.name,
            "queried": asked.tolist(),
            "found": table.anomalous[asked].sum(),
            "method": method,
            "run": number,
        }
        for method, seeds in runs.items()
        for number, run in enumerate(seeds)
        for table, asked in zip(tables, run, strict=True)
    ]


def summary(tables: list[Labelled], runs: Runs) -> list[Row]:
    found = {
        method: np.array(
            [[it.anomalous[asked].sum() for it, asked in zip(tables, run, strict=True)] for run in seeds]
        )
        for method, seeds in runs.items()
    }
    most = [min(int(table.anomalous.sum()), QUERIES) for table in tables]
    rows: list[Row] = [
        {"table": table.name, "possible": most[place]}
        | {method: it[:, place].mean() for method, it in found.items()}
        for place, table in enumerate(tables)
    ]
    totals = {method: it.sum(1) for method, it in found.items()}
    spreads = {
        method: f"{it.mean():.1f} ± {it.std(ddof=1):.1f}" if len(it) > 1 else it[0]
        for method, it in totals.items()
    }
    return [*rows, {"table": "total", "possible": sum(most)} | spreads]


def draw_curves(path: Path, tables: list[Labelled], runs: Runs) -> None:
    from matplotlib.figure import Figure

    columns = min(len(tables), 6)
    lines = math.ceil(len(tables) / columns)
    figure = Figure((2.4 * columns + 1.5, 2 * lines + 0.5), layout="constrained")
    for place, table in enumerate(tables):
        axes = figure.add_subplot(lines, columns, place + 1)
        axes.set_title(table.name, parse_math=False)
        for method, seeds in runs.items():
            curve = np.mean([table.anomalous[run[place]].cumsum() for run in seeds], axis=0)
            axes.plot([0, *curve], label=None if place else method)
    figure.legend(loc="outside right upper")
    figure.supxlabel("queries")
    figure.supylabel("anomalies found")
    try:
        figure.savefig(path, dpi=70)
    except ValueError as error:
        raise UserError(f"{path}: {error}") from error
