import pytest

from stream_ad.records import Acknowledge, Shelve, Verdict
from stream_ad.triage import answers
from tests.triage.support import Queue, dip, revised

EPISODE = dip("a", 100, state="open")


def verdict(verdict, **fields):
    return Verdict(id=EPISODE.id, verdict=verdict, **fields)


@pytest.fixture
def queue():
    queue = Queue()
    queue.send(EPISODE)
    return queue


def test_the_history_has_every_answer_and_note(queue):
    queue.send(Acknowledge(id=EPISODE.id, by="day", note="calling the site"), at=10)
    queue.send(verdict("anomaly", by="night", revision=2), at=20)
    queue.restart()
    [item] = queue.send(Acknowledge(id=EPISODE.id, by="day", undo=True), at=30)
    assert [(it.time, it.type, it.by, it.undo, it.note) for it in item.history] == [
        (10, "acknowledge", "day", False, "calling the site"),
        (20, "verdict", "night", False, ""),
        (30, "acknowledge", "day", True, ""),
    ]
    assert (item.acknowledged_by, item.verdict, item.note) == (None, "anomaly", "calling the site")


@pytest.mark.parametrize("late", ["normal", None])
def test_an_answer_to_an_older_revision_does_not_overwrite_a_colleagues(queue, late):
    first = verdict("anomaly", by="night", revision=1, session="n")
    [item] = queue.send(first, verdict(late, by="day", note="a tap", revision=1, session="d"))
    assert (item.verdict, item.verdict_by) == ("anomaly", "night")
    assert (item.history[1].note, item.history[1].refused) == ("a tap", "night has answered since revision 1")


def test_a_session_may_change_its_mind_before_the_desk_has_answered(queue):
    [item] = queue.send(*(verdict(it, revision=1, session="d") for it in ("anomaly", "normal")))
    assert item.verdict == "normal"


def test_an_item_that_has_become_worse_cannot_be_dismissed_unseen(queue):
    queue.each([revised(EPISODE, severity=2.1), revised(EPISODE, revision=2, severity=9.0)])
    [item] = queue.send(verdict("normal", revision=2))
    assert (item.verdict, item.worsened) == (None, 3) and "worse" in item.history[0].refused
    assert queue.send(verdict("normal", revision=3))[0].verdict == "normal"


def test_an_answer_sent_twice_counts_once(queue):
    first = verdict("anomaly", act="1")
    queue.each([first, verdict("normal", act="2")])
    assert queue.send(first) == []


def test_the_status_lists_the_shelves_that_hold(queue):
    queue.send(*(Shelve(source=name, seconds=60, by="day") for name in "ab"), Shelve(source="b"), at=1000)
    queue.restart()
    assert [(it.source, it.time, it.by) for it in queue.desk.status(1059).shelves] == [("a", 1000, "day")]
    assert queue.desk.status(1061).shelves == []


def test_a_full_history_says_so_and_keeps_its_notes(queue):
    queue.send(verdict("unsure", note="first"))
    [item] = queue.send(*(verdict("anomaly", act=str(n)) for n in range(2 * answers.MOST_HISTORY)))
    assert len(item.history) == answers.MOST_HISTORY + 1
    assert "dropped" in item.history[0].refused and item.history[1].note == "first"
