"""The routes: the page, the queue and the acts on it, metrics and health."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated, TypeVar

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
from stream_ad.console.board import Board
from stream_ad.console.page import render_page
from stream_ad.errors import UserError
from stream_ad.records import Accept, Acknowledge, Feedback, Item, Judgement, Shelve, Verdict
from stream_ad.settings import Span

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 64 * 1024
ITEMS_PER_WRITE = 50
PRIVATE = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

Handler = Callable[[Request], Awaitable[Response]]


class Signed(Struct, kw_only=True):
    by: Annotated[str, Meta(max_length=200)] | None = None


class VerdictBody(Signed):
    verdict: Judgement | None
    note: Annotated[str, Meta(max_length=10_000)] | None = None
    id: str | None = None


class AcceptBody(Signed, forbid_unknown_fields=True):  # a misspelt "undo" must not accept
    undo: bool = False


class ShelveBody(Signed, rename={"span": "for"}):
    source: Annotated[str, Meta(min_length=1, max_length=1000)]
    span: Annotated[str, Meta(max_length=12)] | None


Body = TypeVar("Body", bound=Signed)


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


class QueueApi:
    """Reads come from the board. Acts go to `submit`, and show once the desk has answered."""

    def __init__(self, board: Board, submit: Callable[[Feedback], None], ready: Callable[[], bool]) -> None:
        self._board, self._submit, self._ready = board, submit, ready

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
        return _json(structs.asdict(changes) | {"ready": self._ready()})

    async def sources(self, request: Request) -> Response:
        return _json(self._board.sources())

    async def scores(self, request: Request) -> Response:
        return _json(self._board.scores(request.query_params.getlist("source")))

    async def verdict(self, request: Request) -> Response:
        body, item = await _read(request, VerdictBody), self._subject(request)
        if body.id not in (None, item.id):
            raise HTTPException(400, "the body's id differs from the one in the path")
        return await self._send(
            Verdict(id=item.id, verdict=body.verdict, by=body.by or "", note=body.note or "")
        )

    async def acknowledge(self, request: Request) -> Response:
        body, item = await _read(request, Signed), self._subject(request)
        return await self._send(Acknowledge(id=item.id, by=body.by or ""))

    async def accept(self, request: Request) -> Response:
        body, item = await _read(request, AcceptBody), self._subject(request)
        return await self._send(
            Accept(id=item.id, episodes=item.episodes, sources=item.sources, undo=body.undo, by=body.by or "")
        )

    async def shelve(self, request: Request) -> Response:
        body = await _read(request, ShelveBody)
        try:
            span = Span() if body.span is None else Span.parse(body.span)
        except UserError as error:
            raise HTTPException(400, str(error)) from error
        return await self._send(
            Shelve(source=body.source, seconds=span.seconds, rows=span.rows, by=body.by or "")
        )

    def _find(self, request: Request) -> bytes:
        item_id = request.path_params["id"]
        if (found := self._board.item_json(item_id)) is None:
            raise HTTPException(404, f"no item has the id {item_id!r}; /api/queue lists them")
        return found

    def _subject(self, request: Request) -> Item:
        return json.decode(self._find(request), type=Item)

    async def _send(self, feedback: Feedback) -> Response:
        try:
            await run_in_threadpool(self._submit, feedback)
        except Exception as error:  # whatever the cause, the analyst must hear that it was not recorded
            log.warning("could not record %s: %r", type(feedback).__name__.lower(), error)
            raise HTTPException(503, f"not recorded, try again: {error}") from error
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


def build_app(
    token: str,
    board: Board,
    submit: Callable[[Feedback], None],
    healthy: Callable[[], bool],
    ready: Callable[[], bool],
) -> Starlette:
    def guarded(method: str, path: str, handler: Handler) -> Route:
        async def answer(request: Request) -> Response:
            check_access(request, token)
            response = await handler(request)
            response.headers.update(PRIVATE)
            return response

        return Route(path, answer, methods=[method])

    api = QueueApi(board, submit, ready)
    routes = [
        Route("/metrics", _metrics),
        _probe("/healthz", healthy, "stalled"),
        _probe("/readyz", ready, "not ready"),
        guarded("GET", "/", api.page),
        guarded("GET", "/api/queue", api.queue),
        guarded("GET", "/api/queue/{id}", api.item),
        guarded("GET", "/api/changes", api.changes),
        guarded("GET", "/api/sources", api.sources),
        guarded("GET", "/api/scores", api.scores),
        guarded("POST", "/api/queue/{id}/verdict", api.verdict),
        guarded("POST", "/api/queue/{id}/acknowledge", api.acknowledge),
        guarded("POST", "/api/queue/{id}/accept", api.accept),
        guarded("POST", "/api/shelve", api.shelve),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _refusal})
