"""The cases of the 2021 IEEE-NASPI Oscillation Source Location contest, and a map for their files."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

import click

from stream_ad.errors import UserError

_ROLES = {
    "busvolmag": ("voltage", "pu"),
    "busvolang": ("voltage-angle", "deg"),
    "lincurmag": ("current", "pu"),
    "lincurang": ("current-angle", "deg"),
}
_REPEAT = re.compile(r".*\|.*\|.*\|.*\|.*_\d+")  # the reader numbers a name that comes twice


def case_files(folder: Path) -> list[Path]:
    """The four files of a case, or none if one is missing."""
    files = {name: path for path in sorted(folder.iterdir()) for name in _ROLES if name in path.name.lower()}
    return list(files.values()) if len(files) == len(_ROLES) else []


def contest_map(files: Sequence[Path]) -> str:
    """A voltage is named 'number|name kV'. A current has its near bus, its far bus and its circuit."""
    from stream_ad.telemetry.files import open_recording, source_names
    from stream_ad.telemetry.read_settings import ReadSettings

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("source", "channel", "role", "pmu", "phasor", "to", "unit"))
    for path, source in zip(files, source_names(files), strict=True):
        role, unit = next(it for name, it in _ROLES.items() if name in path.name.lower())
        for channel in next(open_recording(path, source, ReadSettings()).chunks).frame.layout.channels:
            bus, *parts = (part.strip() for part in channel.split("|"))
            if len(parts) != (1 if role.startswith("voltage") else 4):
                raise UserError(f"{path}: {channel!r} is not named as the contest's channels are")
            to, phasor = (parts[1], f"to {parts[1]} circuit {parts[3]}") if parts[1:] else ("", "V")
            # A line that is listed twice must not count twice.
            cells = (
                ("identifier", bus, "", "", "")
                if _REPEAT.fullmatch(channel)
                else (role, bus, phasor, to, unit)
            )
            writer.writerow((source, channel, *cells))
    return text.getvalue()


@click.command("contest-map")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def print_map(folder: Path) -> None:
    """Print the --map for the four files of an oscillation contest case."""
    if not (files := case_files(folder)):
        raise UserError(f"{folder} must hold BusVolMag, BusVolAng, LinCurMag and LinCurAng")
    click.echo(contest_map(files), nl=False)
