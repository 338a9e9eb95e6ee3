"""`stream-ad train-policy`."""

from pathlib import Path

import click

from stream_ad.cli.options import check_output, files_argument, output_option, settings_option
from stream_ad.triage.settings import PolicySettings


@click.command("train-policy")
@files_argument
@output_option("POLICY")
@settings_option("training", PolicySettings)
def train_policy(files: tuple[Path, ...], output: Path, training: PolicySettings) -> None:
    """Train a review policy on CSV tables whose column `label` says anomaly or nominal."""
    from rich.console import Console
    from rich.progress import Progress

    from stream_ad.triage.training import trainer
    from stream_ad.triage.training.discovery import read_labelled

    check_output(output, files)
    tables = [read_labelled(path, training.score_column) for path in files]
    with Progress(console=Console(stderr=True)) as bar:
        task = bar.add_task(f"Training on {len(tables)} tables", total=training.total_steps)
        policy = trainer.train_policy(tables, training, lambda steps: bar.advance(task, steps))
    policy.save(output)
    click.echo(f"{output}: use it with --policy {output}")
