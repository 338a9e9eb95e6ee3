import json
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from stream_ad.errors import UserError
from stream_ad.records import Frame, Layout
from stream_ad.telemetry.decoder import Decoder
from stream_ad.telemetry.formats.shapes import QUOTED_NUMBER
from stream_ad.telemetry.message_settings import MessageSettings
from stream_ad.telemetry.messages import MAX_CHANNELS, MAX_MESSAGE_BYTES, encode_frame

GOOD = b'{"source": "a", "time": 1, "x": 2}'
RESERVED = {"source", "time", "stat", "label", "marker", "anomaly", "changepoint", "att_flag"}


def decode(*values, key=b"a", **settings):
    return Decoder(MessageSettings(**settings)).decode([key] * len(values), values)


def rows(frames):
    """By source, whatever the order of the fields and however the records are cut into frames."""
    found = {}
    for frame in frames:
        for row, time in enumerate(frame.times):
            cells = [*map(repr, frame.values[row]), *(() if frame.text is None else frame.text[row])]
            record = dict(zip(frame.layout.channels + frame.layout.text_channels, cells, strict=True))
            found.setdefault(frame.source, []).append((time, frame.stat is None or frame.stat[row], record))
    return found


@st.composite
def frames(draw):
    name = st.text(max_size=6).filter(lambda text: text.lower() not in RESERVED)
    names = draw(st.lists(name, min_size=1, max_size=6, unique=True))
    numeric, length = draw(st.integers(1, len(names))), draw(st.integers(1, 9))
    texts = arrays(
        object,
        (length, len(names) - numeric),
        elements=st.text(max_size=2).filter(lambda it: not QUOTED_NUMBER.match(it)),
    )
    return Frame(
        draw(st.text(min_size=1, max_size=5)),
        Layout(tuple(names[:numeric]), tuple(names[numeric:])),
        draw(arrays(float, length, elements=st.floats(-1e10, 1e10))),
        draw(arrays(float, (length, numeric), elements=st.floats(allow_infinity=False))),
        draw(texts) if numeric < len(names) else None,
        draw(st.none() | arrays(np.int64, length, elements=st.integers(0, 65535))),
    )


@given(frames(), st.integers(1, 4))
def test_a_frame_comes_back_exactly(frame, records_per_message):
    decoded, rejects = decode(*encode_frame(frame, records_per_message))
    assert (rejects, [it.layout for it in decoded]) == ([], [frame.layout])
    assert rows(decoded) == rows([frame])


_cells = st.none() | st.booleans() | st.integers() | st.floats() | st.text("ab1", max_size=2) | st.just([1])
_records = st.fixed_dictionaries(
    {"time": st.integers(0, 9) | _cells, "x": st.floats() | _cells},
    optional={"source": st.sampled_from("ab") | _cells, "stat": _cells, "y": _cells, "label": _cells},
).map(lambda record: json.dumps(record).encode())
_lines = st.lists(_records | st.just(GOOD) | st.binary(max_size=8), min_size=1, max_size=3)
_messages = st.just(GOOD) | st.none() | st.builds(bytes.join, st.sampled_from([b"\n", b"\r\n"]), _lines)


