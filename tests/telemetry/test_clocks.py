from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from stream_ad.errors import UserError
from stream_ad.telemetry.tables import delimited
from tests.telemetry.reading import read, written

START = datetime(2024, 1, 31, 23, 59, 59, 900_000, UTC)
MOMENTS = [START + timedelta(milliseconds=50 * step) for step in range(5)]
SECONDS = [moment.timestamp() for moment in MOMENTS]


def times_of(folder, header, cells, **settings):
    text = f"freq,{header}\n" + "".join(f"60.01,{cell}\n" for cell in cells)
    frame = read(written(folder, text), **settings).frame
    assert frame.layout == (("freq",), ())
    return frame.times


@pytest.mark.parametrize(
    ("header", "spelling"),
    [
        ("time", "%Y-%m-%dT%H:%M:%S.%f"),
        ("when", "%Y-%m-%d %H:%M:%S.%fZ"),
        ("time", "%Y-%m-%d %H:%M:%S.%f +00:00"),
        ("time", "%Y-%m-%d %H:%M:%S.%f UTC"),
        ("time", '"%Y-%m-%d %H:%M:%S,%f"'),
        ("time", "%Y-%m-%d %H:%M:%S.%f000000"),
        ("time", "%Y/%m/%d %H:%M:%S.%f"),
        ("time", "%d/%m/%Y %H:%M:%S.%f"),
        ("time", "%-m/%-d/%Y %-I:%M:%S.%f %p"),
        ("time", "%d.%m.%y %H:%M:%S.%f"),
        ("time", "%y/%m/%d %H:%M:%S.%f"),
        ("time", "%d-%b-%y %H:%M:%S.%f"),
        ("time", '"%a, %d %B %Y %H:%M:%S.%f GMT"'),
        ("time", '"%b %d, %Y %H:%M:%S.%f"'),
        ("time", "%Y%m%d%H%M%S.%f"),
        ("time", "%Y%m%dT%H%M%S.%f"),
        ("time", "'%Y-%m-%d %H:%M:%S.%f"),
        ("time", '="%Y-%m-%d %H:%M:%S.%f"'),
        ("year,month,day,hour,minute,second", "%Y,%-m,%-d,%-H,%-M,%S.%f"),
        ("Year,Month,Day,Time", "%Y,%m,%d,%H:%M:%S.%f"),
        ("Date,Hour,Min,Sec", "%d.%m.%Y,%H,%M,%S.%f"),
        ("Date,Time", "%m/%d/%Y,%H:%M:%S.%f"),
        ("Time,Date", "%H:%M:%S.%f,%Y%m%d"),
        ("Date,Time,Microseconds", "%Y-%m-%d,%H:%M:%S,%f"),
    ],
)
def test_spellings_of_a_stamp(tmp_path, header, spelling):
    times = times_of(tmp_path, header, [moment.strftime(spelling) for moment in MOMENTS])
    np.testing.assert_allclose(times, SECONDS, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("header", "spell"),
    [
        ("epoch", lambda ms: ms / 1000),
        ("timestamp", lambda ms: ms),
        ("ts", lambda ms: ms * 1000),
        ("Time (ms)", lambda ms: ms * 10**6),
        ("Timestamp", lambda ms: ms * 10**4 + 621355968000000000),
        ("Time", lambda ms: ms / 86400e3 + 25569),
        ("SOC,FRACSEC", lambda ms: f"{ms // 1000},{ms % 1000 * 1000}"),
        ("SOC,FRACSEC", lambda ms: f"{ms // 1000},{round(ms % 1000 / 1000 * 2**24)}"),
    ],
)
def test_times_as_numbers(tmp_path, header, spell):
    times = times_of(tmp_path, header, [spell(round(second * 1000)) for second in SECONDS])
    np.testing.assert_allclose(times, SECONDS, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("header", "cells", "seconds"),
    [
        ("time_ms", [0, 20, 40], [0, 0.02, 0.04]),
        ("t", [-0.5, 0, 0.5], [-0.5, 0, 0.5]),
        ("Time", ["23:59:59.5", "00:00:00.0", "00:00:00.5"], [86399.5, 86400, 86400.5]),
        ("Time", ["59:59.9", "59:59.9", "00:00.0"], [3599.9, 3599.9, 3600]),
        ("Time", ["0 days 00:00:00", "0 days 00:00:00.5", "1 days 00:00:01"], [0, 0.5, 86401]),
    ],
)
def test_relative_times(tmp_path, header, cells, seconds):
    assert times_of(tmp_path, header, cells).tolist() == seconds


