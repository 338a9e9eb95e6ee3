"""How the MSU/ORNL power system files are split and judged."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from replay.bench.rows.methods import META, methods
from replay.bench.rows.scoreboard import PAPER_SHARE, Scoreboard, chosen_methods, judgements, top
from replay.bench.rows.settings import RowBench
from stream_ad.model.meta_learner import save_meta_set
from stream_ad.model.row_sample import join
from stream_ad.model.settings import TrainSettings
from stream_ad.model.tasks import Task, experience
from stream_ad.telemetry.labelled import LabelledTable

FOLDS = 3  # of 15 files, ten are learnt from and five are tested

# Tables II and III of the paper.
PUBLISHED = {
    "EDE": (0.470, 0.568, 0.513, 0.857, 0.784),
    "EDEen": (0.499, 0.576, 0.535, 0.858, 0.823),
    "LSTM-EDE": (0.476, 0.666, 0.555, 0.859, 0.850),
    "LSTM-EDEen": (0.507, 0.757, 0.607, 0.860, 0.865),
    META: (0.547, 0.770, 0.634, 0.871, 0.874),
    "OC-SVM": (0.361, 0.495, 0.418, 0.497, 0.496),
    "FNN": (0.276, 0.046, 0.070, 0.770, 0.502),
    "DAGMM": (0.232, 0.194, 0.212, 0.653, 0.505),
    "AdaGAN": (0.280, 0.243, 0.260, 0.681, 0.528),
    "GANomaly": (0.454, 0.362, 0.427, 0.796, 0.709),
    "GANomalyen": (0.490, 0.389, 0.433, 0.808, 0.771),
}


def thinned(table: LabelledTable, seed: int) -> LabelledTable:
    """Attacks sampled down to a fifth of the rows."""
    attacks = np.random.default_rng([seed, 1]).permutation(np.flatnonzero(table.anomalous))
    most = round((~table.anomalous).sum() * PAPER_SHARE / (1 - PAPER_SHARE))
    return table.take(np.setdiff1d(np.arange(len(table.rows)), attacks[most:]))


def folds(tables: list[LabelledTable], seed: int) -> list[tuple[list[LabelledTable], list[LabelledTable]]]:
    """The files to learn from and the files to test, so that each is tested once."""
    fold_of = np.random.default_rng(seed).permutation(len(tables)) % FOLDS
    return [
        (
            [tables[it] for it in np.flatnonzero(fold_of != fold)],
            [tables[it] for it in np.flatnonzero(fold_of == fold)],
        )
        for fold in np.unique(fold_of)
    ]


def by_random_rows(tables: list[LabelledTable], bench: RowBench) -> Scoreboard:
    """The paper's protocol. With too few files to learn from, the meta-learner uses the shipped set."""
    base = TrainSettings(lstm_layers=2, steps=bench.steps)
    chosen = chosen_methods(bench, base)
    own_meta_set = len(tables) >= FOLDS and META in chosen
    if own_meta_set:
        del chosen[META]
    board = Scoreboard(f"Random rows (the paper's), {len(tables)} of 15 files, top 20% flagged", PUBLISHED)

    def split(table: LabelledTable, seed: int) -> Task:
        return Task.split(thinned(table, seed), 0.8, seed)

    for seed in range(bench.seeds):
        for task in [split(table, seed) for table in tables]:
            for name, judged in judgements(chosen, task):
                board.add(name, task, judged, top(judged, PAPER_SHARE))
        if own_meta_set:
            learnt, tested = folds(tables, seed)[0]
            lstm = replace(base, preset="paper", network="lstm")
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "meta_set.jsonl")
                save_meta_set(path, [experience([split(table, seed)], lstm) for table in learnt])
                for task in (split(table, seed) for table in tested):
                    judged = methods(replace(base, meta_set=path))[META](task)
                    board.add(META, task, judged, top(judged, PAPER_SHARE))
    return board


def by_whole_files(tables: list[LabelledTable], bench: RowBench) -> Scoreboard:
    """No test row has a neighbour from its own recording among the training rows."""
    chosen = chosen_methods(bench, TrainSettings(lstm_layers=2, steps=bench.steps))
    board = Scoreboard(f"Whole files held out, {len(tables)} of 15 files, top 20% flagged")
    for seed in range(bench.seeds):
        for learnt, tested in folds([thinned(table, seed) for table in tables], seed):
            test = LabelledTable(
                ", ".join(it.name for it in tested),
                join([it.rows for it in tested]),
                np.concatenate([it.anomalous for it in tested]),
            )
            task = Task(join([it.rows.take(~it.anomalous) for it in learnt]), test, seed)
            for name, judged in judgements(chosen, task):
                board.add(name, task, judged, top(judged, PAPER_SHARE))
    return board
