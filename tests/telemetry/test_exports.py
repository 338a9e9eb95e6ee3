"""What historians, InfluxDB, Grafana and recorders export."""

import struct
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.io

from replay.bench.speed import feed_samples as samples
from stream_ad.errors import UserError
from stream_ad.telemetry.channel_map import role_name
from stream_ad.telemetry.files import read_files
from stream_ad.telemetry.read_settings import ReadSettings
from stream_ad.telemetry.role_settings import RoleSettings
from stream_ad.telemetry.tables import delimited
from tests.telemetry.feeds import START, assert_same, pmu, taken
from tests.telemetry.reading import by_source, read, written

FRAME = pmu()
WIDE = pd.DataFrame(FRAME.values, columns=FRAME.layout.channels)
WIDE.insert(0, "time", pd.to_datetime(START * 1000 + 100 * np.arange(300), unit="ms", utc=True))
LONG = WIDE.melt("time")
ANNOTATIONS = "#group,false,false,true\r\n#datatype,string,long,dateTime:RFC3339\r\n#default,_result,,\r\n"


def csv(table, **options):
    return table.to_csv(index=False, date_format="%Y-%m-%dT%H:%M:%S.%fZ", **options)


def flux(table, **tags):
    table = table.rename(columns={"time": "_time", "variable": "_field", "value": "_value"})
    front = pd.DataFrame({"": "", "result": "", "table": 0, "_start": WIDE.time[0]}, index=table.index)
    return ANNOTATIONS + csv(front.join(table).assign(_measurement="pmu", **tags)) + "\r\n"


def influx_1(station):
    rows = WIDE.assign(time=START * 10**9 + 10**8 * np.arange(300))
    return csv(
        pd.DataFrame({"name": "pmu", "tags": f"host=a,station={station}"}, index=rows.index).join(rows)
    )


def lines(station):
    return b"".join(it for _, it in samples.line_protocol(pmu(source=station)))


def sources(path, **settings):
    return {name: it.frame for name, it in by_source(read_files([path], ReadSettings(**settings))).items()}


@pytest.mark.parametrize(
    "text",
    [
        lambda it: flux(LONG, station=it),
        lambda it: flux(WIDE, station=it),
        lambda it: flux(WIDE[["time", "freq"]], pmu=it) + flux(WIDE.drop(columns="freq"), pmu=it, host="a"),
        influx_1,
        lines,
        lambda it: csv(WIDE.assign(station=it)),
        lambda it: csv(LONG.assign(station=it)),
        lambda it: b"\n".join(line for _, line in samples.connect_json(pmu(source=it))) + b"\n",
        lambda it: b"\n".join(line for _, line in samples.single_measurements(pmu(source=it))) + b"\n",
    ],
    ids=["flux", "pivoted", "flux-tables", "influx-1", "lines", "wide", "long", "connect", "long-json"],
)
def test_two_stations_in_one_export_are_two_sources(tmp_path, text):
    found = sources(written(tmp_path, text("east") + text("west")))
    assert set(found) == {"east", "west"}
    for frame in found.values():
        assert_same(frame, FRAME)


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\n" + csv(LONG[["variable", "time", "value"]], sep=";", header=["Series", "Time", "Value"]),
        csv(
            pd.concat([WIDE[["time", "freq"]], WIDE.drop(columns="freq")]).sort_values("time", kind="stable")
        ),
        csv(pd.concat([WIDE[["time", "freq"]], WIDE.drop(columns="freq")])),
    ],
    ids=["grafana", "split rows", "blocks"],
)
def test_parts_of_records_are_joined(tmp_path, text):
    assert_same(read(written(tmp_path, text)).frame, FRAME)


def test_other_tags_tell_channels_apart(tmp_path):
    volts = LONG[LONG.variable == "v_mag"]
    phases = read(written(tmp_path, flux(volts, phase="a") + flux(volts, phase="b"))).frame
    sites = read(written(tmp_path, csv(pd.concat([volts.assign(site=it, unit="V") for it in "xy"])))).frame
    assert (phases.layout.channels, sites.layout.channels) == (("v_mag_a", "v_mag_b"), ("x_v_mag", "y_v_mag"))
    assert len(phases) == len(sites) == 300


