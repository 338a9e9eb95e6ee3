"""Labelled tables as tasks, and what the meta-learner learns from running them."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn.metrics import roc_auc_score

from stream_ad.errors import UserError
from stream_ad.model.meta_learner import SIZES, Experience, data_features
from stream_ad.model.row_sample import distinct
from stream_ad.model.rows import RowModel, prepare
from stream_ad.model.settings import TrainSettings
from stream_ad.records import Floats, Frame, Ints
from stream_ad.telemetry.labelled import LabelledTable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    normal: Frame  # to train on
    test: LabelledTable
    seed: int

    def __post_init__(self) -> None:
        if not len(self.normal) or self.test.anomalous.all() or not self.test.anomalous.any():
            raise UserError(f"{self.test.name} has too few normal or anomalous rows to split: give more rows")

    @classmethod
    def split(cls, table: LabelledTable, training_share: float, seed: int) -> "Task":
        """Train on the normal rows of a random share, and test on the rest in the table's order."""
        training = np.random.default_rng(seed).permutation(len(table.rows)) < training_share * len(table.rows)
        return cls(table.rows.take(training & ~table.anomalous), table.take(~training), seed)

    @classmethod
    def halve_normal_rows(cls, table: LabelledTable, seed: int) -> "Task":
        """Train on half the normal rows. Every anomaly is tested, since a table may have only a handful."""
        normal = np.random.default_rng(seed).permutation(np.flatnonzero(~table.anomalous))
        training = np.isin(np.arange(len(table.rows)), normal[: len(normal) // 2])
        return cls(table.rows.take(training), table.take(~training), seed)

    @cached_property
    def _distinct(self) -> tuple[Ints, Ints]:
        return distinct(self.test.rows)

    def scores(self, score: Callable[[Frame], Floats]) -> Floats:
        """For each test row; a repeated one is scored once."""
        first, kinds = self._distinct
        return score(self.test.rows.take(first))[kinds]


def experience(splits: Sequence[Task], settings: TrainSettings) -> Experience:
    """Phase I: train every size on some splits of one table, and keep each size's mean AUROC."""

    def auroc(task: Task, members: int) -> float:
        model = RowModel.fit([task.normal], replace(settings, members=members, seed=task.seed))
        return float(roc_auc_score(task.test.anomalous, task.scores(model.score)))

    name = splits[0].test.name
    aurocs = {}
    for size in SIZES:
        aurocs[size] = round(float(np.mean([auroc(task, size) for task in splits])), 5)
        log.info("%s, ensemble of %d: AUROC %.4f", name, size, aurocs[size])
    return Experience(name, data_features(prepare([splits[0].normal], settings).fitted), aurocs)
