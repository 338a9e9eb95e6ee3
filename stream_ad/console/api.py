"""The routes: the page, the queue and the acts on it, metrics and health."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

from msgspec import DecodeError, Meta, Struct, json, structs
from prometheus_client import REGISTRY
from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from stream_ad.console.access import check_access
from stream_ad.console.backend import Backend
from stream_ad.console.board import Board
from stream_ad.console.page import render_page
from stream_ad.errors import UserError
from stream_ad.records import (
    MAX_NOTE,
    Accept,
    Acknowledge,
    Answer,
    Feedback,
    Item,
    Judgement,
    Shelve,
    Verdict,
)
from stream_ad.service.client import Refused
from stream_ad.service.events import EventQuery
from stream_ad.service.kafka import Unreachable
from stream_ad.settings import Span
from stream_ad.triage import answers

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 64 * 1024
QUALITY_S = 3600.0
MAX_EVENTS = 5_000  # in one answer, the newest; about 2 MB
ITEMS_PER_WRITE = 50
PRIVATE = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

Handler = Callable[[Request], Awaitable[Response]]


Name = Annotated[str, Meta(max_length=answers.MOST_NAME)]


class Signed(Struct, kw_only=True):
    by: Name | None = None
    act: Name = ""


class AnswerBody(Signed, kw_only=True):
    note: str | None = None
    revision: Annotated[int, Meta(ge=0, lt=2**62)] | None = None
    session: Name = ""

    def fields(self, item: Item) -> dict[str, Any]:
        if len(self.note or "") > MAX_NOTE:
            raise HTTPException(400, f"the note is over {MAX_NOTE:,} characters: shorten it")
        given = {"revision": self.revision, "act": self.act, "session": self.session}
        return given | {"id": item.id, "by": self.by or "", "note": self.note or ""}


class VerdictBody(AnswerBody, kw_only=True):
    verdict: Judgement | None
    id: str | None = None


class AcknowledgeBody(AnswerBody, kw_only=True):
    undo: bool = False


class AcceptBody(AcknowledgeBody, forbid_unknown_fields=True):
    """A misspelt `undo` must not accept."""


class ShelveBody(Signed, kw_only=True, rename={"span": "for"}):
    source: Annotated[str, Meta(min_length=1, max_length=1000)]
    span: Annotated[str, Meta(max_length=12)] | None
    replaces: Name | None = None  # the `act` of the shelve that the sender knows of, or "" for none


Body = TypeVar("Body", bound=Signed)
Asked = TypeVar("Asked")
Found = TypeVar("Found")


def _json(content: object, status: int = 200) -> Response:
    return Response(json.encode(content), status, media_type="application/json")


async def _read(request: Request, shape: type[Body]) -> Body:
    body = b""
    try:
        async for part in request.stream():
            body += part
            if len(body) > MAX_BODY_BYTES:
                raise HTTPException(413, f"the body is over {MAX_BODY_BYTES} bytes")
        return json.decode(body or b"{}", type=shape)
    except (DecodeError, UnicodeError, RecursionError, ClientDisconnect) as error:
        hint = '; send {"verdict": "anomaly"}, "normal" or "unsure"' if shape is VerdictBody else ""
        raise HTTPException(400, f"{error}{hint}") from error


def _seconds(request: Request, name: str, default: float) -> float:
    try:
        return json.decode(text, type=float) if (text := request.query_params.get(name)) else default
    except DecodeError as error:
        raise HTTPException(400, f"{name} is not a number of seconds") from error


async def _from_service(read: Callable[[Asked], Found] | None, asked: Asked) -> Found:
    """For what must be read from Kafka, which takes a thread and may fail."""
    if read is None:
        raise HTTPException(404, "this console runs without Kafka, so it does not keep that")
    try:
        return await run_in_threadpool(read, asked)
    except (UserError, Unreachable) as error:
        raise HTTPException(503 if isinstance(error, Unreachable) else 404, str(error)) from error


class QueueApi:
    """Reads come from the board. Acts go to `submit`, and show once the desk has answered."""

    def __init__(self, board: Board, backend: Backend) -> None:
        self._board, self._backend = board, backend
        self._readback = asyncio.Lock()  # one at a time, as each takes CPU and memory from detection

    async def page(self, request: Request) -> Response:
        return HTMLResponse(render_page())

    async def queue(self, request: Request) -> Response:
        items = self._board.queue_json()

        async def parts() -> AsyncIterator[bytes]:
            yield b"["
            for at in range(0, len(items), ITEMS_PER_WRITE):
                yield (b"," if at else b"") + b",".join(items[at : at + ITEMS_PER_WRITE])
            yield b"]"

        return StreamingResponse(parts(), media_type="application/json")

    async def item(self, request: Request) -> Response:
        return Response(self._find(request), media_type="application/json")

    async def changes(self, request: Request) -> Response:
        query = request.query_params
        try:
            cursor = int(query.get("cursor", 0))
        except ValueError as error:
            raise HTTPException(400, "the cursor is not a whole number") from error
        changes = self._board.changes(query.get("board", ""), cursor)
        return _json(structs.asdict(changes) | self._backend.state())

    async def sources(self, request: Request) -> Response:
        return _json(self._board.source_rows())

    async def scores(self, request: Request) -> Response:
        return _json(self._board.scores(request.query_params.getlist("source")))

    async def events(self, request: Request) -> Response:
        since, until = _seconds(request, "since", -math.inf), _seconds(request, "until", math.inf)
        query = EventQuery(since, until, request.query_params.get("place", ""), MAX_EVENTS + 1)
        events = await _from_service(self._backend.events, query)
        return _json({"events": events[-MAX_EVENTS:], "more": len(events) > MAX_EVENTS})

    async def export(self, request: Request) -> Response:
        async with self._readback:
            found = await _from_service(self._backend.export, self._subject(request))
        headers = {
            "Content-Disposition": "attachment",
            "X-Warnings": quote("; ".join(found.warnings), safe=" ,;'"),
        }
        return Response(found.csv, headers=headers, media_type="text/csv")

    async def quality(self, request: Request) -> Response:
        async with self._readback:
            now = time.time()
            report = await _from_service(self._backend.quality, now - _seconds(request, "seconds", QUALITY_S))
        return _json(report._asdict() | {"now": now})

    async def verdict(self, request: Request) -> Response:
        body, item = await _read(request, VerdictBody), self._subject(request)
        if body.id not in (None, item.id):
            raise HTTPException(400, "the body's id differs from the one in the path")
        return await self._answer(Verdict(verdict=body.verdict, **body.fields(item)), item)

    async def acknowledge(self, request: Request) -> Response:
        body, item = await _read(request, AcknowledgeBody), self._subject(request)
        return await self._answer(Acknowledge(undo=body.undo, **body.fields(item)), item)

    async def accept(self, request: Request) -> Response:
        body, item = await _read(request, AcceptBody), self._subject(request)
        if not body.undo and (refusal := answers.why_not_acceptable(item)):
            raise HTTPException(409, refusal)
        accept = Accept(episodes=item.episodes, sources=item.sources, undo=body.undo, **body.fields(item))
        return await self._answer(accept, item)

    async def shelve(self, request: Request) -> Response:
        body = await _read(request, ShelveBody)
        try:
            span = Span() if body.span is None else Span.parse(body.span)
        except UserError as error:
            raise HTTPException(400, str(error)) from error
        standing = next((it for it in self._board.shelves() if it.source == body.source), None)
        if standing and body.replaces not in (None, standing.act):
            raise HTTPException(409, f"{standing.by or 'someone else'} has shelved {body.source} since")
        shelve = Shelve(
            source=body.source,
            seconds=span.seconds,
            rows=span.rows,
            by=body.by or "",
            time=time.time(),
            act=body.act,
        )
        response = await self._send(shelve)
        self._board.expect_shelve(shelve)
        return response

    async def _answer(self, answer: Answer, item: Item) -> Response:
        """The desk checks again, for answers that cross on their way."""
        if conflict := answers.conflict(answer, item.history, item.worsened):
            raise HTTPException(409, conflict)
        return await self._send(answer)

    def _find(self, request: Request) -> bytes:
        item_id = request.path_params["id"]
        if (found := self._board.item_json(item_id)) is None:
            raise HTTPException(404, f"no item has the id {item_id!r}; /api/queue lists them")
        return found

    def _subject(self, request: Request) -> Item:
        return json.decode(self._find(request), type=Item)

    async def _send(self, feedback: Feedback) -> Response:
        try:
            await run_in_threadpool(self._backend.submit, feedback)
        except Refused as error:
            raise HTTPException(409, str(error)) from error
        except Exception as error:  # whatever the cause, the analyst must hear that it may not be recorded
            log.warning("could not record %s: %r", type(feedback).__name__.lower(), error)
            raise HTTPException(503, f"not confirmed, try again: {error}") from error
        return _json(feedback)


def _metrics(request: Request) -> Response:
    encode, content_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(REGISTRY), headers={"Content-Type": content_type})


def _probe(path: str, passes: Callable[[], bool], failure: str) -> Route:
    # Async, so that acts waiting on a dead broker cannot take the threads that a probe would need.
    async def answer(request: Request) -> Response:
        return PlainTextResponse("ok\n") if passes() else PlainTextResponse(f"{failure}\n", 503)

    return Route(path, answer)


async def _refusal(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    response = _json({"error": error.detail}, error.status_code)
    response.headers.update(PRIVATE | dict(error.headers or {}))
    return response


def build_app(token: str, board: Board, backend: Backend) -> Starlette:
    def guarded(method: str, path: str, handler: Handler) -> Route:
        async def answer(request: Request) -> Response:
            check_access(request, token)
            response = await handler(request)
            response.headers.update(PRIVATE)
            return response

        return Route(path, answer, methods=[method])

    api = QueueApi(board, backend)
    routes = [
        Route("/metrics", _metrics),
        _probe("/healthz", backend.healthy, "stalled"),
        _probe("/readyz", backend.ready, "not ready"),
        guarded("GET", "/", api.page),
        guarded("GET", "/api/queue", api.queue),
        guarded("GET", "/api/queue/{id}", api.item),
        guarded("GET", "/api/queue/{id}/export", api.export),
        guarded("GET", "/api/quality", api.quality),
        guarded("GET", "/api/changes", api.changes),
        guarded("GET", "/api/sources", api.sources),
        guarded("GET", "/api/scores", api.scores),
        guarded("GET", "/api/events", api.events),
        guarded("POST", "/api/queue/{id}/verdict", api.verdict),
        guarded("POST", "/api/queue/{id}/acknowledge", api.acknowledge),
        guarded("POST", "/api/queue/{id}/accept", api.accept),
        guarded("POST", "/api/shelve", api.shelve),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _refusal})
