"""Diagnoses of recordings whose causes are known."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from replay.bench.diagnosis.contest import case_files, contest_map
from replay.bench.diagnosis.grids import grid_alerts
from replay.bench.output import Row
from stream_ad.detect.settings import DetectorSettings
from stream_ad.offline.scan import scan_frames
from stream_ad.records import Item, Kind
from stream_ad.settings import Span
from stream_ad.telemetry.files import read_files
from stream_ad.telemetry.read_settings import ReadSettings
from stream_ad.triage.settings import DeskSettings

_CONTEST_BASELINE = Span(seconds=25)  # the forcing starts at 30 s
# By case: the source's bus, or for one without a PMU the places through which its energy enters.
_CONTEST_KEY = {1: ["1431"], 2: ["2634"], 3: ["1401", "1201"], 5: ["4201"], 11: ["4009"]}


class Known(NamedTuple):
    stems: tuple[str, ...]
    baseline: Span | None
    wanted: str
    is_met: Callable[[Item], bool]


def _names_plant_a(item: Item) -> bool:
    return item.location[:1] == ["plantA"]


_EVENTS = (
    Known(
        ("oge_terminal1", "oge_terminal107"),
        None,
        "generation-loss",
        lambda it: it.event == "generation-loss",
    ),
)
_OSCILLATIONS = (
    Known(("solar_phasors",), None, "plantA first", _names_plant_a),
    Known(("solar_pqv",), None, "plantA first", _names_plant_a),
    Known(("isone_case3",), Span(seconds=30), "MW", lambda it: " MW" in it.summary),
)
_RECORDINGS = {"disturbance": _EVENTS, "oscillation": _OSCILLATIONS}


def _alerts(files: Sequence[Path], settings: DetectorSettings) -> list[Item]:
    frames = (chunk.frame for chunk in read_files(files, ReadSettings(), settings))
    return grid_alerts(scan_frames(frames, settings, DeskSettings()).items)


def recording_rows(files: Sequence[Path], kind: Kind) -> Iterator[Row]:
    """Each is judged by its worst alert of the kind that is wanted."""
    paths = {path.name.partition(".")[0]: path for path in files}
    for known in (it for it in _RECORDINGS[kind] if set(it.stems) <= paths.keys()):
        alerts = _alerts([paths[stem] for stem in known.stems], DetectorSettings(baseline=known.baseline))
        alerts = [it for it in alerts if it.kind == kind]
        row = {"recording": " + ".join(known.stems), "wanted": known.wanted}
        yield row | {
            "met": bool(alerts) and known.is_met(alerts[0]),
            "summary": alerts[0].summary if alerts else None,
        }


def contest_rows(files: Sequence[Path]) -> Iterator[Row]:
    """A row for each oscillation of each folder that holds a case."""
    for folder in dict.fromkeys(path.parent for path in files):
        if not (case := case_files(folder)):
            continue
        with TemporaryDirectory() as scratch:
            (path := Path(scratch) / "map.csv").write_text(contest_map(case))
            alerts = _alerts(case, DetectorSettings(baseline=_CONTEST_BASELINE, map=path))
        number = re.search(r"\d+", folder.name)
        key = _CONTEST_KEY.get(int(number[0]), []) if number else []
        row = {"case": folder.name, "key": " or ".join(key) or None}
        if not (oscillations := [it for it in alerts if it.kind == "oscillation"]):
            yield row | {"right": False}
        for item in oscillations:
            places = item.diagnosis.places[:3] if item.diagnosis else []
            yield row | {
                "right": item.location[0] in key if key else None,
                "hz": item.frequency_hz,
                "raised": item.raised,
                "places": ", ".join(f"{it.name} ({it.score:.2f})" for it in places),
            }