def test_without_a_clock_rows_are_counted(tmp_path):
    path = written(tmp_path, "T,freq\n21.5,60\n21.2,60\n21.4,60\n")
    assert read(path).frame.times.tolist() == [0, 1, 2]
    assert read(path, rate=10).frame.times.tolist() == [0, 0.1, 0.2]
    assert times_of(tmp_path, "time", [1, 2, 3], rate=10).tolist() == [0, 0.1, 0.2]


def test_measurements_with_names_like_times_stay_channels(tmp_path):
    frame = read(written(tmp_path, "SOC,time,US\n80.1,0.5,3\n80.2,1.0,4\n80.3,1.5,5\n")).frame
    assert (frame.layout.channels, frame.times.tolist()) == (("SOC", "US"), [0.5, 1, 1.5])


def test_a_file_with_the_newest_row_first_is_turned_round(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARS", 50)
    chunk = read(written(tmp_path, "time,x\n" + "".join(f"{it},{it}\n" for it in range(99, -1, -1))))
    assert chunk.frame.times.tolist() == chunk.frame.values[:, 0].tolist() == list(range(100))
    assert chunk.rows[0] == 99


def test_day_and_month_that_cannot_be_told_apart(tmp_path):
    cells = ["01/02/2024 10:00:00", "01/02/2024 10:00:01"]
    with pytest.raises(UserError, match=r"cannot be told apart in '01/02/2024'.*--date-order"):
        times_of(tmp_path, "time", cells)
    assert (
        times_of(tmp_path, "time", cells, date_order="mdy")[0]
        == datetime(2024, 1, 2, 10, tzinfo=UTC).timestamp()
    )


def test_a_later_day_settles_the_order(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_SAMPLE_CHARS", 100)
    times = times_of(tmp_path, "time", ["01/02/2024 23:59:59"] * 50 + ["02/02/2024 00:00:00"])
    assert times[-1] - times[0] == 1


def test_a_stamp_unlike_the_others_names_its_row(tmp_path):
    with pytest.raises(UserError, match="data row 3, column 'time': '2024-13-31 10:00:02' is not a time"):
        times_of(tmp_path, "time", ["2024-01-31 10:00:00", "2024-01-31 10:00:01", "2024-13-31 10:00:02"])


@pytest.mark.parametrize("block_chars", [10, delimited.BLOCK_CHARS])
def test_local_time_runs_on_through_the_end_of_summer_time(tmp_path, monkeypatch, block_chars):
    monkeypatch.setattr(delimited, "BLOCK_CHARS", block_chars)
    clock = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"]
    times = times_of(tmp_path, "time", [f"2024-10-27 {it}" for it in clock], timezone="Europe/Madrid")
    assert times[0] == datetime(2024, 10, 26, 23, 30, tzinfo=UTC).timestamp()
    assert set(np.diff(times)) == {1800}


@pytest.mark.parametrize("zone", ["-05:00", " -0500", " EST"])
def test_a_stamps_own_zone_wins(tmp_path, zone):
    times = times_of(
        tmp_path, "time", [f"2024-01-31 10:00:0{it}{zone}" for it in "01"], timezone="Asia/Tokyo"
    )
    assert times[0] == datetime(2024, 1, 31, 15, tzinfo=UTC).timestamp()
