"""Detector, area stage and desk with no broker between them, and the budget counted in event time."""

import math
from collections.abc import Iterable, Sequence

from stream_ad.area.stage import AreaStage
from stream_ad.detect.detector import Detector, Output, Scored
from stream_ad.errors import UserError
from stream_ad.records import Accept, Episode, Event, Feedback, Frame, Item, Shelve, SourceStatus
from stream_ad.settings import Span
from stream_ad.triage.desk import Desk


class Pipeline:
    """Each method returns the new revisions of items."""

    def __init__(self, detector: Detector, desk: Desk, keep_scores: bool = False) -> None:
        self.detector, self.desk = detector, desk
        self.area = AreaStage(detector.settings, detector.bundle)
        self.now = -math.inf
        self.scores: dict[str, list[Scored]] = {}
        self.events: list[Event] = []  # the event log; a caller that runs for long empties it
        self._keep_scores = keep_scores
        self._first_source: str | None = None
        self._tampering: dict[str, Episode] = {}  # the last revisions, for the scores

    def expect(self, frame: Frame) -> Frame:
        """A caller that holds frames back shows them here first, so that no source seems alone."""
        self._first_source = self._first_source or frame.source
        if frame.source != self._first_source:
            self.detector.expect_others()
        return frame

    def step(self, frames: Iterable[Frame], baseline: Span | None = None) -> list[Item]:
        output = self.detector.step(map(self.expect, frames), self.now, baseline)
        return self._route(output, self.area.step(output.summaries))

    def give(self, feedback: Feedback) -> list[Item]:
        items = self.desk.step([feedback], self.now) if self.now > -math.inf else []
        if isinstance(feedback, Accept | Shelve):
            output = self.detector.apply(feedback)
            items += self._route(output, self.area.step(output.summaries) + self.area.apply(feedback))
        return items

    def finish(self) -> list[Item]:
        output = self.detector.flush()
        items = self._route(output, self.area.step(output.summaries) + self.area.flush())
        for episode in self._tampering.values():
            for scored in self.scores.get(episode.source, []):
                is_over = (scored.times > episode.end) & (episode.state == "closed")
                scored.alert[(scored.times >= episode.raised) & ~is_over] = True
        return items + (self.desk.flush(self.now) if self.now > -math.inf else [])

    def status(self) -> list[SourceStatus]:
        placements = self.area.placements()
        return [
            placements[it.source].shown_in(it) if it.source in placements else it
            for it in self.detector.status()
        ]

    def _route(self, output: Output, tampering: Sequence[Episode]) -> list[Item]:
        for source, reason in output.refused.items():
            raise UserError(f"{source}: {reason}")
        items = []
        self.events += output.events
        self._tampering.update((it.id, it) for it in tampering if self._keep_scores)
        # One step may cover hours, so the desk meets each episode at the time that it would have come.
        for episode in sorted([*output.episodes, *tampering], key=lambda it: max(it.raised, it.end)):
            self.now = max(self.now, episode.raised, episode.end)
            items += self.desk.step([episode], self.now)
        for scored in output.scored:
            self.now = max(self.now, float(scored.times[-1]))
            if self._keep_scores:
                self.scores.setdefault(scored.source, []).append(scored)
        return items + (self.desk.step([], self.now) if output.scored else [])
