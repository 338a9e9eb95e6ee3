from msgspec.structs import replace

from stream_ad.service.notify import outbox
from stream_ad.service.notify.outbox import Outbox
from stream_ad.service.notify.receivers import People, Webhook
from tests.console.support import make_item

OPEN = make_item(state="open", worsened=1, evidence=[], scores=None)


def drain(box, now):
    """The messages that go out at one moment."""
    messages = []
    while notices := box.due(now):
        box.delivered(notices, now)
        messages.append([(it.item.id, it.change) for it in notices])
    return messages


def test_an_alert_is_told_when_it_is_new_worse_and_closed():
    box, told = Outbox(Webhook.pace), []
    revisions = [
        replace(OPEN, id="review", priority="review"),
        OPEN,
        replace(OPEN, end=1e10),
        replace(OPEN, verdict="anomaly"),
        replace(OPEN, worsened=4),
        replace(OPEN, worsened=4, state="closed"),
        replace(OPEN, worsened=4, state="closed", note="later"),
    ]
    for offset, item in enumerate(revisions):
        box.add(item, offset, 10 * offset)
        told += drain(box, 10 * offset)
    assert told == [[("a1", "new")], [("a1", "worse")], [("a1", "closed")]]


def test_an_event_that_grows_for_some_seconds_is_not_told_at_each_step():
    box, told = Outbox(Webhook.pace), []
    for step in range(12):
        box.add(replace(OPEN, worsened=min(step, 8) + 1), step, step / 2)
        told += drain(box, step / 2)
    assert [change for ((_, change),) in told] == ["new", "worse", "worse"]


def test_what_was_told_before_a_restart_or_an_upgrade_is_not_told_again():
    box = Outbox(Webhook.pace)
    box.recall(replace(OPEN, worsened=0))
    box.add(replace(OPEN, worsened=0, revision=9, causes=["gap"]), 1, 0)
    assert drain(box, 0) == []


def test_a_backlog_is_one_message_an_item_for_a_program_and_one_digest_for_people():
    boxes = Outbox(Webhook.pace), Outbox(People.pace)
    for box in boxes:
        for offset in range(600):
            box.add(replace(OPEN, id=str(offset // 3), worsened=1 + offset % 3), offset, 0)
    first = drain(boxes[0], 0)
    assert (len(first), first[0]) == (Webhook.pace.burst, [("199", "new")])
    assert boxes[0].first_offset() == 0
    assert sum(len(drain(boxes[0], now)) for now in range(1, 60)) == 150
    assert [len(message) for message in drain(boxes[1], 0)] == [200]
    assert boxes[0].first_offset() is boxes[1].first_offset() is None


def test_people_get_at_most_a_message_a_minute_in_a_storm_and_miss_nothing():
    box, told = Outbox(People.pace), []
    for now in range(3660):
        if now < 3600:
            box.add(replace(OPEN, id=str(now)), now, now)
        told += drain(box, now)
    assert len(told) <= 61 + People.pace.burst and sum(map(len, told)) == 3600


def test_a_dead_receiver_is_tried_less_and_less_often():
    box, tries = Outbox(Webhook.pace), []
    for offset in range(100):
        box.add(replace(OPEN, id=str(offset)), offset, 0)
    for now in range(120):
        while notices := box.due(now):
            box.failed(notices, now)
            tries.append(now)
    assert tries == [0, 1, 3, 7, 15, 31, 61, 91] and len(box.waiting) == 100


def test_what_is_always_rejected_holds_up_nothing_and_is_given_up_in_the_end():
    box = Outbox(Webhook.pace)
    box.add(replace(OPEN, id="bad"), 0, 0)
    for now in range(0, 300, 30):
        box.failed(box.due(now), now)
    box.add(OPEN, 1, 271)
    assert drain(box, 271) == [[("a1", "new")]]
    box.failed(box.due(outbox.GIVE_UP_S + 1), outbox.GIVE_UP_S + 1)
    assert (box.waiting, box.given_up) == ({}, 1)