@given(st.lists(st.tuples(st.sampled_from([None, b"a", b"\xff"]), _messages), min_size=1, max_size=12))
def test_what_the_decoder_has_seen_before_changes_no_result(messages):
    together, rejects = Decoder().decode(*zip(*messages, strict=True))
    apart = [Decoder().decode([key], [value]) for key, value in messages]
    assert rows(together) == rows(frame for found, _ in apart for frame in found)
    assert [it.message for it in rejects] == [index for index, (_, bad) in enumerate(apart) if bad]
    assert all(found or bad for found, bad in apart)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (None, "tombstone"),
        (b"", "no record"),
        (b"\xff\xfe", "not JSON"),
        (pickle.dumps({"source": "a"}), "not JSON"),
        (GOOD[:-3], "not JSON"),
        (b"[1, 2]", "JSON object"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"source": "a", "time": 1, "x": {"py/reduce": ["os.system"]}}', "nested"),
        (b'{"source": "a", "time": 1, "pickle": "gASVCg=="}', "no numeric channel"),
        (b'{"source": "a", "x": 2}', "no 'time'"),
        (b'{"source": "a", "time": "noon", "x": 2}', "ISO 8601"),
        (b'{"source": "a", "time": NaN, "x": 2}', "ISO 8601"),
        (b'{"source": "", "time": 1, "x": 2}', "name a source"),
        (b'{"source": "\\ud800", "time": 1, "x": 2}', "not JSON"),
        (b'{"source": "a", "time": 1, "stat": -1, "x": 2}', "status word"),
        (GOOD + b" " * MAX_MESSAGE_BYTES, "the limit is"),
        (json.dumps(json.loads(GOOD) | dict.fromkeys(range(MAX_CHANNELS), 0)).encode(), "10001 channels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_rejected_and_its_neighbours_are_kept(value, reason):
    (frame,), (reject,) = decode(GOOD, value, GOOD)
    assert (len(frame), reject.message) == (2, 1)
    assert reason in reject.reason


def test_one_bad_line_costs_only_that_line():
    (frame,), (reject,) = decode(GOOD, b"\n".join([GOOD, b"{oops", GOOD, b""]))
    assert len(frame) == 3
    assert reject.reason.startswith("line 2: not JSON")


@pytest.mark.parametrize(
    "time",
    [
        1790000000.5,
        1790000000500,
        1790000000500000,
        1790000000500000000,
        "1790000000.5",
        "2026-09-21T14:13:20.5Z",
        "2026-09-21 16:13:20.500+02:00",
        "2026-09-21T14:13:20.500000000",
    ],
)
def test_every_spelling_of_a_time(time):
    message = json.dumps({"source": "a", "time": time, "x": 1}).encode()
    assert decode(message, message)[0][0].times.tolist() == [1790000000.5] * 2


def test_values_that_are_not_plain_numbers():
    message = (
        b'{"source": 7, "time": 1, "a": null, "b": NaN, "c": "NaN", "d": true, "e": 1e999, "label": "x"}'
    )
    (frame,), _ = decode(b"\xef\xbb\xbf" + message)
    assert (frame.source, frame.layout) == ("7", Layout(tuple("abcde")))
    np.testing.assert_array_equal(frame.values, [[math.nan, math.nan, math.nan, 1, math.inf]])


def test_a_change_of_fields_starts_a_new_frame_in_order():
    other = b'{"source": "a", "time": 2, "x": 2, "y": 3}'
    found, _ = decode(GOOD, GOOD, other, GOOD.replace(b'"a"', b'"b"'), GOOD)
    assert [(it.source, len(it), len(it.layout.channels)) for it in found] == [
        ("a", 2, 1),
        ("a", 1, 2),
        ("b", 1, 1),
        ("a", 1, 1),
    ]


def test_an_indented_record_without_a_source_is_named_by_its_key():
    (frame,), rejects = decode(json.dumps({"time": 1, "x": 2}, indent=2).encode(), key=b"bus-7")
    assert (frame.source, rejects) == ("bus-7", [])


def test_telegraf_batches():
    metric = {
        "fields": {"freq": 60.0, "status": 0, "v": {"mag": 1.0, "ang": 2.0}},
        "name": "pmu",
        "tags": {"station": "north"},
        "timestamp": 1790000000033,
    }
    paths = {"source_field": "tags.station", "time_field": "timestamp", "stat_field": "fields.status"}
    message = json.dumps({"metrics": [metric, metric]}).encode()
    (frame,), rejects = decode(message, message, channels_field="fields", records_field="metrics", **paths)
    assert (frame.source, frame.layout.channels, rejects) == ("north", ("freq", "v_mag", "v_ang"), [])
    assert (frame.times.tolist(), frame.stat.tolist()) == ([1790000000.033] * 4, [0] * 4)


def test_renamed_and_ignored_fields():
    message = b'{"id": "a", "ts": 5, "seq": 1, "f": 60}'
    (frame,), _ = decode(message, message, source_field="id", time_field="ts", ignored_fields=("seq",))
    assert (frame.layout.channels, frame.values.tolist()) == (("f",), [[60], [60]])


def test_wide_frames_are_cut_to_fit_a_default_topic():
    layout = Layout(tuple(f"channel_{number}" for number in range(5000)))
    frame = Frame("pdc", layout, np.arange(20.0), np.random.default_rng(0).normal(size=(20, 5000)))
    messages = list(encode_frame(frame, 100))
    assert max(map(len, messages)) < 1_000_000
    np.testing.assert_array_equal(decode(*messages)[0][0].values, frame.values)


def test_a_channel_cannot_take_a_records_own_name():
    with pytest.raises(UserError, match="rename it"):
        list(encode_frame(Frame("a", Layout(("time",)), np.zeros(1), np.zeros((1, 1)))))


def test_a_bad_time_after_good_text_times_is_rejected():
    good = b'{"source": "a", "time": "2026-09-21T14:13:20Z", "x": 1.5}'
    (frame,), rejects = decode(good, good.replace(b"09-21", b"13-45"), good)
    assert frame.times.tolist() == [1790000000] * 2
    assert [(index, "ISO 8601" in reason) for index, reason in rejects] == [(1, True)]
