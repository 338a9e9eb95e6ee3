"""`stream-ad inspect`: how a file is understood."""

import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click
import msgspec

from stream_ad.cli.options import files_argument, json_option, settings_option
from stream_ad.errors import UserError
from stream_ad.telemetry.channel import NOT_ELECTRICAL
from stream_ad.telemetry.read_settings import ReadSettings
from stream_ad.telemetry.role_settings import RoleSettings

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
    rows: list[tuple[str, ...]] = [
        ("Channel", "Role", "Unit", "PMU", "Phasor", "Phase", "Nominal", "Low", "High", "Missing")
    ]
    for it in source["channels"]:
        role = " ".join(filter(None, (it["quantity"], it["power"], it["role"])))
        limits = ["" if it[key] is None else f"{it[key]:g}" for key in ("nominal", "low", "high")]
        said = [it[key] for key in ("unit", "pmu", "phasor", "phase")]
        rows.append((it["name"], role, *said, *limits, str(it["missing"] or "")))
    rows += [(name, "text", *[""] * (len(rows[0]) - 2)) for name in source["text_channels"]]
    rows = list(zip(*(cells for cells in zip(*rows, strict=True) if any(cells[1:])), strict=True))
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    yield ""
    yield from ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    if neighbours := source.get("neighbours"):
        yield ""
        yield from (
            f"  Neighbours of {pmu}: {', '.join(names) or 'none'}" for pmu, names in neighbours.items()
        )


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


def _with_neighbours(
    surveys: list[dict[str, Any]], files: tuple[Path, ...], reading: ReadSettings, roles: RoleSettings
) -> list[dict[str, Any]]:
    """Each source gets `neighbours`, by PMU."""
    series = [it for found in surveys for it in found["sources"] if not it["independent_rows"]]
    pmus = {
        (it["source"], channel["pmu"])
        for it in series
        for channel in it["channels"]
        if channel["role"] not in NOT_ELECTRICAL
    }
    neighbours = {source: {pmu or source: list[str]()} for source, pmu in pmus}
    if len(pmus) > 1:
        from stream_ad.offline.neighbours import find_neighbours
        from stream_ad.telemetry.files import read_files

        frames = (chunk.frame for chunk in read_files(files, reading, roles))
        neighbours = find_neighbours(frames, neighbours.keys(), roles)
    for source in series:
        source["neighbours"] = neighbours.get(source["source"], {})
    return surveys


@click.command()
@files_argument
@json_option
@click.option("--records", is_flag=True, help="Print the rows as telemetry messages instead.")
@click.option(
    "--draft-map", is_flag=True, help="Print the guesses as a map, to edit and pass back with --map."
)
@settings_option("reading", ReadSettings)
@settings_option("roles", RoleSettings)
def inspect(
    files: tuple[Path, ...],
    as_json: bool,
    records: bool,
    draft_map: bool,
    reading: ReadSettings,
    roles: RoleSettings,
) -> None:
    """Show how files are understood: their clocks, sources, channels' roles and PMUs' neighbours."""
    from stream_ad.telemetry import channel_map
    from stream_ad.telemetry.files import open_recording, read_files, source_names
    from stream_ad.telemetry.messages import encode_frame
    from stream_ad.telemetry.survey import survey, surveyed_channels

    if draft_map and (as_json or records):
        raise UserError("--draft-map prints CSV, so it does not go with --json or --records")
    if records:
        for chunk in read_files(files, reading, roles):
            sys.stdout.buffer.writelines(lines + b"\n" for lines in encode_frame(chunk.frame, len(chunk)))
        return
    named = zip(files, source_names(files), strict=True)
    surveys = (survey(open_recording(path, source, reading, roles), roles) for path, source in named)
    if draft_map:
        sys.stdout.buffer.write(channel_map.draft_map(surveyed_channels(surveys), roles.channel_map).encode())
        return
    for path, found in zip(files, _with_neighbours(list(surveys), files, reading, roles), strict=True):
        if as_json:
            click.echo(msgspec.json.encode(found))
        else:
            # A file's names must not reach the terminal as control codes.
            text = "\n".join([f"File     {path}", *_lines(found), ""] if files[1:] else _lines(found))
            click.echo("".join(it if it.isprintable() or it == "\n" else "?" for it in text))
