import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

from stream_ad.console.backend import Backend
from stream_ad.console.board import Board
from stream_ad.console.server import serve
from stream_ad.console.settings import HttpSettings
from tests.console.browser_support import browser, other_page, page  # noqa: F401
from tests.triage.support import Queue


@pytest.fixture
def start_console():
    """Start a real server on a free port. What it submits lands in `sent`, unless `submit` is given."""
    with ExitStack() as stack:

        def start(token="", submit=None, **offers):
            console = SimpleNamespace(board=Board(), sent=[], ready=True, stages=[])
            backend = Backend(
                submit or console.sent.append,
                lambda: True,
                lambda: console.ready,
                lambda: console.stages,
                **offers,
            )
            console.url = stack.enter_context(
                serve(HttpSettings("127.0.0.1:0", token), console.board, backend)
            )
            console.http = stack.enter_context(
                httpx.Client(base_url=console.url, trust_env=False, verify=False)
            )
            return console

        yield start


@pytest.fixture
def console(start_console):
    return start_console()


@pytest.fixture
def desk(start_console):
    """A console before a real desk. While `paused`, acts wait as they would in Kafka."""
    queue, lock, waiting = Queue(), threading.Lock(), []

    def send(*inbox):
        with lock:
            waiting.extend(inbox)
            if not console.paused:
                console.board.put_items(queue.send(*waiting, at=time.time()))
                console.board.put_desk(queue.desk.status(time.time()))
                waiting.clear()

    console = start_console(submit=send)
    console.paused, console.send, console.queue = False, send, queue
    return console
