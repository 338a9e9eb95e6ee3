"""`stream-ad inspect`: how a file is understood."""

import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click
import msgspec

from stream_ad.cli.options import json_option, settings_option
from stream_ad.detect.settings import RoleSettings
from stream_ad.telemetry.read_settings import ReadSettings

# A clock outside these years is the file's own, counted from its start.
_CALENDAR_S = (1e8, 1e11)


def _moment(seconds: float) -> str:
    if _CALENDAR_S[0] < seconds < _CALENDAR_S[1]:
        return (
            datetime.fromtimestamp(round(seconds, 3), UTC)
            .isoformat(" ", "milliseconds")
            .replace("+00:00", " UTC")
        )
    return f"{seconds:g} s"


def _source_lines(source: dict[str, Any]) -> Iterator[str]:
    yield f"\nSource {source['source']}"
    yield f"  {source['records']:,} records, from {_moment(source['start'])} to {_moment(source['end'])}"
    if source["independent_rows"]:
        yield "  independent rows, not a time series"
    elif rate_hz := source["rate_hz"]:
        pace = f"{rate_hz:g} a second" if rate_hz >= 1 else f"one every {1 / rate_hz:.4g} s"
        longest = f", the longest {source['longest_gap_s']:.6g} s" if source["gaps"] else ""
        yield f"  {pace}; gaps: {source['gaps']:,}{longest}"
    for key in ("repeated_stamps", "backward_steps", "anomalous_records"):
        if source[key]:
            yield f"  {key.replace('_', ' ')}: {source[key]:,}"
    rows = [("Channel", "Role", "Unit", "PMU", "Missing")]
    for it in source["channels"]:
        rows.append(
            (
                it["name"],
                f"{it['quantity']} {it['role']}".strip(),
                it["unit"],
                it["pmu"],
                str(it["missing"] or ""),
            )
        )
    rows += [(name, "text", "", "", "") for name in source["text_channels"]]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    yield ""
    yield from ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _lines(found: dict[str, Any]) -> Iterator[str]:
    facts = {
        "Format": found["format"],
        "Time": ": ".join(filter(None, (found["time_column"], found["clock"]))),
        "Sources": found["source_column"],
        "STAT": found["stat_column"],
        "Labels": ", ".join(found["label_columns"]),
        "Ignored": ", ".join(f"{name} ({reason})" for name, reason in found["ignored_columns"].items()),
    }
    yield from (f"{title:8} {fact}" for title, fact in facts.items() if fact)
    for source in found["sources"]:
        yield from _source_lines(source)


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@json_option
@click.option("--records", is_flag=True, help="Print the rows as telemetry messages instead.")
@settings_option("reading", ReadSettings)
@settings_option("roles", RoleSettings)
def inspect(file: Path, as_json: bool, records: bool, reading: ReadSettings, roles: RoleSettings) -> None:
    """Show how a file is understood: its clock, its sources and each channel's role."""
    from stream_ad.telemetry.files import open_recording, read_files, source_names
    from stream_ad.telemetry.messages import encode_frame
    from stream_ad.telemetry.survey import survey

    if records:
        for chunk in read_files([file], reading):
            sys.stdout.buffer.writelines(lines + b"\n" for lines in encode_frame(chunk.frame, len(chunk)))
        return
    found = survey(open_recording(file, source_names([file])[0], reading), roles.roles)
    if as_json:
        click.echo(msgspec.json.encode(found))
    else:
        # A file's names must not reach the terminal as control codes.
        text = "\n".join(_lines(found))
        click.echo("".join(it if it.isprintable() or it == "\n" else "?" for it in text))
