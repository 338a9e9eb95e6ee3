import pytest

from stream_ad.console.backend import Backend
from stream_ad.console.board import Board
from stream_ad.console.server import serve
from stream_ad.console.settings import HttpSettings
from stream_ad.errors import UserError
from stream_ad.records import Accept, Acknowledge, Shelve, Verdict
from stream_ad.service.client import Refused
from tests.console.support import make_item, make_status, unsigned

VERDICT = "/api/queue/a1/verdict"


def test_queue_lists_last_revisions_without_absorbed_items(console):
    assert console.http.get("/api/queue").json() == []
    console.board.put_items(make_item(f"n{number}") for number in range(120))
    console.board.put_items([make_item(revision=2), make_item(revision=1), make_item("b", merged_into="a1")])
    items = console.http.get("/api/queue").json()
    assert len(items) == 121
    assert (items[-1]["id"], items[-1]["revision"]) == ("a1", 2)
    assert items[-1]["evidence"][0]["channel"] == "freq"


def test_a_script_can_post_a_verdict_with_any_content_type(console):
    console.board.put_items([make_item()])
    form = {"Content-Type": "application/x-www-form-urlencoded"}  # what curl -d sends
    assert console.http.post(VERDICT, content='{"verdict": "normal"}', headers=form).status_code == 200
    console.http.post(VERDICT, json={"id": "a1", "verdict": "anomaly", "by": "day shift", "note": "trip"})
    console.http.post(VERDICT, json={"verdict": None})
    assert console.sent == [
        Verdict(id="a1", verdict="normal"),
        Verdict(id="a1", verdict="anomaly", by="day shift", note="trip"),
        Verdict(id="a1", verdict=None),
    ]


def test_acts_carry_what_the_detector_needs(console):
    console.board.put_items([make_item(state="open")])
    console.http.post("/api/queue/a1/acknowledge", json={"by": "day shift"})
    console.http.post("/api/queue/a1/accept")
    console.http.post("/api/queue/a1/accept", json={"undo": True})
    console.http.post("/api/shelve", json={"source": "a/b", "for": "2h"})
    console.http.post("/api/shelve", json={"source": "a/b", "for": None})
    assert console.sent[0].by == "day shift"
    assert list(map(unsigned, console.sent)) == [
        Acknowledge(id="a1"),
        Accept(id="a1", episodes=["episode-a1"], sources=["bus-7"]),
        Accept(id="a1", episodes=["episode-a1"], sources=["bus-7"], undo=True),
        Shelve(source="a/b", seconds=7200),
        Shelve(source="a/b"),
    ]


def test_bad_posts_are_refused_with_the_reason(console):
    console.board.put_items([make_item()])
    for path, body, status, reason in [
        (VERDICT, b"", 400, "verdict"),
        (VERDICT, b"verdict=normal", 400, "JSON"),
        (VERDICT, b'{"verdict": "maybe"}', 400, "unsure"),
        (VERDICT, b'{"verdict": "normal", "by": "\xff"}', 400, "verdict"),
        (VERDICT, b'{"verdict": "normal", "id": "b"}', 400, "id differs"),
        (VERDICT, b'{"x": ' + b"[" * 50_000, 400, "verdict"),
        (VERDICT, b" " * 70_000, 413, "bytes"),
        ("/api/queue/nope/verdict", b'{"verdict": "normal"}', 404, "nope"),
        ("/api/queue/a1/accept", b'{"undone": true}', 400, "undone"),
        ("/api/queue/a1/accept", b"{}", 409, "closed"),
        (VERDICT, b'{"verdict": "normal", "note": "%s"}' % (b"x" * 10_001), 400, "shorten"),
        ("/api/shelve", b'{"source": "a", "for": "soon"}', 400, "not a span"),
    ]:
        response = console.http.post(path, content=body)
        assert (response.status_code, reason in response.json()["error"]) == (status, True), body[:50]
    assert console.sent == []


def test_a_verdict_that_was_not_recorded_is_not_confirmed(start_console):
    def fail(feedback):
        raise TimeoutError("no broker")

    console = start_console(submit=fail)
    console.board.put_items([make_item()])
    response = console.http.post(VERDICT, json={"verdict": "normal"})
    assert response.status_code == 503
    assert "no broker" in response.json()["error"]


