from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from replay.simulator.grid import recording
from stream_ad.detect.detector import Detector
from stream_ad.detect.settings import DetectorSettings
from stream_ad.detect.training import train_bundle
from stream_ad.errors import UserError
from stream_ad.model.bundle import BUNDLE, BundleState, load_bundle, save_bundle
from stream_ad.model.settings import TrainSettings
from stream_ad.packing import StoredFormat
from stream_ad.records import Frame, Layout, Shelve
from stream_ad.settings import Span
from stream_ad.telemetry.role_settings import RoleSettings
from tests.detect.support import (
    SETTINGS,
    Stream,
    accept,
    alerts,
    between,
    changed,
    healthy,
    kinds,
    scan,
    scores,
    unknown,
    with_channels,
)

FIXTURES = Path(__file__).parent / "fixtures"
QUICK = TrainSettings(steps=90)


def test_a_shelve_waits_for_its_source_and_survives_a_restore():
    first, stream = Detector(SETTINGS), Stream()
    first.apply(Shelve(source="bus", seconds=100))
    stream.detector.restore(first.snapshot())
    assert stream.feed(healthy(90)).detector.status()[0].state == "shelved"


def test_the_baseline_follows_slow_change():
    frame = healthy(7200)
    frame.values[:, 2] *= 1 + 0.03 * frame.times / 7200
    assert alerts(scan(frame)) == []


def test_a_lasting_rise_of_scores_is_reported_as_drift():
    frame = healthy(2400)
    rows = between(frame, 1800)
    frame.values[rows, 0] += np.random.default_rng(0).normal(0, 0.003, rows.sum())
    stream = Stream().feed(frame.take(~rows))
    assert not stream.detector.status()[0].drifting
    assert stream.feed(frame.take(rows)).detector.status()[0].drifting
    assert stream.alerts() == []


@pytest.mark.parametrize(("kept", "extra"), [(6, "p"), (5, None), (5, "p")])
def test_a_firmware_update_is_one_item_and_known_channels_are_still_scored(kept, extra):
    frame = changed(healthy(400), "v_mag", 350, factor=1.05)
    later = with_channels(frame.take(between(frame, 100)), frame.layout.channels[:kept][::-1], extra)
    update, step = alerts(scan(frame.take(between(frame, 0, 100)), later))
    assert (update.kind, step.kind) == ("data-quality", "disturbance")
    assert (extra or "i_ang") in update.channels


def test_accepting_a_new_layout_learns_it():
    frame = healthy(300)
    later = with_channels(frame, frame.layout.channels, "load")
    stream = Stream().feed(frame.take(between(frame, 0, 100)), later.take(between(later, 100, 110)))
    stream.keep(stream.detector.apply(accept(stream.alerts()[0])))
    stream.feed(changed(later, "load", 250, to=2.0).take(between(later, 110)))
    assert stream.alerts()[-1].channels == ["load"]


def test_sources_past_the_limit_are_refused():
    detector = Detector(replace(SETTINGS, max_sources=2))
    output = detector.step([healthy(1, source=name) for name in "abc"], 0.0)
    assert (list(output.refused), detector.names()) == (["c"], ["a", "b"])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "bus.model"
    save_bundle(path, train_bundle([healthy(400)], None, RoleSettings(), QUICK))
    return load_bundle(path)


def test_a_trained_source_is_scored_from_its_first_window_and_another_after_its_baseline(trained):
    later = changed(healthy(4000), "v_mag", 3920, factor=1.05)
    later = later.take(between(later, 3900))
    found = scan(later, healthy(100, seed=2, source="other"), bundle=trained)
    assert scores(found)[0][0] < 3900.5
    assert scores(found, "other")[0][0] > 60
    assert [(item.start, item.model) for item in alerts(found)] == [(3920, trained.version)]


def test_a_model_rolls_out_and_back_without_losing_state(trained):
    frame, stream = changed(healthy(400, source="other"), "v_mag", 100, 350, factor=1.15), Stream()
    for start, bundle in ((0, None), (150, trained), (300, None)):
        snapshot, stream.detector = stream.detector.snapshot(), Detector(SETTINGS, bundle)
        stream.detector.restore(snapshot)
        stream.feed(frame.take(between(frame, start, start + 150)))
    [step] = [it for it in stream.alerts() if it.condition]
    assert (step.start, step.end, step.state) == (100, pytest.approx(350, abs=15), "closed")


