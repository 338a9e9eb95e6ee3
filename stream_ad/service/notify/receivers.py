"""How a message reaches each sort of receiver. An address may hold a secret, so no error repeats it."""

import logging
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec
import requests

from stream_ad.errors import UserError
from stream_ad.records import Item
from stream_ad.service.notify.outbox import Notice, Pace

TIMEOUT_S = 5
ALERTMANAGER_PATH = "/api/v2/alerts"
REFRESH_S = 60.0  # as Prometheus does, which also lets an alert end after four missed refreshes
EXPIRY_S = 4 * REFRESH_S
HOLD_S = 120.0  # Alertmanager pages only for what still fires after its group_wait, 30 s by default
DIGEST_LINES = 10  # fits the 2,000 characters of the tightest chat services
_CHANGES = {"new": "New alert", "worse": "Worse", "closed": "Closed"}


class NotDelivered(Exception):
    """The text is the reason, and is safe to log."""


class Receiver:
    pace = Pace(burst=50, every_s=0.2, digests=False)  # programs take this without strain

    def __init__(self, url: str, console_url: str) -> None:
        self._url, self._console_url = url, console_url.rstrip("/")

    def send(self, notices: Sequence[Notice]) -> None:
        raise NotImplementedError

    def follow(self, item: Item) -> None:
        """Takes every revision on the queue."""

    def refresh(self) -> None:
        """Called whenever nothing is due."""

    def _link(self, item: Item) -> str:
        return f"{self._console_url}/#queue/{quote(item.id, safe='')}"

    def _post(self, body: object, headers: dict[str, str]) -> None:
        try:
            # A redirect would turn the post into a GET, and the alert would be lost with a 200.
            with requests.post(
                self._url,
                msgspec.json.encode(body),
                headers=headers | {"Content-Type": "application/json"},
                timeout=TIMEOUT_S,
                allow_redirects=False,
                stream=True,
            ) as response:
                status = response.status_code
        except OSError as error:  # which requests' own errors are
            raise NotDelivered(type(error).__name__) from None
        if not 200 <= status < 300:
            raise NotDelivered(f"status {status}")


class Webhook(Receiver):
    def send(self, notices: Sequence[Notice]) -> None:
        (notice,) = notices
        added = {"change": notice.change, "key": notice.key, "link": self._link(notice.item)}
        self._post(msgspec.structs.asdict(notice.item) | added, {"Idempotency-Key": notice.key})


class Alertmanager(Receiver):
    """It wants to hear of an open alert again and again, and groups and paces pages itself."""

    pace = Pace(burst=2, every_s=0.5, digests=True)

    def __init__(self, url: str, console_url: str) -> None:
        super().__init__(url, console_url)
        self._open: dict[str, dict[str, Any]] = {}
        self._held_until: dict[str, float] = {}
        self._refreshed = time.monotonic()

    def follow(self, item: Item) -> None:
        self._open.pop(item.id, None)
        if _is_firing(item):
            self._open[item.id] = self._alert(item)

    def send(self, notices: Sequence[Notice]) -> None:
        now, alerts = time.time(), []
        self._held_until = {name: until for name, until in self._held_until.items() if until > now}
        for item, change in ((notice.item, notice.change) for notice in notices):
            if change != "closed":
                self._held_until[item.id] = now + HOLD_S
            ends = now + EXPIRY_S if _is_firing(item) else self._held_until.get(item.id, now)
            alerts.append(self._alert(item) | {"endsAt": datetime.fromtimestamp(ends, UTC)})
        self._post(alerts, {})

    def refresh(self) -> None:
        if self._open and time.monotonic() - self._refreshed > REFRESH_S:
            self._refreshed, ends = time.monotonic(), datetime.fromtimestamp(time.time() + EXPIRY_S, UTC)
            self._post([alert | {"endsAt": ends} for alert in self._open.values()], {})

    def _alert(self, item: Item) -> dict[str, Any]:
        """Labels identify an alert, so what a revision may change is an annotation."""
        annotations = {
            "summary": item.summary,
            "place": _place(item),
            "size": _size(item),
            "event": item.event,
        }
        return {
            "labels": {"alertname": "StreamAdAlert", "item": item.id, "kind": item.kind},
            "annotations": {name: text for name, text in annotations.items() if text},
            "generatorURL": self._link(item),
        }


class People(Receiver):
    """Mail and chat, through Apprise."""

    pace = Pace(burst=10, every_s=60.0, digests=True)

    def __init__(self, url: str, console_url: str) -> None:
        import apprise

        super().__init__(url, console_url)
        self._apprise = apprise.Apprise()
        if not self._apprise.add(url):
            raise NotDelivered("Apprise does not understand it")

    def send(self, notices: Sequence[Notice]) -> None:
        first = notices[0]
        if len(notices) == 1:
            title = f"{_news(first)}: {first.item.event or first.item.kind} at {_place(first.item)}"
            body = f"{_inert(first.item.summary)}\n{_inert(_size(first.item))}\n{self._link(first.item)}"
        else:
            worst = sorted(notices, key=lambda it: (it.change == "closed", -it.item.severity))[:DIGEST_LINES]
            lines = [f"{_news(it)}: {_inert(it.item.summary)}" for it in worst]
            more = [f"... and {len(notices) - len(worst):,} more"] * (len(notices) > len(worst))
            title, body = f"{len(notices):,} alerts", "\n".join([*lines, *more, f"{self._console_url}/"])
        if not self._apprise.notify(body, f"stream-ad: {_inert(title)}", body_format="text"):
            raise NotDelivered("the service could not be reached, or refused it")


def _news(notice: Notice) -> str:
    is_over = notice.item.state == "closed" and notice.change != "closed"
    return _CHANGES[notice.change] + ", now over" * is_over


def _is_firing(item: Item) -> bool:
    return item.priority == "alert" and item.state == "open"


def _place(item: Item) -> str:
    first, *others = item.location or item.sources or [""]
    return f"{first} and {len(others)} more" if others else first


def _size(item: Item) -> str:
    severity = "" if item.kind == "data-quality" else f"severity {item.severity:.3g}"
    return ", ".join(filter(None, [item.measured.describe() if item.measured else "", severity]))


def _inert(text: str) -> str:
    """Names come from the telemetry. A zero-width space stops them being a mention, a tag or a link."""
    return re.sub(r"[@<\]]", "\\g<0>\u200b", " ".join(text.split()))


def receiver_for(url: str, number: int, console_url: str) -> Receiver:
    for library in ("apprise", "urllib3"):  # their warnings quote the address
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
    try:
        if not url.lower().startswith(("http://", "https://")):
            return People(url, console_url)
        requests.Request("POST", url).prepare()
        is_alertmanager = urlsplit(url).path.endswith(ALERTMANAGER_PATH)
    except (NotDelivered, ValueError):
        raise UserError(
            f"--notify address {number} is not understood: write https://HOST/PATH, or one of Apprise's, "
            "such as mailtos://USER:PASSWORD@HOST"
        ) from None
    return (Alertmanager if is_alertmanager else Webhook)(url, console_url)
