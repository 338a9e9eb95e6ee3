"""Kafka clients with this product's defaults, and their failures as one line."""

import contextlib
import logging
import os
import ssl
import time
import tomllib
from collections.abc import Iterable, Iterator
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition, errors

from stream_ad.errors import UserError
from stream_ad.service.internals import abandon, quick_network
from stream_ad.service.settings import KafkaSettings

CONNECT_TIMEOUT_S = 4
REQUEST_TIMEOUT_S = 15
MAX_REQUEST_BYTES = 16 * 2**20

_CHUNK_BYTES = 900_000
_SIGN_IN_ERRORS = (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError)
_CLIENTS = (KafkaAdminClient, KafkaConsumer, KafkaProducer)


class Unreachable(UserError):
    """Kafka does not answer, or lacks a topic. A command gives up; a worker waits."""


class _LastFailure(logging.Handler):
    """kafka-python logs why a connection failed, at every retry, and then raises a bare timeout."""

    cause: object = None

    def emit(self, record: logging.LogRecord) -> None:
        is_failure = record.msg in ("Connection failed: %s", "%s: Connection lost: %s")
        # The timeout cuts the last attempt short, which must not hide a refused sign-in.
        if is_failure and isinstance(record.args, tuple) and not isinstance(self.cause, _SIGN_IN_ERRORS):
            self.cause = record.args[-1]


_last_failure = _LastFailure()
logging.getLogger("kafka").addHandler(_last_failure)
logging.getLogger("kafka").propagate = bool(os.environ.get("STREAM_AD_KAFKA_LOG"))


def _tls_context(settings: KafkaSettings) -> ssl.SSLContext:
    files = [path for path in (settings.tls_ca, settings.tls_cert, settings.tls_key) if path]
    try:
        context = ssl.create_default_context(cafile=settings.tls_ca)
        if settings.tls_cert:
            password = os.environ.get("STREAM_AD_TLS_KEY_PASSWORD", "")
            context.load_cert_chain(settings.tls_cert, settings.tls_key, password)
    except OSError as error:
        raise UserError(
            f"cannot load {', '.join(map(str, files))} ({error.strerror}): TLS needs PEM files, "
            "and STREAM_AD_TLS_KEY_PASSWORD for an encrypted key"
        ) from error
    return context


def _security(settings: KafkaSettings) -> dict[str, Any]:
    tls = settings.tls or settings.tls_ca or settings.tls_cert
    config: dict[str, Any] = {"security_protocol": "SSL" if tls else "PLAINTEXT"}
    if tls:
        config["ssl_context"] = _tls_context(settings)
    if settings.sasl_mechanism:
        file = settings.sasl_password_file
        password = file.read_text("utf-8-sig") if file else os.environ.get("STREAM_AD_SASL_PASSWORD", "")
        if not password.rstrip("\r\n"):
            raise UserError("SASL needs a password: set STREAM_AD_SASL_PASSWORD or --sasl-password-file")
        config |= {
            "security_protocol": f"SASL_{config['security_protocol']}",
            "sasl_mechanism": settings.sasl_mechanism,
            "sasl_plain_username": settings.sasl_username,
            "sasl_plain_password": password.rstrip("\r\n"),
        }
    return config


def _passed_through(settings: KafkaSettings) -> dict[str, Any]:
    config = {}
    for option in settings.client_options:
        name, equals, text = option.partition("=")
        name = name.strip().replace(".", "_")
        if not equals or not any(name in client.DEFAULT_CONFIG for client in _CLIENTS):
            raise UserError(f"--kafka-option {name!r}: write NAME=VALUE, with a setting of kafka-python")
        try:
            config[name] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            config[name] = text
    return config


@contextlib.contextmanager
def explained(settings: KafkaSettings) -> Iterator[None]:
    """Turn kafka-python's errors into a `UserError`, which is `Unreachable` if waiting may help."""
    where = f"Kafka at {settings.bootstrap}"
    try:
        yield
    except errors.SaslAuthenticationFailedError as error:
        raise UserError(f"{where} refused the sign-in: check --sasl-username and the password") from error
    except errors.UnsupportedSaslMechanismError as error:
        raise UserError(f"{where} does not offer {settings.sasl_mechanism}: change the mechanism") from error
    except errors.AuthorizationError as error:
        raise UserError(f"{where} denied access ({error}): grant the rights in docs/running.md") from error
    except errors.InvalidSessionTimeoutError as error:
        raise UserError(f"{where} does not allow this --session-timeout: most need at least 6") from error
    except errors.KafkaConfigurationError as error:
        raise UserError(f"a Kafka setting is wrong ({error}): check --kafka-option") from error
    except errors.MessageSizeTooLargeError as error:
        raise UserError(f"{where} refused a message as too large: raise max.message.bytes") from error
    except errors.KafkaError as error:
        raise Unreachable(f"{where} failed ({error}): check the broker") from error


