"""One real `run` on real Kafka, watched by Chromium, Prometheus and Alertmanager."""

import json
import math
import re
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import quote

import pytest
import yaml
from playwright.sync_api import expect

from replay.bench.service.rig import COMMAND, WorkerProcess, fetch, free_address, messages_on, wait_for
from replay.simulator.faults import Fault, Injector
from replay.simulator.grid import recording
from stream_ad.service.client import read_queue
from stream_ad.service.publisher import Publisher
from stream_ad.service.settings import KafkaSettings
from tests.console.browser_support import browser, page  # noqa: F401
from tests.deploy.support import DEPLOY, dashboard_queries, read_yaml, rules, server, tool


@pytest.fixture(scope="module")
def worker(broker):
    kafka = KafkaSettings(broker.address, "whole-path")
    with WorkerProcess(
        kafka, "--baseline=60s", "--checkpoint-interval=1", f"--notify=http://{free_address()}/"
    ) as process:
        wait_for(process.ready)
        yield SimpleNamespace(kafka=kafka, url=process.url)
        print(process.log())


def publish_trip(worker, source, start):
    """90 healthy seconds, then a trip that is still going on when the records end."""
    frame = Injector([Fault("trip", "", start + 90)])(recording(source, 96, seed=1, start=start))
    with Publisher(worker.kafka, records_per_message=30) as publisher:
        publisher.publish(frame)


def test_an_alert_reaches_the_browser_and_its_verdict_reaches_the_topic(page, worker):  # noqa: F811
    page.goto(worker.url)
    expect(page.locator("#connection")).to_have_text("Live")
    publish_trip(worker, "bus-7", 1_790_000_000)
    row = page.locator("#items [role=option]", has_text=re.compile("alert(?!Data quality).*bus-7"))
    row.click(timeout=120_000)
    expect(page.locator("#item canvas").nth(1)).to_be_visible()
    item_id = page.inner_text("#item code")
    page.fill("#author", "day shift")
    page.fill("#note", "line 4 tripped")
    page.keyboard.press("Enter")
    page.keyboard.press("a")
    expect(page.locator("#outcome")).to_have_text("Marked anomaly by day shift")  # the desk has answered
    expect(row).to_contain_text("anomaly")

    verdict = {"id": item_id, "verdict": "anomaly", "by": "day shift", "note": "line 4 tripped"}
    (message,) = messages_on(worker.kafka, worker.kafka.topics.verdicts)
    assert message.key.decode() == item_id
    assert json.loads(message.value).items() >= verdict.items()
    assert {item.id: item.verdict for item in read_queue(worker.kafka)}[item_id] == "anomaly"
    page.keyboard.press("z")
    expect(page.locator("#outcome")).to_have_text("No verdict yet")
    page.keyboard.press("x")
    expect(page.locator("#outcome")).to_contain_text("acknowledged by day shift")
    page.keyboard.press("f")
    expect(page.locator("#sources")).to_contain_text("bus-7")
    page.keyboard.press("s")
    page.keyboard.press("Enter")
    expect(page.locator("#sources")).to_contain_text("shelved")


@pytest.fixture
def pager():
    class Pager(BaseHTTPRequestHandler):
        def do_POST(self):
            pages.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"])
            self.send_response(200)
            self.end_headers()

    pages = []
    with HTTPServer(("127.0.0.1", 0), Pager) as listener:
        threading.Thread(target=listener.serve_forever).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{listener.server_port}", pages=pages)
        listener.shutdown()


@pytest.fixture
def bridge(worker):
    """The address of its metrics. Its PMU is not there."""
    address, where = free_address(), ["--bootstrap", worker.kafka.bootstrap, "--prefix", worker.kafka.prefix]
    with subprocess.Popen(
        [*COMMAND, "bridge", f"tcp://{free_address()}", "--http", address, *where]
    ) as process:
        yield address
        process.kill()


@pytest.fixture
def prometheus(worker, bridge, pager, tmp_path):
    """The shipped configurations, with local addresses, a pager filled in, and shorter waits."""
    address, manager = free_address(), free_address()
    routing = read_yaml("prometheus/alertmanager.yml")
    routing["receivers"][0]["webhook_configs"] = [{"url": pager.url}]
    config = read_yaml("prometheus/prometheus.yml")
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"] = [manager]
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [worker.url.removeprefix("http://")]
    config["scrape_configs"][1]["static_configs"][0]["targets"] = [bridge]
    shipped_rules = (DEPLOY / "prometheus/rules.yml").read_text()
    (tmp_path / "rules.yml").write_text(shipped_rules.replace("for: 1m", "for: 1s"))
    with ExitStack() as stack:
        for program, settings, listen, flags in [
            (
                tool("prometheus-alertmanager", "alertmanager"),
                routing,
                manager,
                [f"--storage.path={tmp_path}/alerts", "--cluster.listen-address="],
            ),
            (tool("prometheus"), config, address, [f"--storage.tsdb.path={tmp_path}/series"]),
        ]:
            file = tmp_path / f"{listen.split(':')[1]}.yml"
            file.write_text(yaml.safe_dump(settings))
            stack.enter_context(server([program, f"--config.file={file}", *flags], listen))
        yield address


def test_every_dashboard_query_has_data_and_an_unattended_alert_pages(worker, prometheus, pager):
    def has_data(query):
        query = query.replace("$job", "stream-ad").replace("$__rate_interval", "1m")
        series = json.loads(fetch(f"http://{prometheus}/api/v1/query?query={quote(query)}"))["data"]["result"]
        return any(math.isfinite(float(one["value"][1])) for one in series)

    wait_for(lambda: has_data("stream_ad_ready == 1"))  # rates need a scrape from before the alert
    publish_trip(worker, "bus-9", time.time() - 96)
    alert = wait_for(lambda: pager.pages)[0]
    assert (alert["labels"]["alertname"], alert["labels"]["kind"]) == ("GridAlertUnattended", "disturbance")
    with suppress(TimeoutError):
        wait_for(lambda: all(map(has_data, dashboard_queries())), timeout_s=30, every_s=1)
    assert [query for query in dashboard_queries() if not has_data(query)] == []
    for name in {name for rule in rules() for name in re.findall(r"(?:stream_ad|process)_\w+", rule["expr"])}:
        assert has_data(name), name
