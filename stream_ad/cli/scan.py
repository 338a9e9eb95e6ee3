"""`stream-ad scan`."""

from pathlib import Path

import click
import msgspec

from stream_ad.cli.options import check_output, files_argument, json_option, model_option, settings_option
from stream_ad.detect.settings import DetectorSettings
from stream_ad.telemetry.read_settings import ReadSettings
from stream_ad.triage.settings import DeskSettings


@click.command()
@files_argument
@model_option
@settings_option("detector", DetectorSettings)
@settings_option("desk", DeskSettings)
@json_option
@click.option("--scores", type=click.Path(path_type=Path), metavar="OUT.csv", help="Write each row's score.")
@click.option(
    "--events",
    type=click.Path(path_type=Path),
    metavar="OUT.jsonl",
    help="Write every event, routine ones too.",
)
@click.option("--report", type=click.Path(path_type=Path), metavar="OUT.html", help="Write a page to browse.")
@settings_option("reading", ReadSettings)
def scan(
    files: tuple[Path, ...],
    model: Path | None,
    detector: DetectorSettings,
    desk: DeskSettings,
    as_json: bool,
    scores: Path | None,
    events: Path | None,
    report: Path | None,
    reading: ReadSettings,
) -> None:
    """Find the events in recordings, as `run` would, with no broker."""
    from stream_ad.api.scanning import Scan
    from stream_ad.console.table import print_items
    from stream_ad.offline.scores import write_scores
    from stream_ad.telemetry.files import read_files

    for output in filter(None, (scores, events, report)):
        check_output(output, (*files, *filter(None, [model])))
    found = Scan.of(
        read_files(files, reading, detector), files, detector, desk, model, bool(scores or report)
    )
    if scores:
        write_scores(scores, found.score_table())
    if events:
        events.write_bytes(msgspec.json.Encoder().encode_lines(found.findings.events))
    if report:
        found.report(report)
    print_items(found.findings.items, as_json)
