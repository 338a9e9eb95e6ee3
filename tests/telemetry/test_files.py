import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from stream_ad.errors import UserError
from stream_ad.telemetry import opening
from stream_ad.telemetry.datasets import KDD99_COLUMNS, holds_independent_rows
from stream_ad.telemetry.decoder import Decoder
from stream_ad.telemetry.files import read_files, source_names
from stream_ad.telemetry.joining import files as joined_files
from stream_ad.telemetry.messages import encode_frame
from stream_ad.telemetry.read_settings import ReadSettings
from stream_ad.telemetry.tables import delimited
from tests.telemetry.reading import by_source, read, written

KDD99_ROW = "0,tcp,http,SF,181,5450" + ",0" * 35


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "time": pd.date_range("2024-01-31 10:00", periods=600, freq="20ms"),
            "freq": random.normal(50, 0.01, 600).round(4),
            "v_mag": random.integers(230_000, 231_000, 600),
            "closed": random.random(600) > 0.5,
        }
    )


def assert_holds(frame, table):
    assert frame.layout == (tuple(table.columns[1:]), ())
    np.testing.assert_allclose(frame.times, [it.timestamp() for it in table.time], rtol=0, atol=1e-6)
    np.testing.assert_array_equal(frame.values, table.iloc[:, 1:].to_numpy(float))


def save_workbook(table, path):
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"About": ["An export"]}).to_excel(book, sheet_name="Notes")
        table.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)


def save_arff(table, path):
    head = (
        "% a comment\n@relation pmu\n" + "".join(f"@ATTRIBUTE '{it}' numeric\n" for it in table) + "\n@data\n"
    )
    path.write_text(head + table.to_csv(header=False, index=False))


SAVERS = {
    "parquet": lambda table, path: table.to_parquet(path),
    "parquet with a zoned index": lambda table, path: (
        table.set_index("time").tz_localize("UTC").tz_convert("Asia/Tokyo").to_parquet(path)
    ),
    "xlsx": save_workbook,
    "arff": save_arff,
    "json lines": lambda table, path: table.to_json(path, orient="records", lines=True, date_format="iso"),
    "json array": lambda table, path: table.to_json(path, orient="records", date_format="iso", indent=1),
}


@pytest.mark.parametrize("form", SAVERS)
def test_every_format_gives_the_same_frame(tmp_path, table, form):
    SAVERS[form](table, tmp_path / "pmu.xlsx")
    assert_holds(read(tmp_path / "pmu.xlsx").frame, table)


def test_an_old_workbook():
    frame = read(Path(__file__).with_name("old_workbook.xls")).frame
    assert frame.times.tolist() == [1706695200.0, 1706695200.02, 1706695200.04]
    assert frame.values.tolist() == [[50.01, 230000], [50.02, 230001], [49.99, 230002]]


def test_json_keys_that_come_late_or_change_type(tmp_path, monkeypatch):
    monkeypatch.setattr(opening.line_blocks, "__defaults__", (10,))
    lines = [
        '{"time": 1, "a": 1}',
        "// note",
        '{"time": 2, "a": "2.5"}',
        '{"time": 3, "a": NaN, "b": {"c": 4}}',
    ]
    frame = read(written(tmp_path, "\n".join(lines))).frame
    assert frame.layout.channels == ("a", "b.c")
    np.testing.assert_array_equal(frame.values, [[1, np.nan], [2.5, np.nan], [np.nan, 4]])


def test_telegraf_json_is_split_by_its_tag(tmp_path):
    records = [{"fields": {"f": 60}, "name": "pmu", "tags": {"pmu_id": it}, "timestamp": 1} for it in "ab"]
    sources = by_source(read_files([written(tmp_path, "\n".join(map(json.dumps, records)))], ReadSettings()))
    assert {name: it.frame.layout.channels for name, it in sources.items()} == dict.fromkeys(
        "ab", ("fields.f",)
    )


