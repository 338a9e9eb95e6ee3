from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

from stream_ad.console.board import Board
from stream_ad.console.server import serve
from stream_ad.console.settings import HttpSettings
from tests.console.browser_support import browser, page  # noqa: F401


@pytest.fixture
def start_console():
    """Start a real server on a free port. What it submits lands in `sent`, unless `submit` is given."""
    with ExitStack() as stack:

        def start(token="", submit=None):
            console = SimpleNamespace(board=Board(), sent=[], ready=True)
            settings = HttpSettings("127.0.0.1:0", token)
            console.url = stack.enter_context(
                serve(
                    settings,
                    console.board,
                    submit or console.sent.append,
                    lambda: True,
                    lambda: console.ready,
                )
            )
            console.http = stack.enter_context(
                httpx.Client(base_url=console.url, trust_env=False, verify=False)
            )
            return console

        yield start


@pytest.fixture
def console(start_console):
    return start_console()