@pytest.mark.parametrize("site", [("x", "y"), (7, 8)])
def test_series_in_blocks_under_an_unknown_column_are_refused_however_late(tmp_path, monkeypatch, site):
    monkeypatch.setattr(delimited, "BLOCK_CHARS", 2000)
    path = written(tmp_path, csv(pd.concat([WIDE.assign(site_id=it) for it in site])))
    with pytest.raises(UserError, match="--source-column 'site_id'"):
        read(path)
    assert len(sources(path, source_column="site_id")) == 2


def test_a_second_table_with_other_columns_is_refused(tmp_path):
    with pytest.raises(UserError, match="other columns starts at data row 301"):
        read(written(tmp_path, csv(WIDE[["time", "freq"]]) + csv(WIDE[["time", "v_mag"]])))


@pytest.mark.parametrize(("good", "bad"), [("Good", "Bad"), (192, 24), (0, 1), ("", "Uncertain")])
def test_quality_applies_to_its_value(tmp_path, good, bad):
    expected = pmu()
    expected.values[100:130, 1] = np.nan
    wide = WIDE.assign(v_mag_quality=np.where(np.isnan(expected.values[:, 1]), bad, good))
    long = LONG.assign(Quality=np.where(np.isnan(expected.values.T.ravel()), bad, good))
    for table in (wide, long):
        assert_same(read(written(tmp_path, csv(table))).frame, expected)


def autumn(step_s):
    times = pd.date_range("2024-10-26 22:00Z", "2024-10-27 03:00Z", freq=f"{step_s}s")
    local = times.tz_convert("Europe/Rome").tz_localize(None)
    return pd.DataFrame({"time": local, "a": times.as_unit("s").astype("int64"), "b": 1.5})


@pytest.mark.parametrize("step_s", [10, 900, 3600])
@pytest.mark.parametrize("form", ["wide", "newest first", "long", "long by time"])
def test_the_hour_that_comes_twice(tmp_path, monkeypatch, form, step_s):
    monkeypatch.setattr(delimited, "BLOCK_CHARS", 5000)
    table = autumn(step_s)
    long = table.melt("time", ignore_index=False)
    table = {
        "wide": table,
        "newest first": table[::-1],
        "long": long,
        "long by time": long.sort_index(kind="stable"),
    }[form]
    path = written(tmp_path, table.to_csv(index=False))
    frame = read(path, timezone="Europe/Rome").frame
    assert frame.times.tolist() == frame.values[:, 0].tolist() == autumn(step_s).a.tolist()
    if step_s < 3600:
        with pytest.raises(UserError, match="--timezone"):
            read(path)


def test_a_leap_second_keeps_its_place(tmp_path):
    stamps = [
        "2016-12-31 23:59:59.5",
        "2016-12-31 23:59:60.0",
        "2016-12-31 23:59:60.5",
        "2017-01-01 00:00:00.0",
    ]
    frame = read(written(tmp_path, "time,x\n" + "".join(f"{it},1.5\n" for it in stamps))).frame
    assert (np.diff(frame.times) > 0).all()
    assert frame.times[-1] - frame.times[0] == 0.5


def test_a_pmu_that_the_map_spreads_over_files_is_one_source(tmp_path):
    paths = [
        written(
            tmp_path, csv(pd.DataFrame({"time": (np.arange(300) / 30).round(digits), "7": WIDE[it]})), name
        )
        for name, it, digits in (("VolMag.csv", "v_mag", 3), ("VolAng.csv", "v_ang", 6))
    ]
    roles = RoleSettings(map=written(tmp_path, "source,channel,pmu\nVol*,7,north\n", "map.csv"))
    frame = by_source(read_files(paths, ReadSettings(), roles))["north"].frame
    np.testing.assert_array_equal(frame.values, FRAME.values[:, 1:])
    magnitude, angle = roles.channels("north", frame.layout.channels, frame.values)
    assert (role_name(magnitude), role_name(angle), magnitude.name) == (
        "voltage",
        "voltage-angle",
        "VolMag::7",
    )
    assert (magnitude.pmu, magnitude.phasor) == ("north", angle.phasor)


def comtrade(kind, rate_hz=10, values=FRAME.values):
    channels = [("B7:Frequency", "F", "Hz"), ("B7:VA", "Am", "V"), ("B7:VA", "Aa", "deg")]
    config = "B7,1,2013\n4,3A,1D\n"
    config += "".join(
        f"{at},{name},{phase},,{unit},0.5,0,0,-1e9,1e9,1,1,P\n"
        for at, (name, phase, unit) in enumerate(channels, 1)
    )
    config += (
        f"1,TRIP,,,0\n60\n1\n{rate_hz},300\n"
        + "21/09/2026,16:13:20.000000\n" * 2
        + f"{kind}\n1\n+2,+2\n0,0\n"
    )
    rows = [(at + 1, 0, *row, 0) for at, row in enumerate((2 * values).tolist())]
    data = [
        struct.pack("<II3fH", *it) if kind == "FLOAT32" else f"{','.join(map(str, it))}\n".encode()
        for it in rows
    ]
    return config.encode(), b"".join(data)


