"""What the console asks of the process that it runs in."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from stream_ad.records import Event, Feedback, Item
from stream_ad.service.events import EventQuery
from stream_ad.service.monitoring.pipeline import StageStatus
from stream_ad.service.readback.export import CONSOLE_LIMITS, Export, export_item
from stream_ad.service.readback.quality import QualityReport, read_quality
from stream_ad.service.readback.telemetry import Feed

if TYPE_CHECKING:
    from stream_ad.service.worker import Worker


@dataclass(frozen=True)
class Backend:
    """`healthy`, `ready` and `stages` must not block. The others are called from a worker thread, and may."""

    submit: Callable[[Feedback], None]  # raises `Refused`, or anything else if it may not have been recorded
    healthy: Callable[[], bool]
    ready: Callable[[], bool]
    stages: Callable[[], Sequence[StageStatus]] = tuple
    events: Callable[[EventQuery], list[Event]] | None = None
    export: Callable[[Item], Export] | None = None
    quality: Callable[[float], QualityReport] | None = None  # since a Unix time

    @classmethod
    def of(cls, worker: "Worker", feed: Feed) -> "Backend":
        return cls(
            worker.submit,
            worker.healthy,
            worker.ready,
            worker.pipeline,
            worker.events,
            export=partial(export_item, feed, limits=CONSOLE_LIMITS),
            quality=partial(read_quality, feed, patience_s=CONSOLE_LIMITS.patience_s),
        )

    def state(self) -> dict[str, object]:
        """What a page needs to tell how old its data are, and which views to offer."""
        offers = {"events": self.events, "export": self.export, "quality": self.quality}
        return {
            "now": time.time(),
            "ready": self.ready(),
            "stages": self.stages(),
            "offers": [name for name, offer in offers.items() if offer],
        }
