import hashlib
import http.server
import threading

import numpy as np
import pytest

from replay.playback import download
from replay.playback.pace import paced
from replay.playback.playlist import GRID, playlist
from replay.playback.settings import ReplaySettings
from replay.playback.truth import Truth
from stream_ad.errors import UserError
from stream_ad.records import Item
from stream_ad.telemetry.read_settings import ReadSettings
from tests.telemetry.reading import by_source, read, written


def table(folder, times, name="a.csv"):
    rows = "".join(f"{time},{row},{int(row % 10 in (3, 4))}\n" for row, time in enumerate(times))
    return written(folder, "time,x,label\n" + rows, name)


def played(*paths, **settings):
    return playlist(paths, ReadSettings(), ReplaySettings(**settings))


def sent_at(chunks, speed):
    """By source, the moment at which each record goes out, on a clock that only sleep advances."""
    slept, moments = [0.0], {}
    for chunk in paced(chunks, speed, lambda: sum(slept), slept.append):
        moments.setdefault(chunk.frame.source, []).extend([sum(slept)] * len(chunk))
    return moments


def test_sources_are_interleaved_at_a_multiple_of_their_pace(tmp_path):
    clocks = {"a": np.arange(300) / 10, "b": 5 + np.arange(40) / 2}
    moments = sent_at(played(*(table(tmp_path, 1e9 + it, f"{name}.csv") for name, it in clocks.items())), 2)
    for name, times in clocks.items():
        np.testing.assert_allclose(moments[name], times / 2, atol=0.011)


def test_a_gap_is_kept_and_a_jump_of_the_clock_takes_no_time(tmp_path):
    path = table(tmp_path, [0, 1, 2, 12, 1e6, 1e6 + 1, 13, 14, 15])
    np.testing.assert_allclose(sent_at(played(path), 1)["a"], [0, 1, 2, 12, 13, 14, 15, 16, 17], atol=0.011)


def test_the_clock_of_a_loop_keeps_advancing(tmp_path):
    frame = by_source(played(table(tmp_path, np.arange(10) / 4), loop=True, limit=35))["a"].frame
    assert frame.times.tolist() == [row / 4 for row in range(35)]
    assert frame.values[:, 0].tolist() == [row % 10 for row in range(35)]


def test_shuffling_moves_rows_with_their_labels_and_leaves_the_clock(tmp_path):
    path = table(tmp_path, range(500))
    chunk, again = (by_source(played(path, shuffle=True))["a"] for _ in range(2))
    rows = chunk.frame.values[:, 0]
    assert chunk.frame.times.tolist() == sorted(rows) == list(range(500))
    assert abs(np.corrcoef(rows, chunk.frame.times)[0, 1]) < 0.2
    assert chunk.anomalous.tolist() == np.isin(rows % 10, (3, 4)).tolist()
    assert again.rows.tolist() == chunk.rows.tolist()


def test_the_simulated_grid_needs_no_file():
    assert sorted(by_source(played(GRID, limit=2000))) == [f"pmu{it}" for it in range(1, 7)]


def item(start, end, source="a", **fields):
    same = {"revision": 0, "episodes": [], "kind": "unexplained", "state": "closed", "channels": []}
    same |= {"severity": 1, "summary": "", "model": "", "priority": "review", "id": f"{source}{start}"}
    return Item(start=start, raised=end, end=end, sources=[source], **same | fields)


def test_an_item_is_judged_by_the_rows_between_its_start_and_end(tmp_path):
    truth, chunk = Truth(), read(table(tmp_path, range(30)))
    truth.add(chunk.take(slice(4)))
    truth.add(chunk.take(slice(4, None)))
    assert [len(truth.events_in(item(*span))) for span in [(0, 2), (0, 3), (4, 4), (5, 12), (4, 13)]] == [
        0,
        1,
        1,
        0,
        2,
    ]
    assert [truth.knows(it) for it in (item(0, 2), item(40, 50), item(0, 2, "b"))] == [True, False, False]
    assert truth.coverage([item(3, 3), item(4, 4)]) == {"1": (1, 3)}


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Serves the bodies that the test puts in the list, one a request."""
    bodies = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = (200, bodies.pop()) if bodies else (404, b"")
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("STREAM_AD_KDD99_URL", f"http://127.0.0.1:{server.server_port}/kdd")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setenv("no_proxy", "*")
        yield bodies
        server.shutdown()


def test_kdd99_is_downloaded_once_and_only_kept_if_it_is_intact(mirror, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "KDD99_SHA256", hashlib.sha256(b"right").hexdigest())
    with pytest.raises(UserError, match="cannot download"):
        download.fetch_kdd99()
    mirror += [b"right", b"wrong"]
    with pytest.raises(UserError, match="wrong checksum"):
        download.fetch_kdd99()
    assert not list(tmp_path.iterdir())
    assert download.fetch_kdd99().read_bytes() == download.fetch_kdd99().read_bytes() == b"right"


def test_the_pinned_checksum_is_the_published_files(mirror, data):
    mirror.append((data / "kdd99/kddcup.data_10_percent.gz").read_bytes())
    assert download.fetch_kdd99().name == "kdd99.gz"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "--bootstrap"),
        (["--bootstrap", "127.0.0.1:1", "--speed", "0"], "--speed"),
        (["--bootstrap", "127.0.0.1:1", "--analyst"], "needs labels"),
    ],
)
def test_a_mistake_is_one_line(tmp_path, stream_ad, options, cause):
    (line,) = stream_ad("replay", written(tmp_path, "x\n1\n2\n"), *options, status=2).stderr.splitlines()
    assert cause in line
