"""The chaos trial's analyst, who answers just before each blow and looks for the effects after it."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable

from replay.bench.service.chaos_feed import SPARE, STEPPED
from replay.bench.service.rig import wait_for
from stream_ad.records import Accept, Feedback, Item, Shelve, Verdict
from stream_ad.service.client import follow_queue, send_feedback
from stream_ad.service.kafka import Consumer
from stream_ad.service.monitoring.reports import Report, decode_report
from stream_ad.service.settings import KafkaSettings

log = logging.getLogger(__name__)

_EFFECT_S = 90
_SHELVE_S = 1e6  # it ends only by being undone
_RECENT_S = 5


class Analyst:
    def __init__(self, kafka: KafkaSettings) -> None:
        self.stop = threading.Event()
        self.items: dict[str, Item] = {}
        self.given: list[Feedback] = []
        self.without_effect = Counter[str]()
        self._kafka = kafka
        self._accepted = self._shelved = False

    def follow(self) -> None:
        for item in follow_queue(self._kafka, self.stop):
            self.items[item.id] = item

    def stepped_items(self) -> list[Item]:
        return [it for it in self._alerts() if STEPPED in it.sources]

    def answer(self) -> None:
        """A verdict; an accept or its undoing; a shelve or its undoing. The audit tells them by note."""
        stepped, judged = self.stepped_items()[0], {it.id for it in self.given if isinstance(it, Verdict)}
        self._accepted, self._shelved = not self._accepted, not self._shelved
        answers: list[Feedback] = [
            Accept(
                id=stepped.id,
                episodes=stepped.episodes,
                sources=[STEPPED],
                undo=not self._accepted,
                note=f"accept {len(self.given)}",
            ),
            Shelve(source=SPARE, seconds=_SHELVE_S * self._shelved, time=time.time()),
        ]
        waiting = [it for it in self._alerts() if it.id not in judged and it.id != stepped.id]
        answers += [Verdict(id=it.id, verdict="anomaly", note=f"verdict {len(judged)}") for it in waiting[:1]]
        send_feedback(self._kafka, *answers)
        self.given += answers

    def look_for_effects(self) -> None:
        def is_as_accepted() -> bool:
            item = self.stepped_items()[0]
            return (item.accepted, item.state) == (self._accepted, "closed" if self._accepted else "open")

        self._expect("accepts", is_as_accepted)
        self._expect("shelves", lambda: self._spare_state() == ("shelved" if self._shelved else "scoring"))

    def _expect(self, kind: str, effect: Callable[[], bool]) -> None:
        try:
            wait_for(effect, _EFFECT_S, every_s=0.3)
        except TimeoutError:
            log.warning("the last of the %s had no effect", kind)
            self.without_effect[kind] += 1

    def _alerts(self) -> list[Item]:
        items = list(self.items.values())
        return [
            it for it in items if it.priority == "alert" and it.kind != "data-quality" and not it.merged_into
        ]

    def _spare_state(self) -> str | None:
        with Consumer(self._kafka) as consumer:
            recent = consumer.offsets_at(
                consumer.partitions(self._kafka.topics.fleet), time.time() - _RECENT_S
            )
            reports = [it for it in map(decode_report, consumer.read(recent)) if isinstance(it, Report)]
        return next(
            (it.state for report in reports[::-1] for it in report.sources if it.source == SPARE), None
        )