def test_a_bad_json_line_is_named(tmp_path):
    with pytest.raises(UserError, match="line 2 is not JSON"):
        read(written(tmp_path, '{"time": 1, "a": 1}\n{"time": 2, "a":\n{"time": 3, "a": 1}\n'))


@pytest.mark.parametrize("order", ["time", "tag"])
def test_the_long_form_in_any_order(tmp_path, table, monkeypatch, order):
    monkeypatch.setattr(delimited, "BLOCK_CHARS", 3000)
    monkeypatch.setattr(joined_files, "_PIECE_ROWS", 16)
    monkeypatch.setattr(joined_files, "_ROUND_PIECES", 2)
    rows = table.melt("time", var_name="tag").assign(Questionable=False)
    rows.sort_values("time" if order == "time" else "Questionable", kind="stable").to_csv(
        tmp_path / "pi.csv", index=False
    )
    chunk = read(tmp_path / "pi.csv")
    assert_holds(chunk.frame, table)
    assert chunk.rows.tolist() == list(range(600))


def test_the_long_form_keeps_values_that_share_a_coarse_stamp(tmp_path):
    text = "time,k,x\n0,a,1\n0,b,2\n0,a,3\n0,b,4\n1,b,5\n"
    frame = read(written(tmp_path, text), signal_column="k", value_column="x").frame
    np.testing.assert_array_equal(frame.values, [[1, 2], [3, 4], [np.nan, 5]])


def test_sources_stacked_in_one_table_are_merged_by_time(tmp_path, table):
    north, south = table.assign(pmu_id="north"), table.assign(pmu_id="south").drop(columns="closed")
    pd.concat([north, south]).to_csv(tmp_path / "fleet.csv", index=False)
    chunks = list(read_files([tmp_path / "fleet.csv"], ReadSettings()))
    starts = [chunk.frame.times[0] for chunk in chunks]
    assert starts == sorted(starts)
    assert max(np.ptp(chunk.frame.times) for chunk in chunks) < 5
    sources = by_source(chunks)
    assert_holds(sources["north"].frame, table)
    assert_holds(sources["south"].frame, table.drop(columns="closed"))
    assert sources["south"].rows.tolist() == list(range(600, 1200))


def test_files_are_named_by_their_stems_and_by_folders_where_those_collide():
    paths = ["a/x/1.csv", "b/x/1.csv", "b/2.CSV.gz", "b/bay.7.csv", "b/3.csv", "b/3.parquet", "-"]
    assert source_names([*map(Path, paths)]) == ["a/x/1", "b/x/1", "2", "bay.7", "3", "3_2", "stdin"]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("label", ["normal.", "smurf.", "nominal"]),
        ("marker", ["Natural", "Attack", "NoEvents"]),
        ("anomaly", ["0.0", "1.0", ""]),
        ("Anomaly", ["False", "True", "no"]),
        (" ATT_FLAG", ["-999", "1", "0"]),
    ],
)
def test_labels_mark_rows_and_never_travel(tmp_path, name, cells):
    chunk = read(written(tmp_path, f"x,{name},changepoint\n" + "".join(f"1.5,{it},1\n" for it in cells)))
    assert chunk.anomalous.tolist() == [False, True, False]
    assert chunk.frame.layout == (("x",), ())


@pytest.mark.parametrize(
    ("markers", "marked"), [([41, 1, 7, 14], [0, 0, 1, 0]), ([0, 1, 1, 0], [0, 1, 1, 0])]
)
def test_ics_scenario_numbers(tmp_path, markers, marked):
    text = "R1-PA1:VH,R2-PM1:V,R3-PM4:I,R4:F,marker\n" + "".join(f"1,2,3,60,{it}\n" for it in markers)
    assert read(written(tmp_path, text)).anomalous.tolist() == marked


