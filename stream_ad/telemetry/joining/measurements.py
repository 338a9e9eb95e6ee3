"""The long form: one measurement a row, with its channel's name beside it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from stream_ad.records import Frame, Layout

# The words that mark the long form, in a file's header or a message's fields, as `plain` gives them.
SIGNAL_WORDS = re.compile(
    r"(signal|tag|point|channel|measurement|variable|parameter|metric|historian|sensor|series|field)"
    r"(name|id|tag|key)?|name"
)
VALUE_WORDS = re.compile(r"value|val|reading|measurement")
SOURCE_TAGS = ("source", "station", "pmu")

# No input can have a text channel of this name.
SIGNAL = "\0signal"
LONG = Layout(("value",), (SIGNAL,))

# Tags that say where or how a series was collected, and not which one it is.
_REMARKS = re.compile(r"host|topic|url|units?|uom|desc(ription)?|comments?|notes?|annotat\w*|quality|status")
_PLACE_TAGS = ("bus", "bay", "terminal", "line", "feeder", "phasor")


def plain(name: str) -> str:
    """A name in lower case, without its unit, spaces or punctuation."""
    return re.sub(r"[\[(].*|[\W_]", "", name.lower())


def is_long(layout: Layout) -> bool:
    return layout.text_channels[:1] == (SIGNAL,)


def long_fields(names: Iterable[str]) -> tuple[str, str] | None:
    """Which of a message's fields name the signal and hold the value, if it has both."""
    keys = {name: plain(name) for name in names}
    # Beside a tag or a field, `name` and `measurement` are those of the whole table.
    signals = sorted(
        (name for name, key in keys.items() if SIGNAL_WORDS.fullmatch(key)),
        key=lambda name: (keys[name] in ("name", "measurement"), keys[name].endswith("id"), name),
    )
    values = [name for name, key in keys.items() if VALUE_WORDS.fullmatch(key) and name not in signals[:1]]
    return (
        (signals[0], min(values, key=lambda name: keys[name] == "measurement"))
        if signals and values
        else None
    )


def is_series_tag(name: str) -> bool:
    return not _REMARKS.fullmatch(plain(name))


def is_naming_tag(name: str) -> bool:
    return plain(name) in ("phase", *_PLACE_TAGS)


def tagged_name(name: str, tags: Mapping[str, str]) -> str:
    """`line4_v_mag_a` for `v_mag` with the tags line=line4 and phase=a."""
    said = {plain(key): value for key, value in tags.items()}
    phase = said.get("phase", "")
    parts = (*(said.get(key) for key in _PLACE_TAGS), name, f"L{phase}" if phase.isdigit() else phase)
    return "_".join(filter(None, parts))


def series_name(tags: Mapping[str, str]) -> str:
    """What else tells a series from others of its source."""
    return "\n".join(f"{key}={value}" for key, value in sorted(tags.items()) if value and is_series_tag(key))


def with_tags(frame: Frame, tags: Mapping[str, str]) -> Frame:
    """Tags such as the phase join the channels' names, and the others name the series."""
    naming = {key: value for key, value in tags.items() if is_naming_tag(key)}
    frame = replace(frame, series=series_name({key: it for key, it in tags.items() if key not in naming}))
    if naming and is_long(frame.layout) and frame.text is not None:
        names = {name: tagged_name(name, naming) for name in set(frame.text[:, 0])}
        frame.text = np.array([*map(names.get, frame.text[:, 0])], dtype=object)[:, None]
    elif naming:
        frame.layout = frame.layout._replace(
            channels=tuple(tagged_name(it, naming) for it in frame.layout.channels)
        )
    return frame


def told_apart(name: str, series: str, others: Iterable[str]) -> str:
    """A channel's name behind the values of those tags in which its series differs from the others."""
    tags, rest = series.split("\n"), [set(it.split("\n")) for it in others]
    own = [tag.partition("=")[2] for tag in tags if not all(tag in it for it in rest)]
    return "_".join([*filter(None, own), name])


def as_long(frame: Frame) -> Frame:
    """A frame's values one by one. An empty cell is no measurement."""
    if is_long(frame.layout):
        return frame
    rows, columns = np.nonzero(~np.isnan(frame.values))
    names = np.array(frame.layout.channels, dtype=object)[columns, None]
    stat = None if frame.stat is None else frame.stat[rows]
    values = frame.values[rows, columns, None]
    return Frame(frame.source, LONG, frame.times[rows], values, names, stat, series=frame.series)
