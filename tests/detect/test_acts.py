"""Accepting, shelving and their undoing; silence; and restarts with other settings."""

from dataclasses import replace

import numpy as np
import pytest

from stream_ad.detect.detector import Detector
from stream_ad.detect.settings import DetectorSettings
from stream_ad.errors import UserError
from stream_ad.model.bundle import Bundle, shipped_bundle
from stream_ad.packing import StoredFormat
from stream_ad.records import Frame, Layout, Shelve
from stream_ad.settings import Span
from tests.detect.support import SETTINGS, Stream, accept, between, changed, healthy, unknown


def swinging(frame):
    frame.values[:, 2] *= 1 + 0.004 * np.sin(2 * np.pi * 0.8 * frame.times) * between(frame, 100)
    return frame


def rows():
    values = np.random.default_rng(0).normal(size=(900, 6))
    values[100:, 3] += 60
    return Frame("bus", Layout(tuple("abcdef")), np.arange(900.0), values, independent=True)


CONDITIONS = {
    "limit": lambda: changed(healthy(700), "v_mag", 100, factor=0.85),
    "oscillation": lambda: swinging(healthy(700)),
    "unknown role": lambda: changed(unknown(healthy(700)), "x", 100, factor=1.05),
    "outage": lambda: changed(healthy(700), "i_mag", 100, to=np.nan),
    "rows": rows,
}


def play(stream, frame, start, end=np.inf, now=0.0):
    return stream.feed(frame.take(between(frame, start, end)), now=now)


def act(stream, given):
    return stream.keep(stream.detector.apply(given))


def opened(stream):
    return [it.id for it in stream.alerts() if it.state == "open"]


def restarted(stream, settings=SETTINGS, bundle=None):
    snapshot, stream.detector = stream.detector.snapshot(), Detector(settings, bundle)
    stream.detector.restore(snapshot)
    return stream


@pytest.mark.parametrize("trouble", CONDITIONS)
@pytest.mark.parametrize("by_shelving", [False, True])
def test_an_act_closes_a_condition_and_its_undoing_brings_back_the_same_one(trouble, by_shelving):
    frame = CONDITIONS[trouble]()
    stream = play(Stream(), frame, 0, 300)
    [condition], known = [it for it in stream.alerts() if it.state == "open"], len(stream.alerts())
    act(stream, Shelve(source="bus", seconds=3600) if by_shelving else accept(condition))
    assert opened(play(stream, frame, 300, 500)) == []
    act(restarted(stream), Shelve(source="bus") if by_shelving else accept(condition, undo=True))
    assert opened(stream) == opened(play(stream, frame, 500)) == [condition.id]
    assert len(stream.alerts()) == known


def test_an_accepted_limit_alerts_again_when_it_gets_worse():
    frame = CONDITIONS["limit"]()
    frame.values[:, 2] *= np.interp(frame.times, [400, 700], [1, 0.9])
    stream = play(Stream(), frame, 0, 300)
    [first] = [it for it in stream.alerts() if it.state == "open"]
    play(act(stream, accept(first)), frame, 300)
    assert [it.cause for it in stream.alerts() if it.state == "open" and it.id != first.id] == ["low voltage"]


@pytest.mark.parametrize(("restored_at", "expected"), [(150, []), (np.inf, ["low voltage"])])
def test_a_shelved_source_raises_nothing_and_then_only_what_still_holds(restored_at, expected):
    frame = changed(healthy(400), "v_mag", 110, restored_at, factor=0.85)
    stream = act(play(Stream(), frame, 0, 100), Shelve(source="bus", seconds=120))
    play(stream, frame, 100, 160).keep(stream.detector.idle(40))
    assert (play(stream, frame, 190, 219).alerts(), stream.detector.status()[0].state) == ([], "shelved")
    assert [it.cause for it in play(stream, frame, 219).alerts()] == expected


