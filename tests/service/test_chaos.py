import json

from replay.bench.service.chaos_trial import run_chaos
from tests.kafka_support import need_java


def test_kills_and_a_broker_restart_lose_and_repeat_nothing():
    need_java()
    figures, faults = run_chaos(kills=2, brokers=3, broker_restarts=1, session_timeout_s=2, seed=1)
    assert faults == dict.fromkeys(faults, 0)
    assert figures["alerting episodes"] and figures["bad messages"]


def test_the_soak_trial_reports_each_day(stream_ad):
    need_java()
    printed = stream_ad("bench", "soak", "--days", 2, "--records", 120_000, "--json").stdout
    first, second = map(json.loads, printed.splitlines())
    assert (first["records"], second["records"]) == (60_000, 120_000)
    assert second["open"] > 0 and first["episodes kB"] + second["episodes kB"] > 0
