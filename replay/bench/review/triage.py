"""`bench triage`: distinct attacks that reach the analyst of a simulated fleet."""

from pathlib import Path

import click

from replay.bench.output import Row, print_rows
from stream_ad.cli.options import json_option

# Each desk's policy, and whether it hears the verdicts.
DESKS = {
    "top score, no verdicts": ("top-score", False),
    "top score, dismissed repeats demoted": ("top-score", True),
    "published": ("published", True),
    "default": ("default", True),
}


@click.command()
@click.option("--hours", default=12.0, show_default=True, type=click.FloatRange(0.5), help="Of each run.")
@click.option("--seeds", default=3, show_default=True, type=click.IntRange(1), help="Runs to add up.")
@click.option(
    "--seed", "first", default=0, show_default=True, type=click.IntRange(0), help="Of the first run."
)
@click.option(
    "--tables",
    type=click.Path(exists=True, file_okay=False, writable=True, path_type=Path),
    metavar="FOLDER",
    help="Also save each run's episodes there, as a table for train-policy.",
)
@json_option
def triage(hours: float, seeds: int, first: int, tables: Path | None, as_json: bool) -> None:
    """Weak attacks found among harmless switching, with 6 reviews an hour and late, partly wrong verdicts."""
    from collections import Counter

    from replay.bench.review.fleet import simulate, work

    totals = {name: Counter[str]() for name in DESKS}
    for seed in range(first, first + seeds):
        shift = simulate(hours, seed)
        if tables:
            shift.labelled().to_csv(tables / f"fleet-{seed}.csv", index=False)
        for name, (policy, answers) in DESKS.items():
            queue = work(shift, policy, seed, answers)
            alerts = [item for item in queue if item.priority == "alert"]
            alerted = set[int]().union(*map(shift.shown, alerts))
            found = set[int]().union(*map(shift.shown, queue))
            totals[name].update(
                attacks=len(shift.attacks),
                alerts=len(alerts),
                reviews=len(queue) - len(alerts),
                found_by_alerts=len(alerted),
                found_by_reviews=len(found - alerted),
                found=len(found),
            )
    rows: list[Row] = [{"desk": name, **counts} for name, counts in totals.items()]
    print_rows("Distinct attacks that reached the queue", rows, as_json)
