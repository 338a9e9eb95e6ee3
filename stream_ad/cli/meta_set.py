"""`stream-ad meta-set`."""

from pathlib import Path

import click

from stream_ad.cli.options import check_output, files_argument, settings_option
from stream_ad.model.settings import TrainSettings
from stream_ad.telemetry.read_settings import ReadSettings


@click.command("meta-set")
@files_argument
@click.option(
    "-o", "--output", required=True, type=click.Path(path_type=Path), help="The meta data set to write."
)
@click.option(
    "--seeds", default=2, show_default=True, type=click.IntRange(1, 100), help="Splits of each table."
)
@settings_option("training", TrainSettings)
@settings_option("reading", ReadSettings)
def meta_set(
    files: tuple[Path, ...], output: Path, seeds: int, training: TrainSettings, reading: ReadSettings
) -> None:
    """Try each ensemble size on labelled tables, for `train --members auto` to learn from."""
    from stream_ad.model.meta_learner import save_meta_set
    from stream_ad.model.tasks import Task, experience
    from stream_ad.telemetry.labelled import read_labelled_table

    check_output(output, files)
    tables = [read_labelled_table(path, reading) for path in files]
    splits = [
        [Task.halve_normal_rows(table, training.seed + run) for run in range(seeds)] for table in tables
    ]
    save_meta_set(output, [experience(tasks, training) for tasks in splits])
    click.echo(f"{output}: {len(tables)} tasks")
