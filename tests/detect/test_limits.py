from dataclasses import replace

import numpy as np
import pytest

from stream_ad.detect.settings import DetectorSettings
from stream_ad.offline.scores import by_row
from tests.detect.support import Stream, alerts, between, changed, healthy, scan, steady, three_phases

DEFAULTS = DetectorSettings()


def mapped(tmp_path, text):
    (tmp_path / "map.csv").write_text(text)
    return replace(DEFAULTS, map=tmp_path / "map.csv")


@pytest.mark.parametrize(("hz", "cause"), [(59.1, "low frequency"), (50.3, "high frequency")])
def test_a_frequency_past_its_limit_alerts_from_the_first_record(hz, cause):
    [limit] = Stream(DEFAULTS).feed(steady(5, ["freq"], [hz], noise=1e-5)).alerts()
    assert (limit.cause, limit.event, limit.start, limit.state) == (cause, "limit", 0, "open")
    assert (limit.measured.before, limit.measured.extreme) == (None, pytest.approx(hz, abs=0.002))


def test_voltages_that_sink_slowly_alert_once():
    frame = healthy(4000, pmus=4, rate_hz=10)
    frame.values[:, 2::6] *= 1 - 0.12 * frame.times[:, None] / 3600
    [item] = alerts(scan(frame, settings=DEFAULTS))
    assert (item.event, item.state, len(item.location)) == ("limit", "open", 4)
    assert item.raised == pytest.approx(3000, abs=150)


def test_every_slow_sample_outside_the_band_is_in_an_alert_also_in_the_baseline():
    frame = steady(60 * 1000, ["freq"], [50], rate_hz=1 / 60, noise=1.6e-3)
    outside = np.abs(frame.values[:, 0] - 50) > 0.2
    found = scan(frame, settings=DEFAULTS)
    assert outside[:400].any()
    assert by_row(found.scores["bus"], len(frame)).alert[outside].all()
    assert all(any(it.start <= time <= it.end for it in alerts(found)) for time in frame.times[outside])


def test_a_limit_closes_when_it_holds_again_and_does_not_flap():
    frame = steady(200, ["freq"], [50], noise=1e-4)
    frame.values[:, 0] -= np.interp(frame.times, [0, 60, 120, 180], [0, 0.2, 0.2, 0])
    [limit] = [it for it in Stream(DEFAULTS).feed(frame).alerts() if it.condition]
    assert (limit.state, limit.end) == ("closed", pytest.approx(120, abs=3))


def test_rocof_has_a_limit():
    frame = changed(steady(30, ["freq", "rocof"], [60, 0.01]), "rocof", 20, 21, to=-1.5)
    assert [it.cause for it in Stream(DEFAULTS).feed(frame).alerts()] == ["low ROCOF"]


def test_a_rocof_that_is_all_noise_has_none():
    frame = steady(30, ["freq", "rocof"], [60, 0])
    frame.values[:, 1] = np.random.default_rng(0).normal(0, 15, len(frame))
    assert Stream(DEFAULTS).feed(frame).alerts() == []


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("factor", "causes"), [(0.97, []), (0.92, ["unbalance"])])
def test_unbalance_is_the_negative_sequence_in_either_order_of_phases(order, factor, causes):
    frame = changed(three_phases(10), "vc_mag", 0, factor=factor)
    frame.values[:, 1::2] *= order
    found = Stream(DEFAULTS).feed(frame).alerts()
    assert [it.cause for it in found] == causes
    assert [it.measured.extreme for it in found] == pytest.approx([100 * 0.08 / 2.92] * len(causes), abs=0.02)


def test_the_map_gives_nominal_values_and_limits(tmp_path):
    frame = steady(10, ["v_mag", "i_mag", "oil", "freq"], [200, 1300, 95, 59.9], noise=1e-5)
    assert Stream(DEFAULTS).feed(frame).alerts() == []
    settings = mapped(
        tmp_path, "channel,nominal,low,high\nv_mag,230,,\ni_mag,,,1200\noil,,,90\nfreq,,59.95,\n"
    )
    found = Stream(settings).feed(frame).alerts()
    assert {it.cause for it in found} == {"low voltage", "high i_mag", "high oil", "low frequency"}
    assert "87% of nominal" in next(it.summary for it in found if it.cause == "low voltage")


def test_a_bus_that_starts_dead_takes_its_first_live_level():
    frame = steady(60, ["v_mag"], [1e5])
    frame.values[between(frame, 0, 20), 0] = np.random.default_rng(0).rayleigh(5, 200)
    found = Stream(DEFAULTS).feed(changed(frame, "v_mag", 40, factor=0.85)).alerts()
    assert [(it.cause, it.start) for it in found if it.condition] == [("low voltage", 40)]
