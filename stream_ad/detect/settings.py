"""The detector's settings."""

from dataclasses import dataclass
from typing import Literal

from stream_ad.errors import UserError
from stream_ad.settings import Span, setting
from stream_ad.telemetry.role_settings import RoleSettings

DEFAULT_BASELINE = Span(seconds=300, rows=400)
_STRICTNESS = {"low": 2.0, "normal": 1.0, "high": 0.5}


@dataclass(frozen=True)
class DetectorSettings(RoleSettings):
    baseline: Span | None = setting(
        None,
        "How much of a new source its usual movement is learnt from: 60s, 10m, 2h or a number of rows. "
        "[default: 5m, and at least 400 rows]",
        metavar="SPAN",
    )
    sensitivity: Literal["low", "normal", "high"] = setting(
        "normal", "How large an event must be to alert: low doubles the sizes, high halves them. Limits stay."
    )
    candidate_share: float = setting(0.2, "The share of windows, by rolling score, passed on as candidates.")
    grace_s: float = setting(1.0, "Seconds to wait for a record that is out of order.", flag="grace")
    max_sources: int = setting(10_000, "The most sources that one partition or one scan may hold.")

    @property
    def baseline_span(self) -> Span:
        return self.baseline or DEFAULT_BASELINE

    @property
    def strictness(self) -> float:
        """The factor on the sizes that alert."""
        return _STRICTNESS[self.sensitivity]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.candidate_share < 1:
            raise UserError("--candidate-share must lie between 0 and 1, such as 0.2")
        if self.grace_s < 0:
            raise UserError("--grace cannot be negative")
