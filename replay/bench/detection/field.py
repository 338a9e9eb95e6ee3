"""`bench field`: real recordings, with default settings."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from replay.bench.detection.comparison import Comparison, files_in, read_whole
from replay.bench.detection.recordings import RECORDINGS, Event
from replay.bench.output import print_rows
from stream_ad.cli.options import files_argument, json_option, settings_option
from stream_ad.errors import UserError

if TYPE_CHECKING:
    from replay.bench.detection.methods import Alert

SPARE_ALERTS = 2
FREQUENCY_TOLERANCE_HZ = 0.05


def judge(alerts: Sequence["Alert"], origin: float, events: Sequence[Event]) -> dict[str, object]:
    """An alert is false if it comes outside every event, before the first one that requires an alert."""
    required = [event for event in events if event.alert_by]
    quiet_until = required[0].start if required else float("inf")
    raised = [alert.raised - origin for alert in alerts]
    false = sum(
        time < quiet_until and not any(it.start <= time <= it.end for it in events) for time in raised
    )
    found: list[str] = []
    met = not false and len(alerts) <= len(events) + SPARE_ALERTS
    for event in required:
        within = [
            (time, it) for time, it in zip(raised, alerts, strict=True) if event.start <= time <= event.end
        ]
        within.sort(key=lambda pair: event.frequency_hz is not None and pair[1].frequency_hz is None)
        if not within:
            found, met = [*found, "missed"], False
            continue
        time, alert = within[0]
        found.append(f"{time:.1f} s" + (f" at {alert.frequency_hz:.2f} Hz" if alert.frequency_hz else ""))
        met &= time <= (event.alert_by or 0)
        if event.frequency_hz and alert.kind:
            met &= abs((alert.frequency_hz or 0) - event.frequency_hz) <= FREQUENCY_TOLERANCE_HZ
    return {
        "alerts": len(alerts),
        "false_before": false,
        "tampering": sum(it.kind == "tampering" for it in alerts),
        "raised": ", ".join(found) or None,
        "met": met,
    }


@click.command()
@files_argument
@settings_option("comparison", Comparison)
@json_option
def field(files: tuple[Path, ...], comparison: Comparison, as_json: bool) -> None:
    """Real PMU recordings: when the alerts come, and how many are false."""
    paths = {path.name.partition(".")[0]: path for path in files_in(files)}
    recordings = [recording for recording in RECORDINGS if set(recording.stems) <= paths.keys()]
    if not recordings:
        raise UserError("none of these is a recording with known events: docs/benchmarks.md lists them")
    rows = []
    for recording in recordings:
        frames = [read_whole(paths[stem], recording.date_order)[0] for stem in recording.stems]
        for name, method in comparison.methods().items():
            alerts = method(frames, None).events()
            row = {"recording": " + ".join(recording.stems), "method": name}
            rows.append(row | judge(alerts, frames[0].times[0], recording.events))
    print_rows("Real recordings", rows, as_json)
