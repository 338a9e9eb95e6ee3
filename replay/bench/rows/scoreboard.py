"""The ensemble paper's five metrics, gathered over tasks and seeds."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score

from replay.bench.output import print_rows
from replay.bench.rows.methods import Judged, Method, methods
from replay.bench.rows.settings import RowBench
from stream_ad.errors import UserError
from stream_ad.model.settings import TrainSettings
from stream_ad.model.tasks import Task
from stream_ad.records import Flags

log = logging.getLogger(__name__)

METRICS = ("precision", "recall", "f1", "accuracy", "auroc")
PAPER_SHARE = 0.2

Published = Mapping[str, Sequence[float]]  # by method, in the order of `METRICS`


def chosen_methods(bench: RowBench, base: TrainSettings) -> dict[str, Method]:
    known = methods(base)
    if unknown := set(bench.method) - known.keys():
        raise UserError(f"no method is called {min(unknown)!r}: choose from {'; '.join(known)}")
    return {name: method for name, method in known.items() if name in (bench.method or known)}


def judgements(chosen: Mapping[str, Method], task: Task) -> Iterator[tuple[str, Judged]]:
    for name, method in chosen.items():
        started = time.process_time()
        judged = method(task)
        log.info(
            "%s, seed %d: %s took %.1f s", task.test.name, task.seed, name, time.process_time() - started
        )
        yield name, judged


def top(judged: Judged, share: float) -> Flags:
    """Exactly that share of the rows. Ties fall at random, since a file's order can give labels away."""
    count = len(judged.scores)
    flags = np.zeros(count, bool)
    flags[np.lexsort((np.random.default_rng(0).random(count), -judged.scores))[: round(share * count)]] = True
    return flags


class Scoreboard:
    def __init__(self, protocol: str, published: Published | None = None) -> None:
        self._protocol, self._published = protocol, published or {}
        self._figures: dict[str, dict[int, list[list[float]]]] = defaultdict(lambda: defaultdict(list))

    def add(self, method: str, task: Task, judged: Judged, flags: Flags) -> None:
        truth, flags = task.test.anomalous, flags | judged.flags_all
        figures = precision_recall_fscore_support(truth, flags, average="binary", zero_division=0)[:3]
        auroc = roc_auc_score(truth, judged.scores)
        self._figures[method][task.seed].append([*figures, np.mean(truth == flags), auroc])

    def print(self, as_json: bool) -> None:
        """Each seed's mean over its tasks, then the mean and standard deviation over the seeds."""
        rows = []
        for method, seeds in self._figures.items():
            figures = np.array([np.mean(tasks, axis=0) for tasks in seeds.values()])
            row: dict[str, object] = {"method": method}
            for metric, mean, spread in zip(METRICS, figures.mean(axis=0), figures.std(axis=0), strict=True):
                if as_json:
                    row |= {metric: mean, f"{metric}_sd": spread}
                else:
                    row[metric] = f"{mean:.4f} ± {spread:.4f}"
            rows.append(row)
        for method, quoted in self._published.items():
            rows.append(
                {"method": f"{method} (the paper's figures)", **dict(zip(METRICS, quoted, strict=True))}
            )
        if self._figures:
            print_rows(
                self._protocol,
                [{"protocol": self._protocol} | it for it in rows] if as_json else rows,
                as_json,
            )