def _connect(kind: Any, settings: KafkaSettings, defaults: dict[str, Any], fixed: dict[str, Any]) -> Any:
    """The user's own options override `defaults`, but not the `fixed` ones that a guarantee rests on."""
    networks = []

    def network(**config: Any) -> Any:
        networks.append(quick_network(**config))
        return networks[-1]

    config = {
        "bootstrap_servers": settings.brokers,
        "client_id": "stream-ad",
        "bootstrap_timeout_ms": CONNECT_TIMEOUT_S * 1000,
        "request_timeout_ms": REQUEST_TIMEOUT_S * 1000,
        "reconnect_backoff_max_ms": 1000,
        "metadata_max_age_ms": 15_000,
        "metrics_enabled": False,
        "allow_auto_create_topics": False,
        "kafka_client": network,
    }
    config |= _security(settings) | defaults | _passed_through(settings) | fixed
    _last_failure.cause = None
    with explained(settings):
        try:
            return kind(**{name: value for name, value in config.items() if name in kind.DEFAULT_CONFIG})
        except (errors.KafkaError, TypeError, ValueError) as error:
            for each in networks:  # a client that fails to start leaves its I/O thread running
                each.close()
            if not isinstance(error, errors.KafkaError):
                raise errors.KafkaConfigurationError(error) from error
            if not isinstance(error, errors.RetriableError):
                raise
            if isinstance(_last_failure.cause, _SIGN_IN_ERRORS):
                raise _last_failure.cause from None
            cause = str(_last_failure.cause or "no answer").rpartition("Error: ")[2]
            raise Unreachable(
                f"cannot reach Kafka at {settings.bootstrap} ({cause}): "
                "check --bootstrap, the TLS and SASL settings, and that the broker is running"
            ) from error


@contextlib.contextmanager
def _closing(settings: KafkaSettings, client: Any, **close: Any) -> Iterator[Any]:
    try:
        with explained(settings):
            yield client
    finally:
        with contextlib.suppress(errors.KafkaError):
            client.close(**close)
        if isinstance(client, KafkaProducer):
            abandon(client)


def admin(settings: KafkaSettings) -> contextlib.AbstractContextManager[KafkaAdminClient]:
    return _closing(settings, _connect(KafkaAdminClient, settings, {}, {}))


def producer(
    settings: KafkaSettings, tuning: dict[str, Any] | None = None, **fixed: Any
) -> contextlib.AbstractContextManager[KafkaProducer]:
    """Closing drops what is still unsent, so confirm every delivery first."""
    defaults = {
        "batch_size": 256 * 2**10,
        "max_request_size": MAX_REQUEST_BYTES,
        "max_block_ms": REQUEST_TIMEOUT_S * 1000,
    }
    defaults |= tuning or {}
    return _closing(settings, _connect(KafkaProducer, settings, defaults, {"acks": "all"} | fixed), timeout=0)


def consumer(
    settings: KafkaSettings, tuning: dict[str, Any] | None = None, **fixed: Any
) -> contextlib.AbstractContextManager[KafkaConsumer]:
    """Reads only committed messages, from the beginning unless told otherwise, and commits nothing itself."""
    # A request waits behind the fetch on its connection, so a long fetch would slow every look-up.
    defaults = {"fetch_max_wait_ms": 250, "max_poll_records": 5000, "max_partition_fetch_bytes": 8 * 2**20}
    defaults |= tuning or {}
    base = {"isolation_level": "read_committed", "enable_auto_commit": False, "auto_offset_reset": "earliest"}
    return _closing(settings, _connect(KafkaConsumer, settings, defaults, base | fixed), timeout_ms=1000)


def chunks(data: bytes) -> list[bytes]:
    """Pieces that fit the default message limit."""
    return [data[start : start + _CHUNK_BYTES] for start in range(0, len(data) or 1, _CHUNK_BYTES)]


def partitions_of(reader: KafkaConsumer, topic: str) -> list[TopicPartition]:
    return [TopicPartition(topic, number) for number in sorted(reader.partitions_for_topic(topic))]


def read_to_end(reader: KafkaConsumer, partitions: Iterable[TopicPartition]) -> Iterator[Any]:
    """The messages of assigned partitions, from the reader's position to where they end now."""
    ends = reader.end_offsets(list(partitions))
    progress = None
    while True:
        positions = {each: reader.position(each, REQUEST_TIMEOUT_S * 1000) or 0 for each in ends}
        if all(positions[each] >= end for each, end in ends.items()):
            return
        if positions != progress:
            progress, deadline = positions, time.monotonic() + REQUEST_TIMEOUT_S
        elif time.monotonic() > deadline:
            raise errors.KafkaTimeoutError("no answer to a fetch")
        for messages in reader.poll(100).values():
            yield from messages
