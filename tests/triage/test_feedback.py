import pytest
from msgspec.structs import replace

from stream_ad.records import Accept, Acknowledge, Verdict
from stream_ad.triage import ledger
from tests.triage.support import Queue, alert, candidate, pattern


def switching(start, source="a", **fields):
    return alert(source, start, **{"vector": pattern(1)} | fields)


@pytest.fixture
def dismissed():
    queue = Queue()
    [item] = queue.send(switching(0, severity=2.1), switching(0, "b"))
    queue.send(Verdict(id=item.id, verdict="normal"))
    return queue, item.id


def test_the_last_verdict_counts():
    queue = Queue()
    [item] = queue.send(alert("a", 100))
    verdict = Verdict(id=item.id, verdict="anomaly", by="night shift", note="line 4")
    [item] = queue.send(verdict, at=1e6)
    assert (item.verdict, item.verdict_by, item.note) == ("anomaly", "night shift", "line 4")
    assert queue.send(verdict) == []
    for answer in ("normal", "unsure", None):
        assert queue.send(Verdict(id=item.id, verdict=answer))[0].verdict == answer
        assert queue.desk.status(0).verdicts == (answer is not None)


def test_an_unknown_id_is_counted_and_logged(caplog):
    queue = Queue()
    assert queue.send(Verdict(id="nope\n", verdict="normal"), Acknowledge(id="nope")) == []
    assert queue.desk.counts["unknown_ids"] == 2 and "'nope\\n'" in caplog.text


def test_acknowledge_and_accept_show_on_the_item():
    queue = Queue()
    [item] = queue.send(alert("a", 100))
    accept = Accept(id=item.id, episodes=item.episodes, sources=item.sources)
    [item] = queue.send(Acknowledge(id=item.id, by="day shift"), accept)
    assert (item.acknowledged_by, item.accepted, item.verdict) == ("day shift", True, None)
    assert not queue.send(replace(accept, undo=True))[0].accepted


def test_a_dismissed_pattern_is_demoted_and_counted_across_a_restart(dismissed):
    queue, _ = dismissed
    repeat = [switching(1000), switching(1000.5, "b")]
    queue.each(repeat)
    queue.restart()
    queue.each([*repeat, switching(2000, severity=2.2)])
    [item] = queue.items
    assert (item.repeats, item.end, queue.desk.status(0).demoted) == (2, 2, 2)


@pytest.mark.parametrize(
    "change",
    [
        {"severity": 2.4},
        {"cause": "flow"},
        {"event": "fault"},
        {"seconds": 300},
        {"source": "c"},
        {"channels": ["freq"]},
        {"kind": "tampering"},
        {"vector": pattern(2)},
    ],
)
def test_what_is_larger_longer_or_different_still_alerts(dismissed, change):
    queue, _ = dismissed
    [item] = queue.send(switching(1000, **change))
    assert (item.priority, item.verdict, item.start) == ("alert", None, 1000)


def test_a_repeat_that_grows_alerts_after_all(dismissed):
    queue, original = dismissed
    episode = switching(1000, state="open")
    queue.each([episode, replace(episode, revision=1, severity=20.0)])
    assert [(item.repeats, item.similar) for item in queue.items] == [(0, []), (0, [original])]


def test_a_dismissed_event_that_grows_alerts_again():
    queue, episode = Queue(), switching(0, state="open")
    queue.each(
        [episode, Verdict(id=episode.id, verdict="normal"), replace(episode, revision=1, severity=2.1)]
    )
    assert len(queue.items) == 1
    queue.each([replace(episode, revision=2, severity=9.0), replace(episode, revision=3, severity=20.0)])
    assert [(it.verdict, it.state, it.severity) for it in queue.items] == [
        ("normal", "closed", 2.1),
        (None, "open", 20),
    ]


def test_a_much_larger_witness_of_a_dismissed_event_alerts(dismissed):
    queue, _ = dismissed
    queue.each([alert("c", 1, severity=30.0), alert("d", 1.5)])
    assert [(item.verdict, item.sources) for item in queue.items] == [
        ("normal", ["a", "b"]),
        (None, ["c", "d"]),
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_a_repeat_that_is_part_of_a_wider_event_joins_it(dismissed, order):
    queue, _ = dismissed
    queue.each([switching(1000), alert("c", 1000.5)][::order])
    assert [(item.repeats, item.sources) for item in queue.items] == [(0, ["a", "b"]), (0, ["a", "c"])]


@pytest.mark.parametrize("answer", ["anomaly", None])
def test_taking_a_dismissal_back_raises_what_it_held(dismissed, answer):
    queue, original = dismissed
    queue.each([switching(1000), switching(1000, "b"), switching(2000), Verdict(id=original, verdict=answer)])
    assert [(item.start, item.repeats, len(item.sources)) for item in queue.items] == [
        (0, 0, 2),
        (1000, 0, 2),
        (2000, 0, 1),
    ]


def test_a_dismissal_that_keeps_repeating_is_asked_about_again(dismissed):
    queue, original = dismissed
    queue.each(switching(1000 * n) for n in range(1, 9))
    [review] = queue.flush()
    assert review.priority == "review" and original in review.reason
    queue.send(Verdict(id=review.id, verdict="anomaly"))
    assert queue.send(switching(20_000))[0].priority == "alert"


def test_dismissed_tampering_is_offered_for_review_at_its_first_repeat():
    queue = Queue()
    [item] = queue.send(switching(0, kind="tampering"))
    queue.send(Verdict(id=item.id, verdict="normal"), switching(1000, kind="tampering"))
    assert [(item.priority, item.start) for item in queue.flush()] == [("review", 1000)]


def test_repeats_of_a_dismissed_review_cost_no_budget():
    queue = Queue()
    queue.send(candidate("a", 0, vector=pattern(1)))
    [item] = queue.send(at=10)
    queue.send(
        Verdict(id=item.id, verdict="normal"), *(candidate("a", 5000 * n, vector=pattern(1)) for n in (1, 2))
    )
    queue.flush()
    assert [item.repeats for item in queue.items] == [2]


def test_a_review_names_the_anomaly_that_it_resembles():
    queue = Queue()
    [known] = queue.send(switching(0))
    queue.send(Verdict(id=known.id, verdict="anomaly"), candidate("b", 5000, vector=pattern(1)))
    [item] = queue.flush()
    assert item.similar == [known.id] and known.id in item.reason


def test_verdicts_are_bounded_and_outlast_unjudged_items(dismissed, monkeypatch):
    monkeypatch.setattr(ledger, "MOST_UNJUDGED", 10)
    monkeypatch.setattr(ledger, "MOST_JUDGED", 10)
    queue, original = dismissed
    queue.each(alert("x", 1000 * n) for n in range(1, 50))
    assert queue.send(switching(60_000))[0].id == original
    for n in range(100, 150):
        queue.send(Verdict(id=queue.send(alert("x", 1000 * n))[0].id, verdict="anomaly"))
    assert queue.desk.status(0).verdicts <= 10
