"""`bench discovery`: anomalies found in 100 queries."""

from pathlib import Path

import click

from replay.bench.output import print_rows
from stream_ad.cli.options import check_output, files_argument, json_option, settings_option
from stream_ad.triage.settings import PolicySettings


@click.command()
@files_argument
@click.option(
    "--policy",
    default="default",
    metavar="NAME|FILE",
    help="default, published, equal (untrained) or a file.",
)
@click.option(
    "--halves", is_flag=True, help="Train --method on each alphabetical half, and run it on the other."
)
@click.option("--baselines", is_flag=True, help="Also run the top scores and coniferest's AADForest.")
@click.option("--seeds", default=1, show_default=True, type=click.IntRange(1), help="Runs to average.")
@click.option(
    "--curves", type=click.Path(path_type=Path), metavar="OUT.png", help="Draw the discovery curves."
)
@settings_option("training", PolicySettings)
@json_option
def discovery(
    files: tuple[Path, ...],
    policy: str,
    halves: bool,
    baselines: bool,
    seeds: int,
    curves: Path | None,
    training: PolicySettings,
    as_json: bool,
) -> None:
    """Anomalies that a policy finds in 100 queries of each labelled table."""
    from replay.bench.detection.comparison import files_in
    from replay.bench.review import searches
    from stream_ad.triage.training.discovery import read_labelled

    if curves:
        check_output(curves, files)
    tables = [read_labelled(path, training.score_column) for path in files_in(files)]
    methods = (
        {training.method: searches.by_halves(training)} if halves else {policy: searches.by_policy(policy)}
    )
    if baselines:
        methods |= {"top score": searches.top_scores, "AADForest": searches.aad_forest}
    runs = {
        name: [search(tables, training.seed + run) for run in range(seeds)]
        for name, search in methods.items()
    }
    rows = searches.each_run(tables, runs) if as_json else searches.summary(tables, runs)
    print_rows(f"Anomalies found in {searches.QUERIES} queries", rows, as_json)
    if curves:
        searches.draw_curves(curves, tables, runs)
