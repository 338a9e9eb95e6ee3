"""The detector's work on a source whose records are independent rows."""

import hashlib
import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from stream_ad.detect.context import Context, Scored, Work
from stream_ad.detect.cut import RollingCut
from stream_ad.detect.leading import TRACED_CHANNELS, printable, rank
from stream_ad.detect.source import Countdown, Facts, Source
from stream_ad.features.limits import WORSE
from stream_ad.frames import joined
from stream_ad.model.rows import RowModel, RowModelState
from stream_ad.model.settings import TrainSettings
from stream_ad.records import (
    Accept,
    Episode,
    Flags,
    Floats,
    Frame,
    Layout,
    Priority,
    Shelve,
    State,
    Trace,
    episode_id,
)

SPAN = 16  # rows; the best candidate among them goes to the desk
HEARTBEAT = 64 * SPAN  # rows between the revisions of an open alert
LEAST_BASELINE = 20  # rows; fewer train no network
MOST_BASELINE = 100_000  # bounds a snapshot, and the pause for training
MOST_ACCEPTED = 16  # items
ALIKE_SHARE = 0.35  # of an accepted row's length, within which another is like it; as the desk has it
TAIL_S = 10.0  # rows have no rhythm to fall silent from, but their last span must not wait for ever


class ScoredRow(Struct):
    """A row that an episode is about."""

    row: Frame
    number: int
    score: float


class Alarm(Struct):
    """Rows above the alert limit, with no calm span between them."""

    first: ScoredRow
    peak: ScoredRow
    end: float  # the time and the number of the last
    last: int
    rows: int = 1
    reopened: int = 0

    @property
    def id(self) -> str:
        return episode_id(self.first.row.source, float(self.first.row.times[0]), f"row {self.first.number}")

    @classmethod
    def of(cls, scored_row: ScoredRow) -> "Alarm":
        return cls(scored_row, scored_row, float(scored_row.row.times[0]), scored_row.number)


class _Draft(NamedTuple):
    priority: Priority
    state: State
    alarm: Alarm


