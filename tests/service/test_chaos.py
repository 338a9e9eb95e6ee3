from replay.bench.service.chaos_trial import run_chaos
from tests.kafka_support import need_java


def test_kills_and_a_broker_restart_lose_and_repeat_nothing():
    need_java()
    figures, faults = run_chaos(kills=2, broker_restarts=1, session_timeout_s=2, seed=1)
    assert faults == dict.fromkeys(faults, 0)
    assert figures["alerting episodes"] and figures["bad messages"]
