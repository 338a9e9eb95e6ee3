import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import yaml

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def tool(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    return found or pytest.skip(f"{names[0]} is not on PATH")


def read_yaml(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def rules():
    return [rule for group in read_yaml("prometheus/rules.yml")["groups"] for rule in group["rules"]]


def dashboard_queries():
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel.get("targets", [])]


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def get(address, path, **params):
    return httpx.get(f"http://{address}{path}", params=params, trust_env=False, verify=False, timeout=30)


def eventually(probe, seconds=120, what="it"):
    """The first true result of `probe`."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(httpx.TransportError):
            if result := probe():
                return result
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.2)


@contextmanager
def server(command, address, ready_path):
    """Its log goes to the test's captured output."""
    with subprocess.Popen(command) as process:
        try:
            eventually(lambda: process.poll() is not None or get(address, ready_path).is_success)
            assert process.poll() is None
            yield address
        finally:
            process.kill()