@pytest.mark.parametrize("kind", ["ASCII", "FLOAT32"])
def test_comtrade_with_phasors(tmp_path, kind):
    config, data = comtrade(kind)
    pair = [written(tmp_path, config, "b7.CFG"), written(tmp_path, data, "b7.DAT")]
    whole = b"--- file type: CFG ---\r\n%b--- file type: DAT %b: %d ---\r\n%b" % (
        config,
        kind.encode(),
        len(data),
        data,
    )
    for paths in (pair, pair[:1], pair[1:], [written(tmp_path, whole, "b7.cff")]):
        roles = RoleSettings()
        [chunk] = read_files(paths, ReadSettings(), roles)
        np.testing.assert_allclose(chunk.frame.values[:, :3], FRAME.values, 1e-7)
        np.testing.assert_allclose(chunk.frame.times, FRAME.times, 0, 1e-6)
        found = [
            (role_name(it), it.phase, it.unit)
            for it in roles.channels("b7", chunk.frame.layout.channels, None)
        ]
        assert found[:3] == [("frequency", "", "Hz"), ("voltage", "a", "V"), ("voltage-angle", "a", "deg")]


@pytest.mark.parametrize(
    ("halves", "cause"),
    [
        (comtrade("ASCII", 960, np.sin(np.arange(300)[:, None] * np.pi / 8 + [1, 2, 3])), "waveforms only"),
        (comtrade("FLOAT32", values=FRAME.values[:100]), "100 of 300 samples"),
        ((comtrade("ASCII")[0].replace(b"0.5", b"x"), b"1"), "cannot be read as COMTRADE"),
        (comtrade("ASCII")[:1], "not beside it"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_comtrade_that_cannot_be_used(tmp_path, halves, cause):
    paths = [written(tmp_path, it, name) for it, name in zip(halves, ("a.cfg", "a.dat"), strict=False)]
    with pytest.raises(UserError, match=cause):
        read(paths[0])


def test_a_matlab_file_is_named_as_such(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"x": FRAME.values})
    with pytest.raises(UserError, match="it is a MATLAB file"):
        read(tmp_path / "a.mat")


def test_a_small_workbook_with_a_far_cell_is_refused_in_one_line(tmp_path):
    import openpyxl

    book = openpyxl.Workbook()
    book.active["A1"] = book.active["BZ1048576"] = 1
    book.save(tmp_path / "a.xlsx")
    assert zipfile.is_zipfile(tmp_path / "a.xlsx")
    with pytest.raises(UserError, match="stray cell"):
        read(tmp_path / "a.xlsx")


def test_parquet_with_a_huge_repeated_text_or_lists_takes_little_memory(tmp_path):
    note = pa.DictionaryArray.from_arrays(np.zeros(2000, np.int32), ["x" * 900_000])
    table = pa.table({"x": np.ones(2000), "note": note, "list": [[1]] * 2000})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet", store_schema=False)
    frame = read(tmp_path / "a.parquet").frame
    assert (frame.layout, len(frame.text[0, 0])) == ((("x",), ("note",)), 1024)


def test_a_tag_that_changes_starts_no_new_channels(tmp_path):
    messages = [
        (None, it.replace(b"host=", b"firmware=%d" % (at // 100)))
        for at, it in enumerate(lines("east").splitlines())
    ]
    assert_same(taken(messages, format="influx")[0]["east"], FRAME)
    assert_same(read(written(tmp_path, b"\n".join(it for _, it in messages))).frame, FRAME)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lambda: "".join(f'{{"k{at}":1}}\n' for at in range(100_000)), "different keys"),
        (lambda: "".join(f'{{"k{at % 9000}":1}}\n' for at in range(100_000)), "too few keys in common"),
        (lambda: "[" + "{}," * 3_000_000 + "{}]", "5,000,000 values"),
    ],
    ids=["keys", "cells", "array"],
)
def test_json_that_would_fill_the_memory_is_refused_first(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        read(written(tmp_path, text()))
