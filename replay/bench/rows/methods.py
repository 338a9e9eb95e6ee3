"""What the benchmarks on tables compare: the paper's variants, our default and library baselines."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import OneClassSVM

from stream_ad.model.rows import RowModel, prepare
from stream_ad.model.settings import TrainSettings
from stream_ad.model.tasks import Task
from stream_ad.records import Floats, Singles

DEFAULT = "stream-ad"
META = "MetaLSTM-EDEen"
# The time that these two take grows fast with their training rows, so they get a random sample.
_SVM_ROWS = 4000
_TREE_ROWS = 5000


class Judged(NamedTuple):
    scores: Floats  # of the test rows
    limit: float | None = None  # the method's own alert limit
    flags_all: bool = False


Method = Callable[[Task], Judged]


def _ours(settings: TrainSettings, task: Task) -> Judged:
    model = RowModel.fit([task.normal], replace(settings, seed=task.seed))
    return Judged(task.scores(model.score), model.limit)


def _library(score: Callable[[Singles, Singles, int], Floats], task: Task) -> Judged:
    """Baselines get our scaling. They keep the repeated rows, without which density means little."""
    scaling = prepare([task.normal], TrainSettings(seed=task.seed)).scaling
    normal = np.random.default_rng(task.seed).permutation(np.nan_to_num(scaling.encode(task.normal)))
    return Judged(task.scores(lambda rows: score(normal, np.nan_to_num(scaling.encode(rows)), task.seed)))


def _one_class_svm(normal: Singles, test: Singles, _: int) -> Floats:
    return np.asarray(-OneClassSVM(nu=0.05).fit(normal[:_SVM_ROWS]).score_samples(test))


def _isolation_forest(normal: Singles, test: Singles, seed: int) -> Floats:
    return np.asarray(-IsolationForest(random_state=seed).fit(normal).score_samples(test))


def _nearest_neighbour(normal: Singles, test: Singles, _: int) -> Floats:
    search = NearestNeighbors(n_neighbors=1).fit(np.unique(normal, axis=0))
    return np.asarray(search.kneighbors(test)[0][:, 0])


def _half_space_trees(normal: Singles, test: Singles, seed: int) -> Floats:
    """River scores by its last full window, so the sample is one window."""
    from river.anomaly import HalfSpaceTrees

    sample = normal[:_TREE_ROWS]
    ranges = zip(normal.min(axis=0).tolist(), normal.max(axis=0).tolist(), strict=True)
    trees = HalfSpaceTrees(window_size=len(sample), limits=dict(enumerate(ranges)), seed=seed)
    for row in sample:
        trees.learn_one(dict(enumerate(row.tolist())))
    return np.array([trees.score_one(dict(enumerate(row.tolist()))) for row in test])


def methods(base: TrainSettings) -> dict[str, Method]:
    """`base` holds what the networks share."""
    paper = replace(base, preset="paper")
    lstm = replace(paper, network="lstm")
    variants = {
        DEFAULT: replace(base, lstm_layers=1),
        "EDE": replace(paper, members=1),
        "EDEen": paper,
        "LSTM-EDE": replace(lstm, members=1),
        "LSTM-EDEen": lstm,
        META: replace(lstm, members="auto"),
        "EDEen, min-max": replace(paper, row_scaling="min-max"),
        "untrained network": replace(paper, steps=0),
    }
    return {name: partial(_ours, settings) for name, settings in variants.items()} | {
        "OC-SVM": partial(_library, _one_class_svm),
        "Isolation Forest": partial(_library, _isolation_forest),
        "nearest neighbour": partial(_library, _nearest_neighbour),
        "HalfSpaceTrees": partial(_library, _half_space_trees),
        "flag everything": lambda task: Judged(np.zeros(len(task.test.rows)), flags_all=True),
    }
