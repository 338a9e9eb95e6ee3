"""The public recordings, and what happened in them. Times are seconds from a file's first record.

Where the recorder documented no time, it was model-labelled from a plot.
"""

from typing import NamedTuple

from stream_ad.telemetry.read_settings import DateOrder


class Event(NamedTuple):
    name: str
    start: float
    end: float
    alert_by: float | None = None  # None: an alert is allowed, and not required
    frequency_hz: float | None = None


class Recording(NamedTuple):
    stems: tuple[str, ...]
    events: tuple[Event, ...] = ()
    date_order: DateOrder | None = None


def _clock(hours: int, minutes: int, seconds: int = 0) -> float:
    return (hours - 11) * 3600 + minutes * 60 + seconds


_OGE = (Event("trip", 120, 180, 121.5), Event("frequency step", 185, 215), Event("frequency step", 290, 320))

_SOLAR = (Event("oscillation", 5000, 6400, 5180, 0.117),)

RECORDINGS = (
    Recording(("oge_terminal1",), _OGE),
    Recording(("oge_terminal107",), _OGE),
    Recording(("oge_terminal1", "oge_terminal107"), _OGE),
    Recording(("isone_case3",), (Event("sinking voltage", 30, 52), Event("oscillation", 45, 135, 65, 1.13))),
    Recording(("osl_case1_voltage",), (Event("oscillation", 30, 90, 45, 0.82),)),
    Recording(("osl_case1_angle",), (Event("oscillation", 30, 90, 45, 0.82),)),
    Recording(("osl_case2_voltage",), (Event("oscillation", 30, 90, 45, 1.2),)),
    Recording(("osl_case3_voltage",), (Event("oscillation", 30, 90, 45, 0.37),)),
    Recording(
        ("iberia_toledo",),
        (
            Event("dip", _clock(11, 35, 30), _clock(11, 35, 50)),
            Event("dip", _clock(11, 44, 40), _clock(11, 45)),
            Event("first oscillation", _clock(12, 2), _clock(12, 8), _clock(12, 5)),
            Event("second oscillation", _clock(12, 16), _clock(12, 23), _clock(12, 22)),
            Event("collapse", _clock(12, 32, 50), _clock(13, 0), _clock(12, 33, 20)),
        ),
    ),
    Recording(("solar_phasors",), _SOLAR),
    Recording(("solar_pqv",), _SOLAR),
    # Nothing but routine happens in these.
    Recording(("lbnl_ambient_current",)),
    Recording(("lbnl_current_11h",), date_order="mdy"),
    Recording(("mains_frequency",)),
)


class Stretch(NamedTuple):
    """A part of recordings with no event, long enough for a baseline, a fault and 30 s after it."""

    stems: tuple[str, ...]
    start: float
    baseline_s: float
    end: float
    without: str = "\0"  # channels that are not healthy in it


HEALTHY_STRETCHES = (
    Stretch(("isone_case3",), 0, 17, 50, without="Sub:2:"),
    Stretch(("oge_terminal1", "oge_terminal107"), 0, 45, 82),
    Stretch(("oge_terminal1", "oge_terminal107"), 312, 45, 390),
)
