"""The detector's work on a source whose records are independent rows."""

import hashlib
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from stream_ad.detect import explain
from stream_ad.detect.context import Context, Scored
from stream_ad.detect.source import Countdown, Source, joined
from stream_ad.model.rows import RowModel, RowModelState
from stream_ad.model.settings import TrainSettings
from stream_ad.records import Episode, Floats, Frame, Layout, Priority, State, Trace, episode_id

SPAN = 16  # rows; the best candidate among them goes to the desk
LEAST_BASELINE = 20
MOST_BASELINE = 100_000


class Mark(Struct):
    """A row that an episode is about."""

    row: Frame
    number: int
    score: float


class Alarm(Struct):
    """A run of rows above the alert limit."""

    first: Mark
    peak: Mark
    end: float


class _Draft(NamedTuple):
    priority: Priority
    state: State
    alarm: Alarm


class Rows(Source, tag="rows", kw_only=True, dict=True):
    layout: Layout
    own_model: RowModelState | None = None  # trained on the baseline, for want of a bundle that fits
    learning: list[Frame] = []
    time: float | None = None
    best: Mark | None = None  # of the present span
    alarm: Alarm | None = None

    def model(self, context: Context) -> RowModel | None:
        if self.own_model and "opened" not in self.__dict__:
            self.__dict__["opened"] = RowModel.from_state(self.own_model)
        return context.bundle.row_model(self.layout) or self.__dict__.get("opened")

    def is_learning(self, context: Context) -> bool:
        return self.model(context) is None

    def work(self, context: Context, final: bool = False) -> None:
        drafts: list[_Draft] = []
        if self.inbox:
            frame, self.inbox, self.waiting = joined(self.inbox, self.layout), [], 0
            frame = self._past_baseline(self._past(self.shelved, frame), context)
            if len(frame) and (model := self.model(context)):
                drafts = self._judge(joined([frame], model.layout), model, context)
        if final and self.best:
            drafts.append(_Draft("review", "closed", Alarm(self.best, self.best, self.best.row.times[0])))
        if final and self.alarm:
            drafts.append(_Draft("alert", "open", self.alarm))
        if drafts and (model := self.model(context)):
            context.output.episodes += _episodes(drafts, model, context)

    def _past(self, span: Countdown, frame: Frame) -> Frame:
        """The rows of `frame` that come after what is left of `span`."""
        if not len(frame):
            return frame
        elapsed = np.cumsum(
            np.diff(frame.times, prepend=frame.times[0] if self.time is None else self.time).clip(0)
        )
        within = int(min(len(frame), max(span.rows, np.searchsorted(elapsed, span.seconds - 1e-6))))
        if within:
            self.time = float(frame.times[within - 1])
        span.rows -= within
        span.seconds = span.seconds - float(elapsed[-1]) if within == len(frame) else 0.0
        return frame.take(slice(within, None))

    def _past_baseline(self, frame: Frame, context: Context) -> Frame:
        if self.model(context):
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
        cuts = self.cut.cuts(scores, context.settings.candidate_share)
        alerts, candidates = scores > 1, scores > cuts
        context.counts["windows"] += len(frame)
        context.counts["candidates"] += int(candidates.sum())
        first_number, drafts = self.records - len(frame), []
        scored = Scored(
            self.name, frame.times, np.arange(first_number, self.records, dtype=float), scores, cuts, False
        )

        def highest(rows: slice, among: Floats, rival: Mark | None) -> Mark | None:
            row = rows.start + int(np.argmax(among[rows]))
            if among[row] <= (rival.score if rival else -np.inf):
                return rival
            return Mark(frame.take(np.array([row])), first_number + row, float(among[row]))

        edges = [0, *(np.flatnonzero(np.diff(alerts)) + 1).tolist(), len(frame)]
        for rows in map(slice, edges, edges[1:]):
            alert = bool(alerts[rows.start])
            context.output.scored.append(scored.part(rows, alert))
            if alert:
                if self.alarm is None:
                    first = highest(slice(rows.start, rows.start + 1), scores, None)
                    assert first
                    self.alarm = Alarm(first, first, float(first.row.times[0]))
                    drafts.append(_Draft("alert", "open", self.alarm))
                peak = highest(rows, scores, self.alarm.peak)
                self.alarm = replace(self.alarm, peak=peak, end=float(frame.times[rows.stop - 1]))
            elif self.alarm:
                drafts.append(_Draft("alert", "closed", self.alarm))
                self.alarm = None

        eligible = np.where(candidates & ~alerts, scores, -np.inf)
        for stop in range(SPAN - first_number % SPAN, len(frame) + SPAN, SPAN):
            self.best = highest(slice(max(0, stop - SPAN), stop), eligible, self.best)
            if self.best and stop <= len(frame):
                drafts.append(_Draft("review", "closed", Alarm(self.best, self.best, self.best.row.times[0])))
                self.best = None
        self.time, self.score, self.threshold = float(frame.times[-1]), float(scores[-1]), float(cuts[-1])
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
        ranked = explain.rank(np.abs(deviations[index]))
        start, time = float(alarm.first.row.times[0]), float(rows.times[index])
        traces = [
            Trace(
                rows.source,
                names[it],
                "",
                [time],
                explain.numbers(rows.values[index, it, None]),
                explain.numbers(expected[index, it, None]),
            )
            for it in ranked[: explain.TRACED_CHANNELS]
            if it < len(model.layout.channels)
        ]
        records = "a record" if alarm.end == start else "a run of records"
        episodes.append(
            Episode(
                id=episode_id(rows.source, start, f"row {alarm.first.number}"),
                revision=int(priority == "alert" and (state == "closed" or alarm.end != start)),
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
                vector=vectors[index].astype(np.float64).round(3).tolist(),
            )
        )
    return episodes
