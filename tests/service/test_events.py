"""The event log's way through Kafka."""

import json
import time
from datetime import UTC, datetime

import pytest

from stream_ad.records import Event
from stream_ad.service import wire
from stream_ad.service.events import EventQuery, read_events
from tests.service.support import send


def event(name, age_s, *location):
    start = round(time.time() - age_s)
    return Event(
        id=name,
        source="pdc",
        start=start,
        end=start + 2,
        alert=False,
        event="switching",
        location=list(location),
        channels=["v_mag"],
        severity=0.3,
        summary="v_mag rose by 1%.\x1b[2J",
    )


def test_the_log_is_searched_by_place_and_time_and_has_no_repeats(kafka, command):
    old, north, south = event("old", 9000, "North"), event("north", 600, "North"), event("south", 60, "South")
    send(kafka, kafka.topics.events, *map(wire.encode, [south, old, north, south]), b"not an event")

    def found(*options):
        return [json.loads(line)["id"] for line in command("events", "--json", *options).stdout.splitlines()]

    assert found() == ["old", "north", "south"]
    assert found("--since", "1h") == ["north", "south"]
    assert found("--place", "nor", "--until", datetime.fromtimestamp(old.end, UTC).isoformat()) == ["old"]
    assert read_events(kafka, EventQuery(place="pdc", limit=1)) == [south]
    heading, line = command("events", "--place", "south").stdout.splitlines()
    assert heading.split()[:3] == ["ID", "PRIORITY", "EVENT"]
    assert line.split()[:3] == ["south", "routine", "switching"]
    assert "\x1b" not in line


@pytest.mark.parametrize(
    ("options", "cause"), [([], "there is no topic"), (["--since", "30"], "write a span")]
)
def test_a_mistake_gives_one_line(command, options, cause):
    (line,) = command("events", *options, status=2).stderr.splitlines()
    assert cause in line
