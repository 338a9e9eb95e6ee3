import json
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from replay.bench.service.rig import fetch, wait_for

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


@contextmanager
def server(command, address):
    """Prometheus or Alertmanager. Its log goes to the test's captured output."""
    with subprocess.Popen([*command, f"--web.listen-address={address}"]) as process:
        try:
            wait_for(lambda: process.poll() is not None or fetch(f"http://{address}/-/ready"))
            assert process.poll() is None
            yield
        finally:
            process.kill()
