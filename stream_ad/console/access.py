"""Who may read the queue and post to it."""

import base64
import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request

from stream_ad.console.settings import is_loopback


def check_access(request: Request, token: str) -> None:
    headers = request.headers
    if token:
        if not hmac.compare_digest(_offered_token(headers), token.encode()):
            raise HTTPException(
                401,
                "this console needs its token: send it as a bearer token, or as the password of any user",
                {"WWW-Authenticate": 'Basic realm="stream-ad", charset="UTF-8"'},
            )
    elif not _addressed_to_loopback(headers):
        # DNS rebinding: another site's name resolves to 127.0.0.1, and its scripts count as same-origin.
        raise HTTPException(403, "without a token the console answers only to localhost: set STREAM_AD_TOKEN")
    # A link to the page may come from anywhere, a pager for one; the page itself holds no data.
    if request.scope["path"] != "/" and _from_another_site(headers):
        raise HTTPException(403, "requests from other sites are refused")


def _offered_token(headers: Headers) -> bytes:
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return secret.strip().encode("latin-1")
    try:
        return base64.b64decode(secret).partition(b":")[2]
    except ValueError:
        return b""


def _addressed_to_loopback(headers: Headers) -> bool:
    try:
        return is_loopback(urlsplit("//" + headers.get("host", "localhost")).hostname or "")
    except ValueError:
        return False


def _from_another_site(headers: Headers) -> bool:
    """Browsers send one of these headers with every post and cross-site read; scripts send neither."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")
