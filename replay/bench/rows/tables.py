"""`bench tables` and `bench members`: the row model and the meta-learner on many small tasks."""

from pathlib import Path

import click
import numpy as np

from replay.bench.detection.comparison import files_in
from replay.bench.output import print_rows
from replay.bench.rows.settings import RowBench
from stream_ad.cli.options import files_argument, json_option, settings_option
from stream_ad.model.settings import TrainSettings
from stream_ad.telemetry.read_settings import ReadSettings


@click.command()
@files_argument
@settings_option("bench", RowBench)
@json_option
def tables(files: tuple[Path, ...], bench: RowBench, as_json: bool) -> None:
    """Any labelled tables: train on half the normal rows, and average over the tables."""
    from replay.bench.rows.methods import DEFAULT
    from replay.bench.rows.scoreboard import Scoreboard, chosen_methods, judgements, top
    from stream_ad.model.tasks import Task
    from stream_ad.telemetry.labelled import read_labelled_table

    chosen = chosen_methods(bench, TrainSettings(steps=bench.steps))
    board = Scoreboard("Half the normal rows for training, the anomalies' true share flagged")
    for table in [read_labelled_table(path, ReadSettings()) for path in files_in(files)]:
        for seed in range(bench.seeds):
            task = Task.halve_normal_rows(table, seed)
            for name, judged in judgements(chosen, task):
                board.add(name, task, judged, top(judged, task.test.anomalous.mean()))
                if name == DEFAULT and judged.limit:
                    board.add(f"{name}, alert limit instead", task, judged, judged.scores > judged.limit)
    board.print(as_json)


@click.command()
@click.argument("meta_set", required=False, type=click.Path(path_type=Path))
@json_option
def members(meta_set: Path | None, as_json: bool) -> None:
    """The meta-learner's regret in AUROC, leaving out each task of a meta data set (or the shipped one)."""
    from stream_ad.model.meta_learner import load_meta_set, regrets

    rows = [regret._asdict() for regret in regrets(load_meta_set(meta_set))]
    means = {key: np.mean([row[key] for row in rows]) for key in ("auroc", "against_best", "against_three")}
    print_rows("Regret, each task left out in turn", [*rows, {"task": "mean"} | means], as_json)