@pytest.mark.parametrize("label", ["", ",normal."])
@pytest.mark.parametrize("names", [None, KDD99_COLUMNS, [*map(str, range(42))]])
def test_kdd99_with_or_without_header_and_label(tmp_path, names, label):
    header = ",".join(names[: 41 + bool(label)]) + "\n" if names else ""
    chunk = read(written(tmp_path, header + f"{KDD99_ROW}{label}\n" * 3))
    assert chunk.frame.layout.text_channels == ("protocol_type", "service", "flag")
    assert chunk.frame.values.shape == (3, 38)
    assert holds_independent_rows(chunk.frame)


@pytest.mark.parametrize(
    ("name", "shape", "start", "anomalous"),
    [
        ("pmu/isone_case3.csv.gz", (5400, 175), 0, None),
        ("pmu/oge_terminal1.csv", (11173, 10), 1288416353.033, None),
        ("pmu/oge_cut_stamps.csv", (3, 7), 1235, None),
        ("pmu/iberia_toledo.csv", (3600, 4), 1745838000, None),
        ("pmu/lbnl_ambient_current.csv", (100001, 1), 1443657600, None),
        ("pmu/lbnl_sag.csv", (163, 24), 1548092093.75, None),
        ("pmu/fnet_frequency.csv", (601, 98), 0, None),
        ("pmu/osl_case1_angle.txt", (2701, 58), 0, None),
        ("batadal/dataset04.csv", (4177, 43), 1467590400, 492),
        ("skab/other/1.csv", (745, 8), 1583077446, 188),
        ("ics/data1_first527.csv", (527, 128), 0, 354),
        ("odds/wine.csv.gz", (129, 13), 0, 10),
        ("kdd99/kddcup.data_10_percent.gz", (494021, 38), 0, 396743),
    ],
)
def test_public_files_reach_the_detector_alike_by_scan_and_by_message(data, name, shape, start, anomalous):
    chunk = read(data / name)
    assert chunk.frame.values.shape == shape
    assert chunk.frame.times[0] == pytest.approx(start, abs=1e-6)
    assert anomalous == ((chunk.anomalous is not None and chunk.anomalous.sum()) or None)
    frame = chunk.frame.take(slice(3000))
    messages = list(encode_frame(frame, 100))
    (decoded,), rejects = Decoder().decode([None] * len(messages), messages)
    assert (decoded.source, decoded.layout, rejects) == (frame.source, frame.layout, [])
    for field in ("times", "values", "text"):
        np.testing.assert_array_equal(getattr(decoded, field), getattr(frame, field))


def test_inspect_reports_the_clock_and_the_roles(tmp_path, table, stream_ad):
    table.drop(index=range(100, 200)).to_csv(tmp_path / "bay.csv")
    found = json.loads(stream_ad("inspect", tmp_path / "bay.csv", "--json").stdout)
    (source,) = found["sources"]
    assert (found["time_column"], list(found["ignored_columns"])) == ("time", ["column1"])
    assert (source["rate_hz"], source["gaps"], source["longest_gap_s"]) == (50, 1, 2.02)
    assert [it["role"] for it in source["channels"]] == ["frequency", "magnitude", "other"]
    assert "50 a second; gaps: 1" in stream_ad("inspect", tmp_path / "bay.csv").stdout


def test_inspect_prints_records_from_standard_input(stream_ad):
    printed = stream_ad("inspect", "-", "--records", input="time;f\n1;59,98\n2;\n").stdout
    assert [*map(json.loads, printed.splitlines())] == [
        {"source": "stdin", "time": 1, "f": 59.98},
        {"source": "stdin", "time": 2, "f": None},
    ]


def test_reading_leaves_pandas_unimported(tmp_path, table):
    """It would take `inspect` a second to start."""
    table.to_csv(tmp_path / "a.csv", date_format="%d/%m/%Y %H:%M:%S.%f")
    for form in ("parquet", "json lines"):
        SAVERS[form](table, tmp_path / form)
    script = (
        "import sys, pathlib; from stream_ad.telemetry.files import read_files, ReadSettings\n"
        "assert list(read_files(list(pathlib.Path(sys.argv[1]).iterdir()), ReadSettings()))\n"
        "assert 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
