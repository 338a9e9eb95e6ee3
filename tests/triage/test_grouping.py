import random

import msgspec
import pytest
from msgspec.structs import replace

from stream_ad.records import Acknowledge, Trace, Verdict
from stream_ad.triage import grouping, ledger
from tests.triage.support import Queue, alert, loss


def ringing(episode, frequency_hz):
    return replace(episode, revision=episode.revision + 1, kind="oscillation", frequency_hz=frequency_hz)


def test_an_alert_goes_out_at_once_with_no_budget():
    episode = alert("a", 100, state="open")
    queue = Queue(budget=0)
    [item] = queue.send(episode)
    assert (item.id, item.priority, item.state, item.raised) == (episode.id, "alert", "open", 100.5)
    assert item.evidence == episode.evidence and item.reason
    [item] = queue.send(replace(episode, revision=1, state="closed", end=130.0))
    assert (item.revision, item.state, item.end) == (2, "closed", 130)


@pytest.mark.parametrize("seed", range(4))
def test_one_event_on_forty_sources_is_one_item_in_any_order(seed):
    episodes = [alert(f"s{n}", 100 + n / 5, severity=50.0 - n, channels=[f"c{n}"]) for n in range(40)]
    queue = Queue()
    queue.each(random.Random(seed).sample(episodes, 40))
    [item] = queue.items
    assert item.sources == [episode.source for episode in episodes]
    assert item.episodes == [episode.id for episode in episodes]
    assert (item.channels[0], item.evidence[0].source, item.start, item.severity) == ("c0", "s0", 100, 50)
    assert "40 sources" in item.summary


def test_a_bridging_episode_merges_two_items_and_feedback_follows():
    queue = Queue()
    [first], [second] = queue.send(alert("a", 100, state="open")), queue.send(alert("b", 104, state="open"))
    kept, absorbed = queue.send(alert("c", 102))
    assert (kept.id, absorbed.id, absorbed.merged_into, absorbed.state) == (
        first.id,
        second.id,
        first.id,
        "closed",
    )
    [judged] = queue.send(Verdict(id=second.id, verdict="anomaly"))
    assert (judged.id, judged.verdict) == (first.id, "anomaly")


@pytest.mark.parametrize("seed", range(4))
def test_an_oscillation_that_spreads_slowly_ends_as_one_item(seed):
    episodes = [alert(f"s{n}", 100 + 4 * n, state="open") for n in range(40)]
    queue = Queue()
    queue.each(episodes)
    queue.each(
        ringing(episode, 1.13 + n % 3 / 100)
        for n, episode in enumerate(random.Random(seed).sample(episodes, 40))
    )
    [item] = queue.items
    assert (item.kind, len(item.sources)) == ("oscillation", 40)


def test_unrelated_events_stay_apart():
    queue = Queue()
    queue.each([ringing(alert("a", 100, 60), 0.4), ringing(alert("b", 110, 60), 1.2), alert("c", 120)])
    queue.each([ringing(alert("d", 1000, 60), 0.4), loss("c", 120)])
    queue.each([alert("e", 2000, clocked=False), alert("f", 2000, clocked=False)])
    assert len(queue.items) == 7


def test_a_close_sequel_is_a_new_revision():
    queue = Queue()
    queue.send(alert("a", 100))
    [item] = queue.send(alert("a", 106, kind="tampering", summary="a: v_ang left its peers.", severity=1.5))
    assert (item.revision, len(item.episodes), item.end) == (2, 2, 108)
    assert "v_ang left its peers" in item.summary


def test_a_second_event_during_the_first_is_its_own_item():
    queue = Queue()
    queue.each([alert("a", 100, state="open"), alert("a", 130)])
    assert len(queue.items) == 2


@pytest.mark.parametrize(
    "feedback", [lambda id: Verdict(id=id, verdict="normal"), lambda id: Acknowledge(id=id)]
)
def test_a_handled_item_takes_late_witnesses_but_hides_no_second_event(feedback):
    queue = Queue()
    [item] = queue.send(alert("a", 100))
    queue.each([feedback(item.id), alert("b", 100.5), alert("a", 106)])
    assert [len(item.episodes) for item in queue.items] == [2, 1]