def test_a_model_of_another_layout_is_refused(trained):
    with pytest.raises(UserError, match="other channels"):
        scan(healthy(pmus=4), bundle=trained)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-9], "damaged"),
        (lambda data: data[:-9] + b"\x55" * 9, "checksum"),
        (lambda _: b"time,freq\n", "not a stream-ad"),
        (
            lambda _: StoredFormat(BUNDLE.kind, BundleState, [dict] * BUNDLE.version).pack(BundleState()),
            "upgrade",
        ),
    ],
)
def test_a_damaged_or_newer_bundle_is_refused(tmp_path, spoil, message):
    (tmp_path / "model").write_bytes(spoil((FIXTURES / "bundle-1.model").read_bytes()))
    with pytest.raises(UserError, match=message):
        load_bundle(tmp_path / "model")


def table(rows, seed=0):
    values = np.random.default_rng(seed).normal(size=(rows, 6))
    text = np.where(values[:, :1] > 0, "tcp", "udp").astype(object)
    return Frame(
        "rows",
        Layout(tuple(f"v{n + 1}" for n in range(6)), ("protocol",)),
        np.arange(float(rows)),
        values,
        text,
        independent=True,
    )


def test_the_bundle_of_format_1_opens_and_scores():
    bundle = load_bundle(FIXTURES / "bundle-1.model")
    assert kinds(scan(changed(healthy(40), "v_mag", 20, factor=1.05), bundle=bundle)) == ["disturbance"]
    assert len(scores(scan(table(50), bundle=bundle), "rows")[1]) == 50


def test_the_snapshots_of_format_1_open_and_go_on():
    stream, frame = Stream(), changed(healthy(180), "v_mag", 100, 150, factor=1.05)
    stream.detector.restore(
        {name: (FIXTURES / f"{name}-1.snapshot").read_bytes() for name in ("bus", "rows")}
    )
    step, back = stream.feed(frame.take(between(frame, 120.1))).alerts()
    assert (step.start, step.state, back.start) == (100, "closed", pytest.approx(150, abs=0.5))
    assert [it.state for it in stream.detector.status()] == ["scoring", "scoring"]


def test_independent_rows_learn_from_their_baseline_and_do_not_depend_on_cuts():
    frame, settings = table(700), DetectorSettings(baseline=Span(rows=300))
    frame.values[500:503, 3] = 60
    whole, cut = Stream(settings).feed(frame).finish(), Stream(settings)
    for rows in np.array_split(np.arange(700), 37):
        snapshot, cut.detector = cut.feed(frame.take(rows)).detector.snapshot(), Detector(settings)
        cut.detector.restore(snapshot)
    assert cut.finish().episodes() == whole.episodes()
    assert [(it.start, it.end, it.channels[0]) for it in whole.alerts()] == [(500, 502, "v4")]
    assert whole.detector.counts["windows"] == 400


def test_a_longer_window_is_kept_in_the_bundle(tmp_path):
    bundle = save_bundle(tmp_path / "m", train_bundle([recording("bus", 400, 1)], 60, RoleSettings(), QUICK))
    assert np.diff(scores(scan(healthy(20), bundle=bundle))[0]) == pytest.approx(2)


def test_the_timer_sends_the_tail_of_independent_rows_once():
    frame, bundle = table(70), load_bundle(FIXTURES / "bundle-1.model")
    frame.values[66:, 3] = 60
    live = Stream(bundle=bundle).feed(frame, now=100)
    assert (
        live.keep(live.detector.idle(111)).episodes() == Stream(bundle=bundle).feed(frame).finish().episodes()
    )
    assert live.detector.idle(200).episodes == []


def test_an_event_in_the_training_data_is_not_blamed_on_a_later_recording(tmp_path):
    frame = changed(unknown(healthy(400)), "x", 100, 110, factor=0.9)
    assert scan(frame, settings=DetectorSettings()).detector.disturbed_baselines()
    bundle = save_bundle(tmp_path / "m", train_bundle([frame], None, RoleSettings(), QUICK))
    assert scan(unknown(healthy(20)), bundle=bundle).detector.disturbed_baselines() == {}
