"""`stream-ad export` and `quality`."""

import math
import time
from pathlib import Path

import click

from stream_ad.cli.options import check_output, json_option, output_option, settings_option
from stream_ad.errors import UserError
from stream_ad.service.settings import KafkaSettings
from stream_ad.settings import Span
from stream_ad.telemetry.message_settings import MessageSettings
from stream_ad.telemetry.read_settings import ReadSettings
from stream_ad.telemetry.role_settings import RoleSettings


def _seconds(flag: str, span: str) -> float:
    if not (seconds := Span.parse(span).seconds):
        raise UserError(f"{flag} {span!r} has no unit: write 60s, 10m, 2h or 1d")
    return seconds


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        click.echo(f"stream-ad: {warning}", err=True)


@click.command()
@click.argument("item_id", metavar="ID")
@output_option("OUT.csv")
@click.option("--before", metavar="SPAN", help="How long before the onset to start.  [default: 6m]")
@click.option("--after", metavar="SPAN", help="How long after the item's end to stop.  [default: 60s]")
@settings_option("kafka", KafkaSettings)
@settings_option("messages", MessageSettings)
@settings_option("roles", RoleSettings)
def export(
    item_id: str,
    output: Path,
    before: str | None,
    after: str | None,
    kafka: KafkaSettings,
    messages: MessageSettings,
    roles: RoleSettings,
) -> None:
    """Write an item's raw records, at full rate, as a table that `scan` reads."""
    from stream_ad.packing import write_atomically
    from stream_ad.service.client import find_item
    from stream_ad.service.readback.export import AFTER_S, BEFORE_S, COMMAND_LIMITS, export_item
    from stream_ad.service.readback.telemetry import Feed

    check_output(output, filter(None, [roles.map]))
    before_s = _seconds("--before", before) if before else BEFORE_S
    after_s = _seconds("--after", after) if after else AFTER_S
    item = find_item(kafka, item_id)
    found = export_item(Feed(kafka, messages, roles), item, COMMAND_LIMITS, before_s, after_s)
    write_atomically(output, found.csv)
    _warn(found.warnings)
    click.echo(f"{output}: {found.records:,} records", err=True)


@click.command()
@click.argument("files", nargs=-1, type=click.Path(path_type=Path))
@click.option("--since", metavar="SPAN", help="With --bootstrap: only the last 10m, 2h or 7d.")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV instead of a table.")
@settings_option("kafka", KafkaSettings, optional=True)
@settings_option("messages", MessageSettings)
@settings_option("reading", ReadSettings)
@settings_option("roles", RoleSettings)
def quality(
    files: tuple[Path, ...],
    since: str | None,
    as_json: bool,
    as_csv: bool,
    kafka: KafkaSettings | None,
    messages: MessageSettings,
    reading: ReadSettings,
    roles: RoleSettings,
) -> None:
    """Report each PMU's availability, gaps, flags and latency by day, from files or from Kafka."""
    from stream_ad.console.quality import print_quality
    from stream_ad.offline.quality import QualityTally

    if as_json and as_csv:
        raise UserError("choose one of --json and --csv")
    if files:
        from stream_ad.telemetry.files import read_files

        if since:
            raise UserError("--since counts back from now on Kafka, so it does not go with files")
        tally = QualityTally(roles)
        for chunk in read_files(files, reading, roles):
            tally.add(chunk.frame)
        rows = tally.rows()
    elif kafka:
        from stream_ad.service.readback.quality import read_quality
        from stream_ad.service.readback.telemetry import Feed

        first = time.time() - _seconds("--since", since) if since else -math.inf
        rows, warnings = read_quality(Feed(kafka, messages, roles), first, patience_s=math.inf)
        _warn(warnings)
    else:
        raise UserError("name the files to report on, or give --bootstrap")
    print_quality(rows, "json" if as_json else "csv" if as_csv else "table")