def test_a_shelve_on_a_silent_source_runs_from_when_it_is_given():
    frame = healthy(1200)
    stream = play(Stream(), frame, 0, 100)
    act(stream.keep(stream.detector.idle(900)), Shelve(source="bus", seconds=120))
    [silence], [status] = stream.alerts(), stream.detector.status()
    assert (silence.state, "resumed" in silence.summary) == ("closed", False)
    assert (status.state, status.detail) == ("shelved", "2 minutes to go")
    assert opened(stream.keep(stream.detector.idle(1000))) == []
    assert opened(stream.keep(stream.detector.idle(1040))) == [silence.id]


def test_power_that_was_off_while_shelved_raises_nothing():
    frame = healthy(800)
    stream = act(play(Stream(), frame, 0, 100), Shelve(source="bus", seconds=3600))
    act(stream.keep(stream.detector.idle(600)), Shelve(source="bus"))
    assert play(stream.keep(stream.detector.idle(604)), frame, 705, now=605).alerts() == []


@pytest.mark.parametrize("flush_s", [15, 60])
def test_a_producer_that_flushes_seldom_is_silent_only_when_it_misses_its_turn(flush_s):
    frame, stream = healthy(420, rate_hz=10), Stream()
    for now in range(1, 421):
        if now % flush_s == 0:
            play(stream, frame, now - flush_s, now, now=now)
        stream.keep(stream.detector.idle(now))
    assert stream.alerts() == []
    assert [it.cause for it in stream.keep(stream.detector.idle(432 + 1.5 * flush_s)).alerts()] == ["gap"]


def test_a_stray_name_is_forgotten_and_a_source_that_dies_while_learning_is_silent():
    stream = Stream().feed(healthy(1), healthy(1, source="typo").take(slice(1)))
    stream.keep(stream.detector.idle(100))
    assert [(it.source, it.state) for it in stream.detector.status()] == [("bus", "silent")]
    assert stream.keep(stream.detector.idle(3 * 86_400)).detector.names() == ["bus"]
    assert [it.source for it in stream.alerts()] == ["bus"]


def test_a_restart_applies_another_role():
    frame = changed(unknown(healthy(300)), "x", 250, factor=1.02)
    stream = restarted(play(Stream(), frame, 0, 100), replace(SETTINGS, roles=("x=voltage",)))
    assert play(stream, frame, 100).alerts() == []
    assert len(Stream().feed(frame).alerts()) == 1


def test_a_restart_applies_a_new_limit_and_keeps_the_baseline(tmp_path):
    (tmp_path / "map.csv").write_text("channel,high\ni_mag,10\n")
    frame = healthy()
    stream = restarted(play(Stream(), frame, 0, 100), replace(SETTINGS, map=tmp_path / "map.csv"))
    assert [it.cause for it in play(stream, frame, 100, 103).alerts()] == ["high i_mag"]
    assert stream.detector.status()[0].state == "scoring"


def test_a_restart_applies_a_shorter_baseline():
    frame = healthy()
    stream = restarted(play(Stream(DetectorSettings(baseline=Span(seconds=3600))), frame, 0, 50))
    assert [play(stream, frame, *span).detector.status()[0].state for span in ((50, 59), (59, 61))] == [
        "learning",
        "scoring",
    ]


@pytest.mark.parametrize("window_records", [None, 30])
def test_a_restart_with_another_model_keeps_the_candidates_near_a_fifth(window_records):
    frame, louder = healthy(600), Bundle("louder", lambda it: 3 * shipped_bundle().score(it), window_records)
    counts = play(restarted(play(Stream(), frame, 0, 400), bundle=louder), frame, 400).detector.counts
    assert counts["windows"] == (140 if window_records else 400)
    assert counts["candidates"] / counts["windows"] == pytest.approx(
        0.2, abs=0.17 if window_records else 0.08
    )


def test_a_snapshot_that_lacks_a_field_is_refused_with_its_name():
    snapshot = play(Stream(), healthy(), 0, 100).detector.snapshot()["bus"]
    plain = StoredFormat("detector snapshot", dict, [dict])
    state = plain.unpack(snapshot)
    state["source"]["extractor"]["holds"][0][0][0] = "renamed"
    with pytest.raises(UserError, match="held_windows"):
        Detector(SETTINGS).restore({"bus": plain.pack(state)})
