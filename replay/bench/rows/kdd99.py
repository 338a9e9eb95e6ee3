"""`bench kdd99`: the ensemble paper's protocol, and three that flatter less."""

from pathlib import Path

import click

from replay.bench.detection.comparison import files_in
from replay.bench.rows.settings import RowBench
from stream_ad.cli.options import json_option, settings_option
from stream_ad.errors import UserError
from stream_ad.model.settings import TrainSettings
from stream_ad.telemetry.read_settings import ReadSettings

# Table I of the paper.
PUBLISHED = {
    "EDE": (0.956, 0.972, 0.964, 0.986, 0.995),
    "EDEen": (0.966, 0.983, 0.974, 0.990, 0.998),
    "OC-SVM": (0.745, 0.849, 0.792, 0.897, 0.823),
    "FNN": (0.557, 0.511, 0.526, 0.810, 0.665),
    "DAGMM": (0.923, 0.938, 0.930, 0.972, 0.989),
    "AdaGAN": (0.836, 0.829, 0.833, 0.933, 0.864),
    "GANomaly": (0.933, 0.993, 0.962, 0.984, 0.992),
    "GANomalyen": (0.935, 0.995, 0.964, 0.985, 0.996),
}


@click.command()
@click.argument("path", required=False, type=click.Path(path_type=Path))
@click.option(
    "--anomalies",
    type=click.Choice(["ordinary", "attacks"]),
    multiple=True,
    default=["ordinary", "attacks"],
    help="Which traffic counts as anomalous; the paper takes the ordinary. [default: each in turn]",
)
@settings_option("bench", RowBench)
@json_option
def kdd99(path: Path | None, anomalies: tuple[str, ...], bench: RowBench, as_json: bool) -> None:
    """KDD99 in random halves. With no PATH, the 10% file is downloaded."""
    from replay.bench.rows.methods import DEFAULT
    from replay.bench.rows.scoreboard import PAPER_SHARE, Scoreboard, chosen_methods, judgements, top
    from replay.playback.download import fetch_kdd99
    from stream_ad.detect.cut import RollingCut
    from stream_ad.model.tasks import Task
    from stream_ad.telemetry.labelled import read_labelled_table

    chosen = chosen_methods(bench, TrainSettings(steps=bench.steps))
    files = files_in([path or fetch_kdd99()])
    if len(files) != 1:
        raise UserError(f"{path} holds {len(files)} files: name kddcup.data_10_percent.gz itself")
    attacks = read_labelled_table(files[0], ReadSettings())
    for kind in anomalies:
        if kind == "ordinary":
            table, title = attacks._replace(anomalous=~attacks.anomalous), "Ordinary traffic as the anomaly"
            share, batch = PAPER_SHARE, Scoreboard(f"{title}, top 20% flagged (the paper's)", PUBLISHED)
        else:
            table, title = attacks, "Attacks as the anomaly"
            share, batch = attacks.anomalous.mean(), Scoreboard(f"{title}, their true share flagged")
        stream = Scoreboard(f"{title}, in file order under the rolling top 20%")
        for seed in range(bench.seeds):
            task = Task.split(table, 0.5, seed)
            for name, judged in judgements(chosen, task):
                batch.add(name, task, judged, top(judged, share))
                scores = judged.scores.astype(float)
                stream.add(name, task, judged, scores > RollingCut.create().cuts(scores, PAPER_SHARE))
                if name == DEFAULT and judged.limit:
                    stream.add(f"{name}, alert limit instead", task, judged, scores > judged.limit)
        batch.print(as_json)
        stream.print(as_json)
