"""Streaming anomaly detection for power-grid telemetry. docs/python.md describes these names."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stream_ad.api.monitor import Monitor
    from stream_ad.api.scanning import Scan, scan
    from stream_ad.errors import UserError

__all__ = ["Monitor", "Scan", "UserError", "scan"]

# They load NumPy and the detector, which the light commands do without.
_HOMES = {"Monitor": "api.monitor", "Scan": "api.scanning", "scan": "api.scanning", "UserError": "errors"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"{__name__}.{_HOMES[name]}:{name}")
