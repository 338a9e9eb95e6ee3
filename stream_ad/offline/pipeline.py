"""Detector and desk with no broker between them, and the budget counted in event time."""

import math
from collections.abc import Iterable

from stream_ad.detect.detector import Detector, Output, Scored
from stream_ad.errors import UserError
from stream_ad.records import Accept, Event, Feedback, Frame, Item, Shelve
from stream_ad.settings import Span
from stream_ad.triage.desk import Desk


class Pipeline:
    """Each method returns the new revisions of items."""

    def __init__(self, detector: Detector, desk: Desk, keep_scores: bool = False) -> None:
        self.detector, self.desk = detector, desk
        self.now = -math.inf
        self.scores: dict[str, list[Scored]] = {}
        self.events: list[Event] = []  # the event log; a caller that runs for long empties it
        self._keep_scores = keep_scores

    def step(self, frames: Iterable[Frame], baseline: Span | None = None) -> list[Item]:
        return self._route(self.detector.step(frames, self.now, baseline))

    def give(self, feedback: Feedback) -> list[Item]:
        items = self.desk.step([feedback], self.now) if self.now > -math.inf else []
        if isinstance(feedback, Accept | Shelve):
            items += self._route(self.detector.apply(feedback))
        return items

    def finish(self) -> list[Item]:
        items = self._route(self.detector.flush())
        return items + (self.desk.flush(self.now) if self.now > -math.inf else [])

    def _route(self, output: Output) -> list[Item]:
        for source, reason in output.refused.items():
            raise UserError(f"{source}: {reason}")
        items = []
        self.events += output.events
        # One step may cover hours, so the desk meets each episode at the time that it would have come.
        for episode in sorted(output.episodes, key=lambda it: max(it.raised, it.end)):
            self.now = max(self.now, episode.raised, episode.end)
            items += self.desk.step([episode], self.now)
        for scored in output.scored:
            self.now = max(self.now, float(scored.times[-1]))
            if self._keep_scores:
                self.scores.setdefault(scored.source, []).append(scored)
        return items + (self.desk.step([], self.now) if output.scored else [])
