"""A broker of its own, with TLS, SASL and access lists, which may also be taken down."""

import shutil
import subprocess
from dataclasses import replace

import pytest
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
)

from deploy.kafka.broker import Broker
from stream_ad.errors import UserError
from stream_ad.records import Verdict
from stream_ad.service.client import read_queue
from stream_ad.service.kafka import Unreachable
from stream_ad.service.publisher import Publisher
from stream_ad.service.settings import KafkaSettings
from stream_ad.service.topics import ensure_topics
from tests.kafka_support import need_java
from tests.service.support import (
    alerts,
    between,
    episodes,
    is_drained,
    publish,
    recording,
    their_admin,
    undisturbed,
)

PASSWORD = "correct-horse-7"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    folder = tmp_path_factory.mktemp("keys")
    for name in ("broker", "client"):
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
        details = f"-subj /CN={name} -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem"
        subprocess.run(
            ["openssl", *request.split(), *details.split()], cwd=folder, check=True, capture_output=True
        )
    (folder / "keystore.pem").write_text(
        (folder / "broker.key").read_text() + (folder / "broker.pem").read_text()
    )
    return folder


@pytest.fixture(scope="module")
def cluster(keys, tmp_path_factory):
    need_java()
    login = "org.apache.kafka.common.security.{}LoginModule required {};"
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keys / "keystore.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": keys / "client.pem",
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.sasl.plain.sasl.jaas.config": login.format(
            "plain.Plain", f'user_kim="{PASSWORD}" user_limited="{PASSWORD}"'
        ),
        "listener.name.sasl.scram-sha-256.sasl.jaas.config": login.format("scram.Scram", ""),
        "listener.name.sasl.scram-sha-512.sasl.jaas.config": login.format("scram.Scram", ""),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:kim;User:CN=client",
    }
    listeners = {"TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_SSL"}
    users = [f"SCRAM-SHA-{bits}=[name=kim,password={PASSWORD}]" for bits in (256, 512)]
    with Broker(tmp_path_factory.mktemp("kafka"), None, properties, listeners, users) as broker:
        yield broker


@pytest.fixture
def way_in(cluster, keys, prefix, monkeypatch):
    monkeypatch.setenv("STREAM_AD_SASL_PASSWORD", PASSWORD)

    def settings(name, user="kim"):
        listener = name if name in cluster.addresses else "SASL"
        kafka = KafkaSettings(cluster.addresses[listener], prefix, tls_ca=keys / "broker.pem")
        if listener == "MUTUAL":
            return replace(kafka, tls_cert=keys / "client.pem", tls_key=keys / "client.key")
        return replace(kafka, sasl_mechanism=name, sasl_username=user) if listener == "SASL" else kafka

    return settings


def trip_to_verdict(kafka, running):
    publish(kafka, recording())
    (item,) = running.ready().until(lambda: alerts(kafka))
    running.worker.submit(Verdict(id=item.id, verdict="anomaly"))
    running.until(lambda: alerts(kafka)[0].verdict == "anomaly")


@pytest.mark.parametrize("name", ["TLS", "MUTUAL", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_the_whole_path_works_and_logs_no_secret(way_in, start, caplog, name):
    caplog.set_level("DEBUG", "stream_ad")
    trip_to_verdict(way_in(name), start(way_in(name)))
    assert PASSWORD not in caplog.text


def test_commands_take_the_password_from_a_file(way_in, stream_ad, tmp_path, monkeypatch):
    kafka = way_in("SCRAM-SHA-512")
    monkeypatch.delenv("STREAM_AD_SASL_PASSWORD")
    options = ["--bootstrap", kafka.bootstrap, "--prefix", kafka.prefix, "--tls-ca", kafka.tls_ca]
    options += [
        "--sasl-mechanism",
        "SCRAM-SHA-512",
        "--sasl-username",
        "kim",
        "--sasl-password-file",
        tmp_path / "pw",
    ]
    (tmp_path / "pw").write_text(PASSWORD + "\n")
    stream_ad("topics", "--create", *options)
    assert "No items" in stream_ad("queue", *options).stdout
    (tmp_path / "pw").write_text("wrong-horse")
    (line,) = stream_ad("queue", *options, status=2).stderr.splitlines()
    assert "refused the sign-in" in line
    assert "horse" not in line


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("TLS", {"tls_ca": None, "tls": True}, "certificate verify failed"),
        ("TLS", {"tls_ca": None}, "TLS and SASL settings"),
        ("MUTUAL", {"tls_cert": None, "tls_key": None}, "TLS and SASL settings"),
    ],
)
def test_wrong_tls_is_refused(way_in, name, change, cause):
    with pytest.raises(UserError, match=cause):
        read_queue(replace(way_in(name), client_options=("bootstrap_timeout_ms=700",), **change))


def test_a_user_who_may_not_create_topics_waits_for_them(cluster, way_in, start, prefix, caplog):
    owner, limited = KafkaSettings(cluster.address, prefix), way_in("PLAIN", "limited")
    rights = [
        (ResourceType.TOPIC, ACLOperation.READ),
        (ResourceType.TOPIC, ACLOperation.WRITE),
        (ResourceType.GROUP, ACLOperation.READ),
        (ResourceType.TRANSACTIONAL_ID, ACLOperation.WRITE),
    ]
    with their_admin(owner) as client:
        for kind, operation in rights:
            pattern = ResourcePattern(kind, prefix, ACLResourcePatternType.PREFIXED)
            client.create_acls([ACL("User:limited", "*", operation, ACLPermissionType.ALLOW, pattern)])
    running = start(limited)
    running.until(lambda: "is missing and cannot be created" in caplog.text)
    assert not running.worker.ready()
    ensure_topics(owner)
    trip_to_verdict(limited, running)


def test_an_outage_means_waiting_with_bounded_memory_and_no_false_silence(
    cluster, start, prefix, caplog, monkeypatch
):
    kafka, whole = KafkaSettings(cluster.address, prefix), recording()
    with Publisher(kafka, 30, max_pending_bytes=100_000) as publisher:
        publisher.publish(between(whole, 0, 50))
        early = start(kafka)
        early.until(lambda: is_drained(kafka))
        cluster.kill()
        late = start(kafka)
        taken = 50
        while publisher.publish(between(whole, taken, taken + 1), block=False):
            taken += 1
        assert 50 < taken < 70
        with pytest.raises(Unreachable, match="took nothing"):
            publisher.flush(patience_s=0.1)
        late.until(lambda: "waiting: cannot reach Kafka" in caplog.text and not early.worker.ready())
        assert early.worker.healthy() and late.worker.healthy() and not late.worker.ready()
        cluster.start()
        publisher.publish(between(whole, taken, 100))
    assert publisher.delivered == len(whole)
    late.ready().until(lambda: is_drained(kafka) and alerts(kafka))
    assert episodes(kafka) == undisturbed(whole)
    assert all(item.start > whole.times[-40] for item in alerts(kafka, quality=True))
