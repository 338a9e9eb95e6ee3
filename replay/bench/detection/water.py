"""`bench skab` and `bench batadal`: labelled series from water systems, judged row by row."""

from pathlib import Path

import click
import numpy as np

from replay.bench.detection.comparison import Comparison, files_in, read_whole
from replay.bench.output import print_rows
from stream_ad.cli.options import files_argument, json_option, settings_option
from stream_ad.errors import UserError
from stream_ad.records import Flags, Floats
from stream_ad.settings import Span

SKAB_BASELINE_ROWS = 400


def _figures(truth: Flags, alerting: Flags, score: Floats) -> dict[str, object]:
    """No point adjustment: each row counts by its own alert flag."""
    from sklearn.metrics import f1_score, roc_auc_score

    return {
        "rows": len(truth),
        "f1": f1_score(truth, alerting),
        "false_alarm_rate": alerting[~truth].mean(),
        "missed_rate": 1 - alerting[truth].mean(),
        "auroc": roc_auc_score(truth, np.nan_to_num(score)),
    }


@click.command()
@files_argument
@settings_option("comparison", Comparison)
@json_option
def skab(files: tuple[Path, ...], comparison: Comparison, as_json: bool) -> None:
    """SKAB's protocol: learn on each file's first 400 rows, and pool the rest."""
    runs = [
        run for run in (read_whole(path) for path in files_in(files) if path.suffix == ".csv") if run[1].any()
    ]
    if not runs:
        raise UserError("no labelled runs were found: give SKAB's data folder")
    judged, rows = slice(SKAB_BASELINE_ROWS, None), []
    for name, method in comparison.methods().items():
        outcomes = [method([frame], Span(rows=SKAB_BASELINE_ROWS)) for frame, _ in runs]
        truth = np.concatenate([labels[judged] for _, labels in runs])
        alerting = np.concatenate([outcome.alerting[judged] for outcome in outcomes])
        rows.append(
            {"method": name}
            | _figures(truth, alerting, np.concatenate([it.score[judged] for it in outcomes]))
        )
    print_rows(f"SKAB, {len(runs)} runs", rows, as_json)


@click.command()
@files_argument
@settings_option("comparison", Comparison)
@json_option
def batadal(files: tuple[Path, ...], comparison: Comparison, as_json: bool) -> None:
    """BATADAL: the attack-free file is the baseline, and the one with attacks is judged."""
    from stream_ad.frames import joined

    runs = sorted(
        (read_whole(path) for path in files_in(files) if path.suffix == ".csv"), key=lambda run: run[1].any()
    )
    if [bool(labels.any()) for _, labels in runs] != [False, True]:
        raise UserError(
            "give one attack-free file and one with attacks, such as dataset03.csv and dataset04.csv"
        )
    (healthy, _), (attacked, truth) = runs
    attacks = np.split(np.flatnonzero(truth), np.flatnonzero(np.diff(np.flatnonzero(truth)) > 1) + 1)
    rows = []
    for name, method in comparison.methods().items():
        outcome = method([joined([healthy, attacked], healthy.layout)], Span(rows=len(healthy)))
        alerting = outcome.alerting[len(healthy) :]
        found = {"attacks": len(attacks), "attacks_alerted": sum(bool(alerting[it].any()) for it in attacks)}
        rows.append({"method": name} | _figures(truth, alerting, outcome.score[len(healthy) :]) | found)
    print_rows("BATADAL", rows, as_json)
