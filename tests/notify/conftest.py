import json
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest


@pytest.fixture
def start_hook():
    """A webhook on loopback. It keeps the `posts` that it took, and answers with its `status`."""
    with ExitStack() as stack:

        def start():
            class Handler(BaseHTTPRequestHandler):
                def do_POST(self):
                    body, status = (
                        json.loads(self.rfile.read(int(self.headers["Content-Length"]))),
                        hook.status,
                    )
                    (hook.posts if status == 200 else hook.refused).append((self.headers, body))
                    self.send_response(status)
                    self.send_header("Location", "/elsewhere")
                    self.end_headers()

                def log_message(self, *_):
                    pass

            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            threading.Thread(target=server.serve_forever, args=(0.05,)).start()
            stack.callback(server.shutdown)
            url = f"http://127.0.0.1:{server.server_port}/s3cret"
            hook = SimpleNamespace(url=url, status=200, posts=[], refused=[])
            return hook

        yield start
