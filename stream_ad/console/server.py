"""The web server, in a thread beside the stream."""

import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from stream_ad.console.api import build_app
from stream_ad.console.backend import Backend
from stream_ad.console.board import Board
from stream_ad.console.settings import HttpSettings
from stream_ad.errors import UserError

log = logging.getLogger(__name__)

SHUTDOWN_S = 2


def _listen(settings: HttpSettings) -> socket.socket:
    host, port = settings.address
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno).lower() if error.errno and error.errno > 0 else "unknown host"
        raise UserError(
            f"cannot listen on {settings.http}: {cause}; choose another address with --http HOST:PORT"
        ) from error


@contextmanager
def serve(settings: HttpSettings, board: Board, backend: Backend) -> Iterator[str]:
    """Serve while the block runs, and yield the console's URL."""
    config = uvicorn.Config(
        build_app(settings.token, board, backend),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=SHUTDOWN_S,
    )
    server = uvicorn.Server(config)
    with _listen(settings) as listener:
        # Headers and body go out as two writes, and the second must not wait for a delayed ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://{settings.http.rpartition(':')[0]}:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), name="console", daemon=True)
        thread.start()
        log.info("console at %s", url)
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join(SHUTDOWN_S + 1)
