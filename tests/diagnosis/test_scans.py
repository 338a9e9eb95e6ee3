"""From records to a diagnosed item."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from replay.bench.diagnosis.contest import print_map
from stream_ad.cli.scan import scan
from stream_ad.detect.detector import Detector
from stream_ad.detect.settings import DetectorSettings
from stream_ad.offline.pipeline import Pipeline
from stream_ad.records import Frame, Layout
from stream_ad.settings import Span
from stream_ad.triage.desk import Desk
from stream_ad.triage.settings import DeskSettings

TIMES = np.arange(120 * 30) / 30
ONSET = 70.0
AGE, STEP = np.maximum(TIMES - ONSET, 0), (TIMES >= ONSET) * 1.0
NAMES = ("freq", "v_mag", "v_ang", "i_mag", "i_ang")


def pmu(seed, degrees, hz, mva, volts=0.0):
    """(records, NAMES) at 230 kV, on a grid that runs 30 mHz fast."""
    noise = np.random.default_rng(seed).normal(size=(5, len(TIMES)))
    hz = 0.03 + hz + 0 * TIMES
    angle = np.radians(degrees) + 2 * np.pi * np.cumsum(hz) / 30
    voltage = 132_790 * (1 + volts + 5e-5 * (noise[0] + 1j * noise[1])) * np.exp(1j * angle)
    current = np.conj(mva * 1e6 / 3 / voltage) * (1 + 2e-4 * (noise[2] + 1j * noise[3]))
    parts = (part for it in (voltage, current) for part in (abs(it), np.angle(it, deg=True)))
    return np.column_stack([60 + hz + 3e-4 * noise[4], *parts])


def loss_of_generation():
    hz, ring = -0.06 * (1 - np.exp(-AGE)), STEP * np.exp(-0.06 * 2 * np.pi * 0.7 * AGE) * np.sin(4.39 * AGE)
    return {
        "far": pmu(1, -0.7 * STEP - 0.3 * ring, hz, 100 + 30 * STEP - 5 * ring, -0.002 * STEP),
        "near": pmu(2, -3 * STEP + ring, hz, 600 - 410 * STEP + 10 * ring, -0.01 * STEP),
    }


def run(pmus, together=False, seconds=120):
    if together:
        names = tuple(f"{pmu}_{name}" for pmu in pmus for name in NAMES)
        frames = [Frame("pdc", Layout(names), TIMES, np.hstack(list(pmus.values())))]
    else:
        frames = [Frame(name, Layout(NAMES), TIMES, values) for name, values in pmus.items()]
    detector = Detector(DetectorSettings(baseline=Span(seconds=40)))
    pipeline = Pipeline(detector, Desk(DeskSettings(), event_time=True))
    items = {item.id: item for item in pipeline.step([it.take(seconds > TIMES) for it in frames])}
    return [it for it in items.values() if it.priority == "alert" and not it.merged_into], pipeline.events


@pytest.mark.parametrize("together", [False, True])
def test_a_loss_is_one_item_with_its_ring_down_however_its_pmus_come(together):
    (item,), _ = run(loss_of_generation(), together)
    assert (item.kind, item.event, item.location) == ("disturbance", "generation-loss", ["near", "far"])
    assert "frequency fell from 60.03 to 59.97 Hz, and the flow on" in item.summary
    assert item.diagnosis.places[0].mw == pytest.approx(-410, abs=10)
    assert (item.diagnosis.ring_down_hz, item.damping) == pytest.approx((0.7, 0.06), abs=0.005)


def test_the_type_follows_within_ten_seconds():
    (item,), _ = run(loss_of_generation(), seconds=ONSET + 10)
    assert item.event == "generation-loss"


def test_a_second_event_is_no_part_of_the_first_ones_diagnosis():
    later = np.maximum(AGE - 9, 0)
    hz = -0.03 * (1 - np.exp(-2 * AGE)) - 0.1 * (1 - np.exp(-2 * later))
    steps = STEP + 3 * (later > 0)
    items, _ = run({"a": pmu(1, -steps, hz, 600 - 100 * steps, -0.004 * steps)})
    assert [it.event for it in items] == ["generation-loss"] * 2
    assert "from 60.030 to 60.000 Hz" in items[0].summary


def test_a_capacitor_is_logged_as_switching():
    items, (event,) = run({"a": pmu(1, 0, 0, 200 + 40j * STEP, 0.015 * STEP)})
    assert (items, event.event) == ([], "switching")


def test_the_contests_files_lead_to_a_source_without_a_pmu(tmp_path):
    swings = {"1": (0.1, 90), "2": (0.2, 0), "3": (0.5, -175)}
    degrees = {
        bus: STEP * size * np.cos(2 * np.pi * 0.82 * TIMES + np.radians(phase))
        for bus, (size, phase) in swings.items()
    }
    ends = [("2", "1"), ("2", "3"), ("2", "3"), ("3", "2")]
    lines = [
        pmu(int(near), degrees[near], 0, 300 + 100 * (degrees[near] - degrees[far])) for near, far in ends
    ]
    buses = ["'2|TWO  500.'", "'3|THREE  500.'"]
    currents = [f"'{near}|A B  500.|{far}|C  500.|1 '" for near, far in ends]
    for name, header, columns in (
        ("BusVolMag", buses, [lines[at][:, 1] / 132_790 for at in (0, 3)]),
        ("BusVolAng", buses, [lines[at][:, 2] for at in (0, 3)]),
        ("LinCurMag", currents, [line[:, 3] / 251 for line in lines]),
        ("LinCurAng", currents, [line[:, 4] for line in lines]),
    ):
        table = np.column_stack([TIMES, *columns])
        np.savetxt(tmp_path / f"{name}.txt", table, "%.6f", header=" ".join(["'Time'", *header]), comments="")
    files = [str(path) for path in tmp_path.glob("*.txt")]
    (tmp_path / "map.csv").write_text(CliRunner().invoke(print_map, [str(tmp_path)]).stdout)
    options = ["--map", str(tmp_path / "map.csv"), "--baseline", "40s", "--budget", "0", "--json"]
    (item,) = map(json.loads, CliRunner().invoke(scan, [*files, *options]).stdout.splitlines())
    assert (item["kind"], item["location"][0]) == ("oscillation", "1")
    assert item["frequency_hz"] == pytest.approx(0.82, abs=0.002)
    assert "it enters on the line from there to 2." in item["summary"]
