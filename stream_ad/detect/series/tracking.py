"""An open episode, and what every monitor does with its own: revise, close, set aside and reopen them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from stream_ad.detect.context import Context
from stream_ad.detect.leading import MOST_CHANNELS
from stream_ad.detect.series import evidence
from stream_ad.features.extractor import NEVER, Extractor
from stream_ad.features.history import KEPT_WINDOWS
from stream_ad.features.summary import END, SEEN
from stream_ad.records import Accept, Episode, Kind, episode_id

LEAD_IN = 24  # windows of evidence before the onset
YOUNG = KEPT_WINDOWS - LEAD_IN  # windows for which the onset is still in the history
TRACED = 240  # windows of evidence after the onset: two minutes of a PMU
FIRST_REVISION = 8  # windows. Later ones that only move `end` come at twice the age each
MOST_ASIDE = 16  # of a monitor's accepted episodes can be reopened
SHELVED = "shelved"  # in place of an item's id


class Look(NamedTuple):
    """A source at the window where its loop has stopped."""

    source: str
    extractor: Extractor
    limit: float  # of its scores
    context: Context

    def names(self, channels: Sequence[int]) -> list[str]:
        return [self.extractor.channels[channel].name for channel in channels[:MOST_CHANNELS]]

    def location(self, channels: Sequence[int]) -> list[str]:
        return list(
            dict.fromkeys(self.extractor.channels[it].pmu or self.source for it in channels[:MOST_CHANNELS])
        )

    def new_episode(self, kind: Kind, start: float, key: str = "", **fields: Any) -> Episode:
        """`key` tells it from others with the same start."""
        newest = self.extractor.history.newest
        blank = Episode(
            id=episode_id(self.source, start, key),
            revision=-1,
            source=self.source,
            priority="alert",
            kind=kind,
            state="open",
            start=start,
            raised=float(newest[SEEN]),
            end=float(newest[END]),
            channels=[],
            severity=1.0,
            summary="",
            model=self.context.bundle.version,
            space=evidence.SPACE,
        )
        return replace(blank, **fields)


class Tracked(Struct, kw_only=True):
    episode: Episode
    channels: list[int]
    onset: int  # window numbers
    sent: int = 0
    traced: list[int] = []
    traced_until: int = 0
    aside_for: str = ""  # the item that was accepted, or SHELVED

    @property
    def due(self) -> int:
        """The window of its next revision, should nothing happen."""
        return self.sent + max(FIRST_REVISION, self.sent - self.onset)

    def revise(self, **fields: Any) -> None:
        self.episode = replace(self.episode, **fields)

    def trace(self, look: Look, ranked: Sequence[int]) -> None:
        """While the onset is in the history the traces follow the ranking. After that they only grow."""
        extractor, history = look.extractor, look.extractor.history
        age, unseen = extractor.window - self.onset, extractor.window - self.traced_until
        if age <= YOUNG or not self.traced:
            self.traced, shown = list(dict.fromkeys(ranked)), history.last(min(age + LEAD_IN, KEPT_WINDOWS))
            traces, scores = evidence.traces(
                look.source, extractor, self.traced, shown, look.limit, detailed=True
            )
            self.revise(evidence=traces, scores=scores)
        elif age <= TRACED and 0 < unseen <= KEPT_WINDOWS:
            later = evidence.traces(
                look.source, extractor, self.traced, history.last(unseen), look.limit, detailed=True
            )
            self.episode = evidence.extended(self.episode, *later)
        self.traced_until = extractor.window
        # The desk compares an alert with dismissed ones as it arrives, so the vector stays that of its start.
        if self.episode.space and not self.episode.vector:
            since_onset = history.last(min(age + 1, KEPT_WINDOWS))
            change = evidence.largest_change(extractor, ranked[0], since_onset)
            self.revise(vector=evidence.vector(look.source, extractor, ranked[0], since_onset, change))

    def send(self, look: Look, **fields: Any) -> None:
        self.revise(revision=self.episode.revision + 1, **fields)
        self.revise(end=max(self.episode.end, self.episode.start), severity=round(self.episode.severity, 3))
        self.sent = look.extractor.window
        look.context.output.episodes.append(self.episode)


class Monitor(Struct):
    """Owns one sort of a source's episodes. A subclass narrows the two lists to its own `Tracked`."""

    open: list[Any] = []
    aside: list[Any] = []

    @property
    def due(self) -> int:
        """The window at which it wants a look, whatever the loop finds."""
        return min((tracked.due for tracked in self.open), default=NEVER)

    def refresh(self, tracked: Any, look: Look) -> None:
        """Bring an episode up to date, before it is sent."""

    def release(self, tracked: Any, look: Look) -> None:
        """An episode is no longer open."""

    def mute(self, tracked: Any, look: Look) -> None:
        """An episode was accepted, so the same trouble must not open another."""

    def unmute(self, tracked: Any, look: Look) -> None:
        """An accepted episode is open again."""

    def send(self, tracked: Any, look: Look, **fields: Any) -> None:
        self.refresh(tracked, look)
        tracked.send(look, **fields)

    def close(self, tracked: Any, look: Look, **fields: Any) -> None:
        self._take_out(tracked, look, **fields)
        self.release(tracked, look)

    def close_all(self, look: Look) -> None:
        for tracked in self.open:
            self.close(tracked, look)
        self.aside = []

    def report_open(self, look: Look) -> None:
        """Bring `end` up to date, as the input is over."""
        for tracked in self.open:
            self.send(tracked, look)

    def accepted(self) -> list[Any]:
        return [tracked for tracked in self.aside if tracked.aside_for != SHELVED]

    def drop_aside(self, tracked: Any) -> None:
        self.aside = [other for other in self.aside if other is not tracked]

    def accept(self, act: Accept, look: Look) -> None:
        if act.undo:
            for tracked in [it for it in reversed(self.aside) if it.aside_for == act.id]:
                self.unmute(tracked, look)
                self._reopen(tracked, look)
            return
        for tracked in [it for it in self.open if it.episode.id in act.episodes]:
            self.close(tracked, look)
            self.mute(tracked, look)
            tracked.aside_for = act.id
            self.aside.append(tracked)

    def shelve(self, look: Look) -> None:
        for tracked in self.open:
            self._take_out(tracked, look)
            tracked.aside_for = SHELVED
            self.aside.append(tracked)

    def end_shelving(self, look: Look, undone: bool) -> None:
        """If the shelve was `undone`, its episodes go on. If it ran out, what still holds is news."""
        for tracked in [it for it in self.aside if it.aside_for == SHELVED]:
            if undone:
                self._reopen(tracked, look)
            else:
                self.drop_aside(tracked)
                self.release(tracked, look)

    def _take_out(self, tracked: Any, look: Look, **fields: Any) -> None:
        self.open = [other for other in self.open if other is not tracked]
        self.send(tracked, look, state="closed", **fields)

    def _reopen(self, tracked: Any, look: Look) -> None:
        self.drop_aside(tracked)
        tracked.aside_for = ""
        self.open.append(tracked)
        tracked.send(look, state="open")
