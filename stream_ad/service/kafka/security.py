"""TLS and SASL, from our settings to kafka-python's."""

import importlib.util
import os
import ssl
from typing import Any

from stream_ad.errors import UserError
from stream_ad.service.kafka.oauth import token_provider
from stream_ad.service.settings import KafkaSettings

_EXTRAS = {"AWS_MSK_IAM": ("botocore", "msk"), "GSSAPI": ("gssapi", "kerberos")}  # the package, and our extra


def security_config(settings: KafkaSettings) -> dict[str, Any]:
    tls = settings.tls or settings.tls_ca or settings.tls_cert or settings.sasl_mechanism == "AWS_MSK_IAM"
    protocol = "SSL" if tls else "PLAINTEXT"
    config: dict[str, Any] = {"ssl_context": _tls_context(settings)} if tls else {}
    if not settings.sasl_mechanism:
        return config | {"security_protocol": protocol}
    config |= {"security_protocol": f"SASL_{protocol}", "sasl_mechanism": settings.sasl_mechanism}
    return config | _credentials(settings, settings.sasl_mechanism)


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


def _credentials(settings: KafkaSettings, mechanism: str) -> dict[str, Any]:
    if mechanism in _EXTRAS:  # these find their own
        package, extra = _EXTRAS[mechanism]
        if not importlib.util.find_spec(package):
            raise UserError(f"{mechanism} needs the package {package}: install stream-ad[{extra}]")
        return {}
    file = settings.sasl_password_file
    password = file.read_text("utf-8-sig") if file else os.environ.get("STREAM_AD_SASL_PASSWORD", "")
    if not (password := password.rstrip("\r\n")):
        raise UserError("SASL needs a password: set STREAM_AD_SASL_PASSWORD or --sasl-password-file")
    if mechanism != "OAUTHBEARER":
        return {"sasl_plain_username": settings.sasl_username, "sasl_plain_password": password}
    provider = token_provider(settings, password)
    provider.token()  # now, so that a refusal is not taken for a broker's
    return {"sasl_oauth_token_provider": provider}
