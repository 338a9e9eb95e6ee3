"""`stream-ad scan`."""

from collections.abc import Iterator
from pathlib import Path

import click
import msgspec

from stream_ad.cli.options import check_output, files_argument, json_option, model_option, settings_option
from stream_ad.detect.settings import DetectorSettings
from stream_ad.records import Frame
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
    from stream_ad.console.report import write_report
    from stream_ad.console.table import print_items
    from stream_ad.model.bundle import load_bundle
    from stream_ad.offline.scan import scan_frames
    from stream_ad.offline.scores import RowsRead, score_trace, write_scores
    from stream_ad.telemetry.files import read_files

    for output in filter(None, (scores, events, report)):
        check_output(output, (*files, *filter(None, [model])))
    bundle, read = load_bundle(model) if model else None, []

    def frames() -> Iterator[Frame]:
        for chunk in read_files(files, reading, detector):
            if scores:
                read.append(RowsRead(chunk.path, chunk.frame.source, chunk.rows, chunk.frame.times))
            yield chunk.frame

    findings = scan_frames(frames(), detector, desk, bundle, keep_scores=bool(scores or report))
    if scores:
        write_scores(scores, files, read, findings.scores)
    if events:
        events.write_bytes(msgspec.json.Encoder().encode_lines(findings.events))
    if report:
        sources = findings.sources()
        traces = {
            it.source: score_trace(findings.scores[it.source], it)
            for it in sources
            if it.source in findings.scores
        }
        write_report(report, findings.items, sources, traces, findings.warnings, findings.events)
    print_items(findings.items, as_json)