def test_what_the_desk_refuses_is_a_conflict(start_console):
    def refuse(feedback):
        raise Refused("the desk does not know it")

    console = start_console(submit=refuse)
    console.board.put_items([make_item()])
    assert console.http.post(VERDICT, json={"verdict": "normal"}).status_code == 409


def test_a_search_of_the_event_log_says_what_is_wrong(start_console):
    assert start_console().http.get("/api/events").status_code == 404
    http = start_console(events=lambda query: []).http
    assert http.get("/api/events?since=12.5").json() == {"events": [], "more": False}
    assert "seconds" in http.get("/api/events?since=noon").json()["error"]


def test_another_site_can_neither_post_nor_read(console):
    console.board.put_items([make_item()])
    for headers in [
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "other.example", "Origin": "http://other.example", "Sec-Fetch-Site": "same-origin"},
        {"Host": "127.0.0.1.other.example"},
        {"Host": "["},
    ]:
        assert console.http.post(VERDICT, json={"verdict": "normal"}, headers=headers).is_client_error
        assert console.http.get("/api/queue", headers=headers).is_client_error
    assert console.sent == []
    assert console.http.post(VERDICT, json={"verdict": "normal"}, headers={"Origin": console.url}).is_success
    assert console.http.get("/", headers={"Sec-Fetch-Site": "cross-site", "Host": "[::1]:80"}).is_success


def test_the_token_guards_all_but_metrics_and_health(start_console):
    http = start_console(token="s3:cret\n").http
    for path in [
        "/",
        "/api/queue",
        "/api/queue/a1",
        "/api/changes",
        "/api/sources",
        "/api/scores",
        "/api/events",
        "/api/quality",
        "/api/queue/a1/export",
    ]:
        assert http.get(path).status_code == 401
    for path in [VERDICT, "/api/queue/a1/acknowledge", "/api/queue/a1/accept", "/api/shelve"]:
        assert http.post(path).status_code == 401
    for wrong in [b"Bearer s3", b"Bearer", b"Basic !", b"Basic \xe9"]:
        assert http.get("/", headers={"Authorization": wrong}).status_code == 401
    assert http.get("/", headers={"Authorization": "Bearer s3:cret", "Host": "grid.example"}).is_success
    assert http.get("/", auth=("anyone", "s3:cret")).is_success
    assert all(http.get(path).is_success for path in ["/metrics", "/healthz", "/readyz"])


def test_probes_and_metrics(console):
    console.ready = False
    assert console.http.get("/readyz").status_code == 503
    assert console.http.get("/healthz").status_code == 200
    assert "python_info" in console.http.get("/metrics").text


def test_fleet_and_recent_scores(console):
    for step in range(3):
        console.board.put_sources([make_status("a&b", time=step, score=step / 2)])
    assert console.http.get("/api/sources").json()[0]["source"] == "a&b"
    scores = console.http.get("/api/scores", params={"source": ["a&b", "gone"]}).json()
    assert scores == {"a&b": {"times": [0, 1, 2], "score": [0, 0.5, 1], "threshold": 1, "limit": 3}}


@pytest.mark.parametrize("address", ["0.0.0.0:8000", "[::]:8000", "grid.example:80"])
def test_an_address_off_loopback_needs_a_token(address):
    with pytest.raises(UserError, match="STREAM_AD_TOKEN"):
        HttpSettings(address, " ")
    assert HttpSettings(address, "secret").address[1] in (80, 8000)


@pytest.mark.parametrize("address", ["8000", ":8000", "localhost", "localhost:70000", "http://localhost:80"])
def test_a_malformed_address_is_explained(address):
    with pytest.raises(UserError, match="HOST:PORT"):
        HttpSettings(address)


def test_a_port_in_use_is_one_line(console):
    taken = HttpSettings(console.url.removeprefix("http://"))
    with (
        pytest.raises(UserError, match=r"already in use.*--http"),
        serve(taken, Board(), Backend(print, bool, bool)),
    ):
        pass
