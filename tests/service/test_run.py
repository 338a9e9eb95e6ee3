"""The main path, and the commands around it."""

import json
from dataclasses import replace

import pytest

from deploy.kafka.broker import free_port
from replay.bench.service.rig import WorkerProcess, messages_on, wait_for
from stream_ad.detect.detector import Detector
from stream_ad.detect.settings import DetectorSettings
from stream_ad.model.bundle import load_bundle
from stream_ad.records import Layout
from stream_ad.settings import Span
from stream_ad.telemetry.files import read_files
from stream_ad.telemetry.messages import encode_frame
from stream_ad.telemetry.read_settings import ReadSettings
from tests.service.support import (
    alerts,
    between,
    dead_letters,
    episodes,
    is_drained,
    last_revisions,
    publish,
    recording,
    scrape,
    send,
    undisturbed,
)


def test_a_trip_published_before_run_starts_reaches_the_analyst_and_takes_a_verdict(kafka_settings, command):
    kafka = kafka_settings
    publish(kafka, recording(), records_per_message=1)
    with WorkerProcess(kafka, "--baseline", "40s", "--budget", 0) as worker:
        wait_for(worker.ready)
        (item,) = wait_for(lambda: alerts(kafka))
        assert item.sources == ["bus"]
        assert item.id in command("queue").stdout
        command("label", item.id, "anomaly", "--note", "line 4", "--by", "kim")
        wait_for(lambda: [it for it in json.loads(worker.get("/api/queue")) if it["verdict"] == "anomaly"])
        (verdict,) = messages_on(kafka, kafka.topics.verdicts)
        assert json.loads(verdict.value) == {
            "id": item.id,
            "verdict": "anomaly",
            "by": "kim",
            "note": "line 4",
        }
        metrics = worker.metrics()
        assert metrics.total("stream_ad_records_total") == 3000
        assert 0 < metrics.total("stream_ad_candidates_total") < metrics.total("stream_ad_windows_total")
        assert metrics.total("stream_ad_items_total", priority="alert", kind=item.kind) == 1
        assert metrics.total("stream_ad_alert_latency_seconds_count") >= 1
        assert worker.get("/healthz") is not None
        assert worker.stop() == 0
    assert is_drained(kafka)
    printed = [json.loads(line) for line in command("queue", "--json").stdout.splitlines()]
    assert [it["note"] for it in printed if it["id"] == item.id] == ["line 4"]
    assert "has no item 'nope'" in command("label", "nope", "normal", status=2).stderr


def test_scan_and_run_give_the_same_episodes(kafka, start, stream_ad, tmp_path):
    def save(name, frame):
        (tmp_path / name).write_bytes(b"\n".join(encode_frame(frame)))
        return tmp_path / name

    whole, model = recording(seconds=300, trips=(150, 220)), tmp_path / "model"
    stream_ad("train", save("healthy.jsonl", between(whole, 0, 100)), "-o", model)
    live = save("live.jsonl", between(whole, 100, 300))
    scanned = [
        json.loads(line) for line in stream_ad("scan", live, "--model", model, "--json").stdout.splitlines()
    ]
    scanned = {name for it in scanned if it["priority"] == "alert" for name in it["episodes"]}
    frames = [chunk.frame for chunk in read_files([live], ReadSettings())]
    expected = last_revisions(Detector(DetectorSettings(), load_bundle(model)).step(frames, 0).episodes)

    running = start(kafka, DetectorSettings(), bundle=load_bundle(model)).ready()
    for second in range(0, 200, 25):
        publish(kafka, between(between(whole, 100, 300), second, second + 25), records_per_message=7)
    running.until(lambda: is_drained(kafka))
    assert episodes(kafka) == expected
    assert len(scanned) >= 2
    running.until(lambda: {name for item in alerts(kafka) for name in item.episodes} == scanned)


def test_verdicts_from_other_tools(kafka, start):
    publish(kafka, recording())
    running = start(kafka)
    (item,) = running.until(lambda: alerts(kafka))
    unknown = scrape().total("stream_ad_unknown_ids_total")
    answers = [
        {"id": item.id, "verdict": "normal"},
        {"id": item.id, "verdict": "normal"},
        {"id": "no-such-item", "verdict": "anomaly"},
        {"verdict": "anomaly", "by": None, "note": "the last one", "ticket": 7},
        {"id": item.id, "verdict": "maybe"},
    ]
    send(kafka, kafka.topics.verdicts, *(json.dumps(it).encode() for it in answers), key=item.id.encode())
    running.until(lambda: alerts(kafka)[0].verdict == "anomaly" and dead_letters(kafka))
    assert alerts(kafka)[0].note == "the last one"
    ((_, headers),) = dead_letters(kafka)
    assert (headers["topic"], headers["offset"]) == (kafka.topics.verdicts, "4")
    running.until(lambda: scrape().total("stream_ad_unknown_ids_total") == unknown + 1)


