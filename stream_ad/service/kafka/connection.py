"""What all three clients share: our defaults, the user's options, and connecting."""

import contextlib
import functools
import tomllib
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors

from stream_ad.errors import UserError
from stream_ad.service.kafka.errors import Unreachable, explain, reason
from stream_ad.service.kafka.internals import Failure, Network
from stream_ad.service.kafka.security import security_config
from stream_ad.service.settings import KafkaSettings

CONNECT_TIMEOUT_S = 4
REQUEST_TIMEOUT_S = 15

_DEFAULTS = {
    "client_id": "stream-ad",
    "bootstrap_timeout_ms": CONNECT_TIMEOUT_S * 1000,
    "request_timeout_ms": REQUEST_TIMEOUT_S * 1000,
    "reconnect_backoff_max_ms": 1000,
    "metadata_max_age_ms": 15_000,
    "metrics_enabled": False,
}
_SIGN_IN_ERRORS = (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError)
_HANG_UPS_FOR_A_REFUSAL = 2  # one might be a broker that stops

Config = dict[str, Any]
P = ParamSpec("P")
T = TypeVar("T")
C = TypeVar("C", bound="Client")


class Client:
    """Connects at once, and closes at the end of its `with` block."""

    def __init__(self, kind: Any, settings: KafkaSettings, tuning: Config, fixed: Config) -> None:
        """The user's own options override `tuning`, but not the `fixed` ones that a guarantee rests on."""
        self.settings = settings
        config = _DEFAULTS | {"bootstrap_servers": settings.brokers, "kafka_client": self._new_network}
        config |= security_config(settings) | tuning | _users_options(settings) | fixed
        self._network: Network | None = None
        try:
            self._client = kind(**{name: config[name] for name in config.keys() & kind.DEFAULT_CONFIG.keys()})
        except (errors.KafkaError, TypeError, ValueError) as error:
            failures: list[Failure] = list(self._network.failures) if self._network else []
            if self._network:  # a client that fails to start leaves its I/O thread running
                self._network.close()
            raise _why_not_connected(error, failures, settings) from error

    def close(self) -> None:
        with contextlib.suppress(errors.KafkaError):
            self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _new_network(self, **config: Any) -> Network:
        self._network = Network(**config)
        return self._network


def explained(method: Callable[Concatenate[C, P], T]) -> Callable[Concatenate[C, P], T]:
    """Turns kafka-python's errors into a `UserError`, which is `Unreachable` if waiting may help."""

    @functools.wraps(method)
    def call(client: C, /, *arguments: P.args, **options: P.kwargs) -> T:
        try:
            return method(client, *arguments, **options)
        except errors.KafkaError as error:
            raise explain(error, client.settings) from error

    return call


def _users_options(settings: KafkaSettings) -> Config:
    config, kinds = {}, (KafkaAdminClient, KafkaConsumer, KafkaProducer)
    for option in settings.client_options:
        name, equals, text = option.partition("=")
        name = name.strip().replace(".", "_")
        if not equals or not any(name in kind.DEFAULT_CONFIG for kind in kinds):
            raise UserError(f"--kafka-option {name!r}: write NAME=VALUE, with a setting of kafka-python")
        try:
            config[name] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            config[name] = text
    return config


def _why_not_connected(error: Exception, failures: list[Failure], settings: KafkaSettings) -> UserError:
    if not isinstance(error, errors.KafkaError):
        return explain(errors.KafkaConfigurationError(error), settings)
    if not isinstance(error, errors.RetriableError):
        return explain(error, settings)
    if refusal := next((it.error for it in failures if isinstance(it.error, _SIGN_IN_ERRORS)), None):
        return explain(refusal, settings)
    # The timeout cuts the last attempt short, which must not hide why the others failed.
    failures = [it for it in failures if not isinstance(it.error, errors.KafkaTimeoutError)]
    # A broker hangs up as it refuses, and the library drops an answer that arrives with the hang-up.
    hang_ups = sum(it.after_greeting and isinstance(it.error, errors.KafkaConnectionError) for it in failures)
    if settings.sasl_mechanism and hang_ups >= _HANG_UPS_FOR_A_REFUSAL:
        return explain(errors.SaslAuthenticationFailedError("it hung up each time"), settings)
    cause = reason(failures[-1].error) if failures else "no answer"
    return Unreachable(
        f"cannot reach Kafka at {settings.bootstrap} ({cause}): "
        "check --bootstrap, the TLS and SASL settings, and that the broker is running"
    )
