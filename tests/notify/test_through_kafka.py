from msgspec.structs import replace

from replay.bench.service.loads import Station
from replay.bench.service.rig import WorkerProcess, wait_for
from stream_ad.service import wire
from stream_ad.service.kafka import Producer
from stream_ad.service.notify.loop import notifying
from stream_ad.service.notify.settings import NotifySettings
from stream_ad.service.topics import ensure_topics
from tests.console.support import make_item
from tests.service.support import publish

OLD, FIRST, SECOND = (make_item(name, state="open", worsened=1) for name in ("old", "first", "second"))


def told(hook):
    return [(body["id"], body["change"]) for _, body in hook.posts]


def test_nothing_is_lost_or_repeated_across_an_outage_and_a_restart(kafka_settings, start_hook, caplog):
    def queue(*items):
        with Producer(kafka_settings) as producer:
            for item in items:
                producer.send(kafka_settings.topics.queue, item.id.encode(), wire.encode(item), wire.HEADERS)
            producer.confirm()

    def worker():
        return notifying(kafka_settings, NotifySettings((live.url, dead.url)), "http://127.0.0.1:1", 2)

    live, dead = start_hook(), start_hook()
    dead.status = 503
    ensure_topics(kafka_settings)
    queue(OLD)
    with worker(), worker():
        queue(FIRST)
        wait_for(lambda: live.posts and len(dead.refused) >= 2)
    queue(SECOND, replace(OLD, revision=2, note="seen"), replace(FIRST, revision=2, state="closed"))
    dead.status = 200
    with worker():
        wait_for(lambda: len(live.posts) >= 3 and len(dead.posts) >= 2)
    assert told(live) == [("first", "new"), ("second", "new"), ("first", "closed")]
    assert told(dead) == [("second", "new"), ("first", "new")]
    assert "notify 2: not delivered (status 503)" in caplog.text and "s3cret" not in caplog.text


def test_run_posts_an_alert_with_a_link_to_its_console(kafka_settings, start_hook):
    hook = start_hook()
    with WorkerProcess(kafka_settings, "--baseline=40s", "--notify", hook.url) as worker:
        wait_for(worker.ready)
        publish(kafka_settings, Station("bus", 1, trips=[60]).advance(100))
        [(_, item), *_] = wait_for(lambda: hook.posts)
        assert (item["sources"], item["link"]) == (["bus"], f"{worker.url}/#queue/{item['id']}")
        assert worker.stop() == 0 and "s3cret" not in worker.log()
