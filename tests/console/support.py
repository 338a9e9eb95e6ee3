import math

from msgspec.structs import replace

from stream_ad.records import Event, Item, ScoreTrace, SourceStatus, Trace

START = 1_790_000_000.0
MARKUP = "</script><img src=x onerror=alert(1)><b>bus</b>"


def make_item(item_id="a1", start=START, **fields):
    times = [start + step / 10 for step in range(-50, 100)]
    observed = [60 - (0.05 * math.sin(time - start) if time > start else 0) for time in times]
    defaults = {
        "revision": 1,
        "episodes": [f"episode-{item_id}"],
        "priority": "alert",
        "kind": "disturbance",
        "state": "closed",
        "raised": start + 0.5,
        "end": start + 8,
        "sources": ["bus-7"],
        "channels": ["freq"],
        "severity": 4.2,
        "summary": f"Frequency fell ({item_id}).",
        "evidence": [Trace("bus-7", "freq", "Hz", times, observed, [60.0] * len(times))],
        "scores": ScoreTrace(times[::5], [0.5 + 200 * abs(60 - value) for value in observed[::5]], 1.0, 3.0),
        "model": "m1",
    }
    return Item(id=item_id, start=start, **defaults | fields)


def make_status(source="bus-7", **fields):
    defaults = {
        "state": "scoring",
        "channels": 4,
        "rate_hz": 30.0,
        "completeness": 1.0,
        "time": START,
        "score": 0.5,
        "threshold": 1.0,
        "limit": 3.0,
        "alerting": False,
        "drifting": False,
        "model": "m1",
    }
    return SourceStatus(source=source, **defaults | fields)


def make_event(event_id, start=START, **fields):
    defaults = {
        "source": "bus-7",
        "alert": False,
        "channels": ["v"],
        "severity": 0.4,
        "summary": "A tap moved.",
    }
    return Event(id=event_id, start=start, end=start + 5, **defaults | fields)


def unsigned(act):
    """Without who sent it and when."""
    blanks = {"by": "", "act": "", "session": "", "revision": None, "time": None}
    return replace(act, **{name: blank for name, blank in blanks.items() if hasattr(act, name)})
