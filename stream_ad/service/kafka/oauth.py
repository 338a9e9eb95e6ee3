"""Tokens for OAUTHBEARER, by the client credentials grant (RFC 6749, section 4.4)."""

import base64
import threading
import time
from functools import lru_cache
from http import HTTPStatus
from urllib.parse import quote_plus, urlencode

import msgspec
from kafka.net.sasl.oauth import AbstractTokenProvider

from stream_ad.errors import UserError
from stream_ad.service.kafka.errors import Unreachable
from stream_ad.service.settings import KafkaSettings

_TIMEOUT_S = 4
_MAX_ANSWER_BYTES = 2**20
_RENEW_AT_SHARE = 0.8  # of a token's life, as Kafka's own client does


class _Token(msgspec.Struct):
    access_token: str
    expires_in: float = 60.0  # the RFC lets a server leave it out


class _Refusal(msgspec.Struct):
    error: str
    error_description: str = ""


class _ClientCredentials(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, settings: KafkaSettings, secret: str) -> None:
        self._settings, self._secret = settings, secret
        self._lock = threading.Lock()
        self._token, self._renew_at = "", 0.0

    def token(self) -> str:
        with self._lock:
            if not self._token or time.monotonic() >= self._renew_at:
                fresh = self._fetch()
                self._token = fresh.access_token
                self._renew_at = time.monotonic() + _RENEW_AT_SHARE * fresh.expires_in
            return self._token

    def extensions(self) -> dict[str, str]:
        return dict(extension.split("=", 1) for extension in self._settings.oauth_extensions)

    def _fetch(self) -> _Token:
        from http.client import HTTPException
        from urllib.error import HTTPError
        from urllib.request import Request, urlopen

        settings = self._settings
        form = {"grant_type": "client_credentials"}
        form |= {"scope": settings.oauth_scope} if settings.oauth_scope else {}
        request = Request(settings.oauth_token_url, urlencode(form).encode(), {"Accept": "application/json"})
        pair = f"{quote_plus(settings.sasl_username)}:{quote_plus(self._secret)}"
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(pair.encode()).decode()}")
        try:
            with urlopen(request, timeout=_TIMEOUT_S) as response:
                return msgspec.json.decode(response.read(_MAX_ANSWER_BYTES), type=_Token, strict=False)
        except HTTPError as error:
            if error.code >= HTTPStatus.INTERNAL_SERVER_ERROR or error.code == HTTPStatus.TOO_MANY_REQUESTS:
                raise Unreachable(f"the server of --oauth-token-url failed ({error})") from error
            why = _why(error.read(_MAX_ANSWER_BYTES)) or error
            raise UserError(
                f"the server of --oauth-token-url gave no token ({why}): "
                "check it, --sasl-username, the secret and --oauth-scope"
            ) from error
        except (OSError, HTTPException) as error:
            raise Unreachable(f"cannot reach the server of --oauth-token-url ({error})") from error
        except msgspec.DecodeError as error:
            raise UserError(f"the answer from --oauth-token-url is no token ({error}): check it") from error


def _why(answer: bytes) -> str:
    try:
        refusal = msgspec.json.decode(answer, type=_Refusal)
    except msgspec.DecodeError:
        return ""
    return f"{refusal.error_description or refusal.error!r:.300}"


@lru_cache(maxsize=8)
def token_provider(settings: KafkaSettings, secret: str) -> _ClientCredentials:
    """All the clients of a process share one, and so one token."""
    return _ClientCredentials(settings, secret)