class RowSource(Source, tag="rows", kw_only=True, dict=True):
    layout: Layout
    own_model: RowModelState | None = None  # trained on the baseline, for want of a bundle that fits
    learning: list[Frame] = field(default_factory=list)
    time: float | None = None
    best: ScoredRow | None = None  # of the present span
    alarm: Alarm | None = None
    accepted: dict[str, Alarm] = field(default_factory=dict)  # by item
    shelved_alarm: Alarm | None = None

    def row_model(self, context: Context) -> RowModel | None:
        if self.own_model and "opened" not in self.__dict__:
            self.__dict__["opened"] = RowModel.from_state(self.own_model)
        return context.bundle.row_model(self.layout) or self.__dict__.get("opened")

    def is_learning(self, context: Context) -> bool:
        return self.row_model(context) is None

    def facts(self) -> Facts:
        return Facts(channels=sum(map(len, self.layout)), time=self.time, alerting=self.alarm is not None)

    def has_timed_out(self, now: float) -> bool:
        return now - (self.heard or 0.0) > TAIL_S

    def time_out(self, context: Context) -> Work:
        self.heard = math.inf
        return self.work(context, final=True)

    def accept(self, act: Accept, context: Context) -> None:
        """Rows like the alarm's worst are normal from now on."""
        if act.undo and (alarm := self.accepted.pop(act.id, None)) and not self.alarm:
            self._reopen(alarm, context)
        elif not act.undo and self.alarm and self.alarm.id in act.episodes:
            self.accepted = dict([*self.accepted.items(), (act.id, self._close(context))][-MOST_ACCEPTED:])

    def shelve(self, act: Shelve, context: Context) -> None:
        was_shelved, self.shelved = bool(self.shelved), Countdown.of(act)
        if self.shelved and not was_shelved:
            self.shelved_alarm = self.alarm and self._close(context)
        elif was_shelved and not self.shelved and self.shelved_alarm:
            self._reopen(self.shelved_alarm, context)

    def take_settings(self, context: Context) -> None:
        if self.model_changed(context):
            self.cut = RollingCut.create()
        Source.take_settings(self, context)

    def _close(self, context: Context) -> Alarm:
        assert self.alarm
        alarm, self.alarm = self.alarm, None
        self._send([_Draft("alert", "closed", alarm)], context)
        return alarm

    def _reopen(self, alarm: Alarm, context: Context) -> None:
        self.alarm = replace(alarm, last=self.records - 1, reopened=alarm.reopened + 1)
        self._send([_Draft("alert", "open", self.alarm)], context)

    def _send(self, drafts: list[_Draft], context: Context) -> None:
        if drafts and (model := self.row_model(context)):
            context.output.episodes += _episodes(drafts, model, context)

    def _is_accepted(self, frame: Frame, scores: Floats, model: RowModel) -> Flags:
        accepted, above = np.zeros(len(frame), bool), np.flatnonzero(scores > 1)
        if self.accepted and len(above):
            vectors = model.vectors(frame.take(above))
            for alarm in self.accepted.values():
                known = model.vectors(joined([alarm.peak.row], model.layout))
                alike = np.linalg.norm(vectors - known, axis=1) <= ALIKE_SHARE * np.linalg.norm(known)
                accepted[above] |= alike & (scores[above] <= WORSE * alarm.peak.score)
        return accepted

    def work(self, context: Context, final: bool = False) -> Work:
        yield from ()  # rows have a model of their own, and share no batch
        drafts: list[_Draft] = []
        if self.inbox:
            frame, self.inbox, self.waiting = joined(self.inbox, self.layout), [], 0
            frame = self._past_baseline(self._past(self.shelved, frame), context)
            if len(frame) and (model := self.row_model(context)):
                drafts = self._judge(joined([frame], model.layout), model, context)
        if final and self.best:
            drafts.append(_Draft("review", "closed", Alarm.of(self.best)))
        if final and self.alarm:
            drafts.append(_Draft("alert", "open", self.alarm))
        self._send(drafts, context)

    def _past(self, span: Countdown, frame: Frame) -> Frame:
        """The rows of `frame` that come after what is left of `span`."""
        if not len(frame):
            return frame
        elapsed = np.cumsum(
            np.diff(frame.times, prepend=frame.times[0] if self.time is None else self.time).clip(0)
        )
        within = int(min(len(frame), max(span.rows, int(np.searchsorted(elapsed, span.seconds - 1e-6)))))
        if within:
            self.time = float(frame.times[within - 1])
        span.rows -= within
        span.seconds = span.seconds - float(elapsed[-1]) if within == len(frame) else 0.0
        return frame.take(slice(within, None))

    def _past_baseline(self, frame: Frame, context: Context) -> Frame:
        if self.row_model(context):
            return frame
        learnt = sum(map(len, self.learning))
        self.baseline.rows = max(self.baseline.rows, LEAST_BASELINE - learnt)
        rest = self._past(self.baseline, frame.take(slice(MOST_BASELINE - learnt)))
        within = min(len(frame), MOST_BASELINE - learnt) - len(rest)
        self.learning.append(frame.take(slice(within)))
        if within < len(frame):
            self.own_model = RowModel.fit([joined(self.learning, self.layout)], TrainSettings()).state()
            self.learning, self.baseline = [], Countdown()
        return frame.take(slice(within, None))

    def _judge(self, frame: Frame, model: RowModel, context: Context) -> list[_Draft]:
        scores = np.asarray(model.score(frame), np.float64) / model.limit
        cuts = self.cut.cuts(scores, context.settings.candidate_share, split_ties=True)
        alerts, candidates = (scores > 1) & ~self._is_accepted(frame, scores, model), scores > cuts
        context.counts["windows"] += len(frame)
        context.counts["candidates"] += int(candidates.sum())
        first_number, drafts = self.records - len(frame), []
        places = np.arange(first_number, self.records, dtype=float)
        context.output.scored.append(Scored(self.name, frame.times, places, scores, cuts, alerts))

        def scored_row(row: int) -> ScoredRow:
            return ScoredRow(frame.take(np.array([row])), first_number + row, float(scores[row]))

        eligible = np.where(candidates & ~alerts, scores, -np.inf)
        for stop in range(SPAN - first_number % SPAN, len(frame) + SPAN, SPAN):
            start = max(0, stop - SPAN)
            if len(above := start + np.flatnonzero(alerts[start:stop])):
                if self.alarm is None:
                    self.alarm = Alarm.of(scored_row(above[0]))
                    drafts.append(_Draft("alert", "open", self.alarm))
                peak = above[np.argmax(scores[above])]
                self.alarm = replace(
                    self.alarm,
                    peak=scored_row(peak) if scores[peak] > self.alarm.peak.score else self.alarm.peak,
                    end=float(frame.times[above[-1]]),
                    last=first_number + int(above[-1]),
                    rows=self.alarm.rows + int((first_number + above > self.alarm.last).sum()),
                )
            best = start + int(np.argmax(eligible[start:stop]))
            if eligible[best] > (self.best.score if self.best else -np.inf):
                self.best = scored_row(best)
            if stop <= len(frame):
                drafts += self._end_span(first_number + stop)
        self.time, self.score, self.threshold = float(frame.times[-1]), float(scores[-1]), float(cuts[-1])
        return drafts

    def _end_span(self, records: int) -> list[_Draft]:
        drafts = [_Draft("review", "closed", Alarm.of(self.best))] if self.best else []
        self.best = None
        if self.alarm and self.alarm.last < records - SPAN:
            drafts.append(_Draft("alert", "closed", self.alarm))
            self.alarm = None
        elif self.alarm and records % HEARTBEAT == 0:
            drafts.append(_Draft("alert", "open", self.alarm))
        return drafts


