"""The one page behind the console and the report, with its styles and scripts inline."""

import base64
import functools
import hashlib
from importlib.resources import files
from string import Template

from msgspec import json

STYLES = ["vendor/uPlot.min.css", "console.css", "diagnosis.css"]
# Joined into one script, so that a saved report needs no other file. Each may use those before it.
SCRIPTS = [
    "vendor/uPlot.iife.min.js",
    "format.js",
    "dom.js",
    "store.js",
    "list.js",
    "chart.js",
    "acts.js",
    "export.js",
    "history.js",
    "diagnosis.js",
    "item.js",
    "overview.js",
    "queue.js",
    "fleet.js",
    "events.js",
    "quality.js",
    "app.js",
]


def _read(*names: str) -> str:
    folder = files("stream_ad.console") / "static"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


def _allow(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


@functools.cache
def _assets() -> dict[str, str]:
    style, script = _read(*STYLES), _read(*SCRIPTS)
    script = f"/*\n{_read('vendor/uPlot.LICENSE')}*/\n{script}"  # a report is a copy of uPlot too
    policy = (
        f"default-src 'none'; script-src {_allow(script)}; style-src {_allow(style)}; "
        "img-src data:; connect-src 'self'; base-uri 'none'; form-action 'none'"
    )
    return {"style": style, "script": script, "policy": policy}


def render_page(recording: object = None) -> str:
    """The live console, or with `recording` a report that shows it and asks no server."""
    # With no "<", nothing in the data can end its script element.
    data = json.encode(recording).decode().replace("<", "\\u003c")
    return Template(_read("index.html")).substitute(_assets(), recording=data)