def test_a_source_shelved_before_run_starts_raises_nothing(kafka, start, command):
    command("shelve", "bus", "--for", "10m")
    publish(kafka, recording(), recording("other", seed=2))
    running = start(kafka)
    running.until(lambda: is_drained(kafka) and alerts(kafka) and running.source("bus"))
    assert running.source("bus").state == "shelved"
    assert {name for item in alerts(kafka) for name in item.sources} == {"other"}


def test_accept_closes_a_lasting_step(kafka, start, command):
    stepped = recording(seconds=130, trips=())
    stepped = replace(stepped, layout=Layout(("level", "flow")), values=stepped.values[:, [2, 10]])
    stepped.values[60 * 30 :, 0] *= 1.05  # a channel of unknown role keeps its alert open
    publish(kafka, between(stepped, 0, 90))
    running = start(kafka)
    (item,) = running.until(lambda: is_drained(kafka) and alerts(kafka))
    assert item.state == "open"
    command("accept", item.id)
    running.until(lambda: alerts(kafka)[0].accepted)
    publish(kafka, between(stepped, 90, 130))
    running.until(lambda: is_drained(kafka) and alerts(kafka)[0].state == "closed")
    assert len(alerts(kafka)) == 1


def test_any_workers_console_shows_the_whole_queue_and_fleet(kafka_settings, start):
    kafka = replace(kafka_settings, partitions=4)
    workers = [start(kafka, role="detector"), start(kafka, role="detector"), start(kafka, role="desk")]
    fleet = [recording(f"pmu-{number}", seed=number) for number in range(6)]
    publish(kafka, *fleet)
    expected = {name for name, it in undisturbed(*fleet).items() if it.priority == "alert"}
    for running in workers:
        board = running.ready().board
        running.until(lambda board=board: len(board.sources()) == 6 and board.changes("", 0).desk)
        running.until(
            lambda board=board: (
                expected <= {name for it in board.queue_json() for name in json.loads(it)["episodes"]}
            )
        )


@pytest.mark.parametrize("arguments", [["queue"], ["shelve", "bus", "--for", "1h"]])
def test_a_wrong_address_gives_one_line(stream_ad, arguments):
    address = f"127.0.0.1:{free_port()}"
    patience = ["--kafka-option", "bootstrap_timeout_ms=300"]
    (line,) = stream_ad(*arguments, "--bootstrap", address, *patience, status=2).stderr.splitlines()
    assert f"cannot reach Kafka at {address}" in line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "check --prefix"),
        (["--topic", "qeue=x"], "write TOPIC=NAME"),
        (["--topic", "queue=a b"], "cannot name a topic"),
        (["--kafka-option", "no_such=1"], "a setting of kafka-python"),
        (["--tls-ca", "missing.pem"], "cannot load missing.pem"),
        (["--sasl-mechanism", "PLAIN", "--sasl-username", "kim"], "needs a password"),
    ],
)
def test_a_wrong_setting_gives_one_line(command, arguments, cause):
    (line,) = command("queue", *arguments, status=2).stderr.splitlines()
    assert cause in line


def test_renamed_topics(kafka_settings, start):
    names = (f"telemetry={kafka_settings.prefix}_raw", f"queue={kafka_settings.prefix}_alarms")
    kafka = replace(kafka_settings, renamed_topics=names)
    publish(kafka, recording())
    start(kafka).ready().until(lambda: alerts(kafka))
    assert messages_on(kafka, f"{kafka.prefix}_alarms")
    assert not messages_on(kafka, f"{kafka.prefix}.queue")


def test_a_real_generator_trip_alerts_within_two_seconds_with_no_model(kafka, start, command, data):
    path = data / "pmu" / "oge_terminal1.csv"
    trip = next(iter(read_files([path], ReadSettings()))).frame.times[0] + 120.4
    running = start(kafka, DetectorSettings(baseline=Span(seconds=60)))
    command("replay", path, "--speed", "max")
    first = min(running.until(lambda: alerts(kafka)), key=lambda item: item.raised)
    assert trip <= first.raised <= trip + 2