def _episodes(drafts: list[_Draft], model: RowModel, context: Context) -> list[Episode]:
    """Explaining rows costs a pass through the model, so all of a step's share one."""
    rows = joined([draft.alarm.peak.row for draft in drafts], model.layout)
    (deviations, expected), vectors = model.explain(rows), model.vectors(rows)
    names = (*model.layout.channels, *model.layout.text_channels)
    space = (
        "rows:"
        + hashlib.blake2b("\0".join(names).encode(), digest_size=4).hexdigest()
        + f":{vectors.shape[1]}"
    )
    episodes = []
    for index, (priority, state, alarm) in enumerate(drafts):
        ranked = rank(np.abs(deviations[index]))
        start, time = float(alarm.first.row.times[0]), float(rows.times[index])
        traces = [
            Trace(
                rows.source,
                names[it],
                "",
                [time],
                *printable(np.array([[rows.values[index, it]], [expected[index, it]]])),
            )
            for it in ranked[:TRACED_CHANNELS]
            if it < len(model.layout.channels)
        ]
        records = "a record" if alarm.rows == 1 else f"{alarm.rows:,} records"
        episodes.append(
            Episode(
                id=alarm.id,
                revision=alarm.rows + 2 * alarm.reopened - (state == "open") if priority == "alert" else 0,
                source=rows.source,
                priority=priority,
                kind="unexplained",
                state=state,
                start=start,
                raised=start,
                end=float(alarm.end),
                channels=[names[it] for it in ranked],
                severity=round(alarm.peak.score, 3),
                summary=f"{rows.source}: {records} unlike the normal ones, above all in {names[ranked[0]]}.",
                model=context.bundle.version,
                evidence=traces,
                space=space,
                clocked=False,
                vector=vectors[index].astype(np.float64).round(3).tolist(),
            )
        )
    return episodes
