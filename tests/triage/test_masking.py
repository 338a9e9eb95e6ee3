"""No item takes in a different or worse event."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_ad.records import Accept, Acknowledge, Measured, Verdict
from tests.triage.support import Queue, alert, candidate, dip, limit, loss, revised, swing

ANSWERS = {
    "dismiss": lambda id: Verdict(id=id, verdict="normal"),
    "confirm": lambda id: Verdict(id=id, verdict="anomaly"),
    "acknowledge": lambda id: Acknowledge(id=id),
    "accept": lambda id: Accept(id=id, episodes=[id], sources=["a"]),
}
each_answer = pytest.mark.parametrize("answer", ANSWERS.values(), ids=ANSWERS)


def is_answered(item):
    return bool(item.verdict or item.accepted or item.acknowledged_by is not None)


def unanswered(queue):
    return [item for item in queue.items if not is_answered(item)]


def step(start, before, after):
    return dip("a", start, abs(after - before), measured=Measured("v_mag", "V", before, after))


def test_each_trip_during_a_lasting_condition_has_its_own_item():
    queue = Queue()
    queue.live([limit("a", 0), *(dip("a", 300 * n, cause="flow", seconds=40) for n in range(1, 13))])
    assert [len(item.episodes) for item in queue.items] == [1] * 13


def test_many_unrelated_events_are_as_many_items():
    queue = Queue()
    queue.live(dip(f"s{n}", 15 * n) for n in range(40))
    assert len(queue.items) == 40


def test_a_trip_is_not_lost_in_an_oscillation_that_reaches_its_source_just_then():
    queue = Queue()
    queue.live([swing("a", 0), swing("b", 500), dip("b", 500.5)])
    assert [(item.kind, len(item.episodes)) for item in queue.items] == [
        ("oscillation", 2),
        ("disturbance", 1),
    ]


def test_tampering_under_cover_of_an_event_has_its_own_item():
    queue = Queue()
    forged = dip("b", 100)
    queue.each([dip("a", 100, 9.0), forged, revised(forged, kind="tampering"), dip("c", 101)])
    assert [(item.kind, item.sources) for item in queue.items] == [
        ("disturbance", ["a", "c"]),
        ("tampering", ["b"]),
    ]


@each_answer
@pytest.mark.parametrize(
    "change", [{"severity": 2.6}, {"kind": "oscillation", "frequency_hz": 0.1}, {"cause": "high voltage"}]
)
def test_an_answered_episode_that_changes_comes_back_unanswered(answer, change):
    queue, episode = Queue(), limit("a", 100)
    queue.each([episode, limit("b", 100, severity=8.0), answer(episode.id), revised(episode, **change)])
    old, new = queue.items
    assert (is_answered(old), old.kind, old.sources) == (True, "disturbance", ["b", "a"])
    assert (is_answered(new), new.state, new.episodes) == (False, "open", [episode.id])
    assert old.id in new.reason and episode.id not in old.episodes


@each_answer
def test_small_growths_add_up(answer):
    queue, episode = Queue(), limit("a", 100)
    queue.each([episode, answer(episode.id)])
    queue.each(revised(episode, revision=n, severity=2 * 1.05**n) for n in range(1, 7))
    assert len(unanswered(queue)) == 1


@each_answer
def test_a_limit_that_joins_an_answered_event_is_news(answer):
    queue, episode = Queue(), dip("a", 100, 9.0)
    queue.each([episode, answer(episode.id), limit("a", 101), swing("a", 3000)])
    assert [item.causes for item in unanswered(queue)] == [["low voltage"], ["oscillation"]]


@each_answer
def test_a_diagnosis_is_no_news(answer):
    queue, episode = Queue(), dip("a", 100, state="open")
    queue.each([episode, answer(episode.id), revised(episode, event="line-trip", state="closed")])
    assert [item.event for item in queue.items] == ["line-trip"]


@pytest.mark.parametrize(
    ("later", "shown"),
    [
        (step(1000, 100, 79.5), False),
        (step(1000, 100, 85), False),
        (step(1000, 100, 76), True),
        (step(1000, 100, 120), True),
        (step(1000, 80, 60), True),
    ],
    ids=["the same", "smaller", "larger", "the other way", "further down"],
)
def test_a_dismissal_hides_only_what_is_no_worse(later, shown):
    queue, first = Queue(), step(0, 100, 80)
    queue.each([first, Verdict(id=first.id, verdict="normal"), later])
    assert (len(unanswered(queue)), queue.items[0].repeats) == (shown, not shown)


@pytest.mark.parametrize(("last_kind", "shown"), [("tampering", False), ("disturbance", True)])
def test_a_repeat_has_time_to_show_the_kind_that_was_dismissed(last_kind, shown):
    queue, first, again = Queue(), dip("a", 0, state="open"), dip("a", 1000, state="open")
    queue.each(
        [
            first,
            revised(first, kind="tampering", state="closed"),
            Verdict(id=first.id, verdict="normal"),
            again,
        ]
    )
    assert unanswered(queue) == [] and "neighbours" in queue.items[0].reason
    queue.send(revised(again, kind=last_kind, state="closed"))
    assert len(unanswered(queue)) == shown


def test_a_dismissed_limit_alerts_again_another_day():
    queue, first = Queue(), limit("a", 0, state="closed")
    queue.live([first])
    queue.send(Verdict(id=first.id, verdict="normal"))
    queue.live([limit("a", 300, state="closed"), limit("a", 86_400, state="closed")])
    assert [(item.start, item.repeats) for item in queue.items] == [(0, 1), (86_400, 0)]


def test_an_undone_accept_reopens_the_same_item():
    queue, episode = Queue(), limit("a", 100)
    accept = ANSWERS["accept"](episode.id)
    queue.each([episode, accept, revised(episode, state="closed")])
    queue.restart()
    queue.each([msgspec.structs.replace(accept, undo=True), revised(episode, revision=2, end=500.0)])
    assert [(item.id, item.state, item.accepted) for item in queue.items] == [(episode.id, "open", False)]


def test_a_routine_event_can_be_reviewed_while_a_limit_is_passed():
    queue = Queue()
    queue.send(limit("a", 0), candidate("a", 5000))
    assert [item.priority for item in queue.flush()] == ["review"]


def test_chatter_is_one_item_that_takes_in_nothing_else():
    queue = Queue()
    dips = [dip(source, 40 * n, 2 + n % 3 / 10) for n in range(30) for source in "ab"]
    others = [dip("c", 400.5), dip("a", 620, 3.0), dip("a", 700, cause="flow"), dip("d", 900)]
    queue.live(sorted(dips + others, key=lambda episode: episode.start))
    chatter, *rest = queue.items
    assert (chatter.state, sorted(chatter.sources), chatter.severity) == ("open", ["a", "b"], 2.2)
    assert [item.start for item in rest] == [400, 620, 700, 900]
    [chatter] = queue.send(at=2000)
    assert (chatter.state, chatter.occurrences, chatter.end) == ("closed", 29, 1162)
    assert chatter.summary.endswith("(the worst of 29 times on 2 sources).")


def test_a_dip_in_chatter_that_grows_leaves_it():
    queue, last = Queue(), dip("a", 200, state="open")
    queue.live([*(dip("a", 40 * n) for n in range(5)), last, revised(last, severity=6.0)])
    assert [(item.occurrences, item.severity) for item in queue.items] == [(5, 2), (1, 6)]


def test_chatter_cannot_creep_up():
    queue = Queue()
    queue.live([dip("a", 0)])
    queue.send(Acknowledge(id=queue.items[0].id))
    queue.live(dip("a", 40 * n, 2 * 1.04**n) for n in range(1, 20))
    queue.flush()
    assert queue.items[0].severity <= 2.5 and len(unanswered(queue)) >= 2


def test_a_trip_does_not_gather_the_dips_that_follow_it():
    queue = Queue()
    queue.live([dip("a", 0, 20.0), *(dip("a", 40 * n) for n in range(1, 5))])
    assert [(item.severity, item.occurrences) for item in queue.items] == [(20, 1), (2, 4)]


def test_an_oscillation_that_pauses_stays_one_item():
    queue = Queue()
    queue.live([swing("a", 0, seconds=100, state="closed"), swing("a", 130)])
    assert [(item.occurrences, item.state) for item in queue.items] == [(2, "open")]


def test_unlike_rows_are_no_chatter():
    queue = Queue()
    queue.live(alert("a", 20 * n, kind="unexplained", clocked=False) for n in range(5))
    assert len(queue.items) == 5


def test_two_freezes_are_told_as_two():
    queue = Queue()
    queue.live(loss("a", start, 30, cause="frozen") for start in (0, 600))
    assert [item.end - item.start for item in queue.items] == [30, 30]


@pytest.mark.parametrize("answer", [None, *ANSWERS.values()])
def test_a_long_gap_is_not_hidden_behind_short_ones_even_while_it_is_silent(answer):
    queue, gap = Queue(), loss("a", 1000, 0, state="open")
    queue.live(loss("a", 200 * n, 15) for n in range(3))
    queue.send(*[answer(queue.items[0].id)] if answer else [])
    queue.live([gap])
    assert len(queue.items) == 1
    queue.restart()
    queue.send(at=1100)
    assert [(item.episodes, item.state) for item in queue.items[1:]] == [([gap.id], "open")]
    queue.live([loss("a", 1000, 3000, revision=1)])
    assert unanswered(queue)[-1].summary == "a: no records for 3000 s."


@each_answer
def test_an_answered_loss_hides_no_longer_or_wider_one_that_began_with_it(answer):
    queue, gap, frozen = (
        Queue(),
        loss("a", 0, 15),
        loss("a", 5000, cause="frozen", channels=["f"], state="open"),
    )
    queue.each([gap, answer(gap.id), loss("b", 0, 14), loss("c", 0, 3000)])
    queue.each([frozen, answer(frozen.id), revised(frozen, end=9000.0)])
    assert [item.sources for item in unanswered(queue)] == [["c"]]
    queue.send(revised(frozen, revision=2, channels=["f", "v"]))
    assert len(unanswered(queue)) == 2


def test_recurring_loss_tells_its_longest():
    queue = Queue()
    queue.live(loss("a", 200 * n, seconds) for n, seconds in enumerate([15, 12, 20, 14]))
    assert [item.summary for item in queue.items] == ["a: no records for 20 s (the worst of 4 times)."]


@pytest.mark.parametrize("dismissed", [False, True])
def test_a_day_of_chatter_costs_a_few_revisions(dismissed):
    queue = Queue(budget=0)
    for n in range(2160):
        onset = dip("a", 40 * n, state="open")
        queue.live([onset, revised(onset, state="closed")])
        if dismissed and n == 10:
            queue.send(Verdict(id=queue.items[0].id, verdict="normal"))
    queue.flush()
    [item] = queue.items
    assert item.occurrences + item.repeats == 2160
    assert len(queue.sent) < 25 and len(msgspec.json.encode(queue.sent)) < 100_000
    assert sum(map(len, queue.desk.snapshot().values())) < 500_000


def test_a_day_past_a_limit_on_many_sources_costs_a_few_revisions():
    queue, episodes = Queue(), [limit(f"s{n}", 0, seconds=200) for n in range(20)]
    queue.send(*episodes)
    queue.live(revised(it, revision=hour, end=3600.0 * hour) for hour in range(1, 25) for it in episodes)
    assert len(queue.sent) < 10
    assert queue.flush()[0].end == 86_400


SIZES = st.sampled_from([1.0, 1.05, 1.2, 1.4, 2.0, 5.0])
MOVES = st.one_of(
    st.tuples(
        st.just("new"),
        st.sampled_from([dip, dip, dip, limit, swing, loss]),
        st.sampled_from("aab"),
        st.sampled_from([0.5, 20, 40, 40, 700]),
        SIZES,
    ),
    st.tuples(st.just("revise"), st.integers(1, 5), SIZES, st.sampled_from(["open", "closed"])),
    st.tuples(st.just("answer"), st.integers(1, 5), st.sampled_from([*ANSWERS, "undo"])),
)


@settings(max_examples=200)
@given(st.lists(MOVES, min_size=5, max_size=30))
def test_nothing_masks(moves):
    """Each episode is the event of an unanswered item, or no worse than a like one that an item has shown."""
    queue, time, episodes, seen = Queue(budget=0), 0.0, {}, {}
    for move, *details in moves:
        if move == "new":
            make, source, pause_s, severity = details
            time += pause_s
            episode = make(source, time, severity=severity)
            episodes[episode.id] = episode
            queue.send(episode, at=time)
        elif move == "revise" and episodes:
            old = list(episodes.values())[-details[0] % len(episodes)]
            episodes[old.id] = revised(old, severity=max(old.severity, details[1]), state=details[2])
            queue.send(episodes[old.id])
        elif move == "answer" and queue.items:
            item_id = queue.items[-details[0] % len(queue.items)].id
            queue.send(ANSWERS.get(details[1], lambda id: Verdict(id=id, verdict=None))(item_id))
            seen.setdefault(item_id, []).extend(episodes[it] for it in queue.latest[item_id].episodes)
    queue.flush()

    def is_excused(episode, item, shown, times):
        """The item has the episode's trouble on its source, and has shown it at about that size."""
        trouble, listed = (episode.kind, episode.cause), [episodes[it] for it in item.episodes]
        alike = [it for it in shown + listed if (it.kind, it.cause) == trouble]
        firsts = [it for it in alike if it.start <= item.start + 10 or it.kind == "oscillation"]
        return any(it.source == episode.source for it in firsts) and any(
            episode.severity <= times * it.severity for it in shown if it in alike
        )

    homes = {episode: item for item in queue.items for episode in item.episodes}
    assert len(homes) == sum(len(item.episodes) for item in queue.items)
    dismissed = [item for item in queue.items if item.verdict == "normal"]
    for episode in episodes.values():
        item = homes.get(episode.id)
        if item is None:
            assert any(is_excused(episode, it, seen[it.id], 1.1) for it in dismissed)
        elif is_answered(item):
            assert is_excused(episode, item, seen[item.id], 1.25)
        elif episode.start > item.start + 10 and episode.cause not in ("oscillation", "low voltage"):
            firsts = [episodes[it] for it in item.episodes if episodes[it].start <= item.start + 10]
            assert is_excused(episode, item, firsts + seen.get(item.id, []), 1.25)