def test_alerts_past_ten_in_ten_minutes_gather_in_one_item():
    episodes = [alert(f"s{n}", 100 + 15 * n) for n in range(30)]
    queue = Queue()
    queue.each(episodes)
    assert len(queue.items) == 11
    assert queue.items[-1].episodes == [episode.id for episode in episodes[10:]]
    assert set(queue.items[-1].sources) == {episode.source for episode in episodes[10:]}
    queue.each([loss("x", 500), alert("y", 2000)])
    assert [item.sources for item in queue.items[11:]] == [["x"], ["y"]]


def test_recurring_loss_is_one_item_that_names_each_trouble():
    queue = Queue()
    queue.each(loss("a", 1000 * n, 10 + n) for n in range(20))
    queue.send(loss("a", 20_000, summary="a: the channel f2 appeared.", cause="layout"))
    [item] = queue.items
    assert len(item.episodes) == 21 and "f2 appeared" in item.summary
    queue.send(loss("a", 90_000))
    assert len(queue.items) == 2


def test_sources_that_fail_together_are_one_item():
    queue = Queue()
    queue.each([loss("s3", 50), loss("s7", 300), *(loss(f"s{n}", 1000 + n / 100) for n in range(100))])
    [item] = queue.items
    assert len(item.sources) == 100


def test_a_dismissed_loss_takes_its_repeats_but_no_other_trouble():
    queue = Queue()
    [item] = queue.send(loss("a", 100))
    queue.each([Verdict(id=item.id, verdict="normal"), loss("a", 200, 15), loss("b", 200)])
    queue.send(loss("a", 300, summary="a: freq is frozen.", cause="frozen"))
    assert [len(item.episodes) for item in queue.items] == [2, 1, 1]


def test_episodes_repeated_after_a_crash_change_nothing():
    first = alert("a", 100, state="open")
    stream = [first, alert("b", 101), replace(first, revision=1, severity=9.0), loss("c", 50)]
    queue = Queue()
    queue.each(stream)
    before = queue.desk.snapshot()
    assert queue.send(*stream) == []
    assert queue.desk.snapshot() == before
    [item] = queue.send(replace(first, revision=1, severity=8.0))
    assert item.severity == 8


def test_an_item_fits_a_kafka_message():
    long = Trace("a", "v", "", [0.123456] * 50_000, [1.234567] * 50_000, [1.234567] * 50_000)
    episodes = [
        alert(f"{n}" + "é" * 1000, 100, evidence=[long] * (n < 1), severity=3.0 + (n < 1)) for n in range(600)
    ]
    queue = Queue()
    [item] = queue.send(*episodes)
    [item] = queue.send(Verdict(id=item.id, verdict="normal", note="x" * 2_000_000))
    assert len(msgspec.json.encode(item)) < 1_000_000
    assert len(item.episodes) == 600 and item.sources[0] == episodes[0].source


def test_a_full_item_goes_on_in_another(monkeypatch):
    monkeypatch.setattr(grouping, "MOST_GATHERED", 10)
    queue = Queue()
    queue.each(loss("a", 100 * n) for n in range(25))
    assert [len(item.episodes) for item in queue.items] == [10, 10, 5]


def test_open_items_are_bounded_and_can_come_back(monkeypatch):
    monkeypatch.setattr(ledger, "MOST_UNJUDGED", 20)
    episodes = [alert(f"s{n}", 1000 * n, state="open") for n in range(100)]
    queue = Queue()
    queue.each(episodes)
    assert queue.desk.status(0).open_items == sum(item.state == "open" for item in queue.items) <= 20
    assert len(queue.desk.snapshot()) <= 42
    queue.restart()
    assert queue.send(replace(episodes[0], revision=1))[0].revision == 3


def test_evidence_is_bounded(monkeypatch):
    monkeypatch.setattr(ledger, "MOST_BYTES", 200_000)
    trace = Trace("a", "v", "", [0.5] * 1000, [1.5] * 1000, [1.5] * 1000)
    queue = Queue()
    queue.each(alert("a", 1000 * n, evidence=[trace]) for n in range(50))
    assert sum(map(len, queue.desk.snapshot().values())) < 200_000
