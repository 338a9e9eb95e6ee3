"""The detector's work on one time series."""

import zlib
from collections import Counter

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from stream_ad.detect.context import Context, Scored, Work
from stream_ad.detect.cut import HISTORY, RollingCut
from stream_ad.detect.series.alerts import Alerts
from stream_ad.detect.series.candidates import SPAN, best_candidate
from stream_ad.detect.series.intake import Intake
from stream_ad.detect.series.quality import Outages, quality_episode, report_break
from stream_ad.detect.series.silence import allowed_silence_s
from stream_ad.detect.settings import DEFAULT_BASELINE
from stream_ad.detect.source import Countdown, Facts, Source
from stream_ad.features.acceptance import FormerBaseline, accept_levels
from stream_ad.features.extractor import Extractor
from stream_ad.features.history import CUT, SCORE
from stream_ad.features.kinds import FEATURE_COUNT, JOIN_Z, STEP
from stream_ad.features.learnt import LearntSource, learnt_extractor, learnt_values
from stream_ad.features.ordering import Break, Run, Sequencer
from stream_ad.features.outage import OUTAGE_S
from stream_ad.features.windows import END, PLACE, Shape, Windows
from stream_ad.model.windows import SEQUENCE
from stream_ad.packing import copied
from stream_ad.records import Accept, Episode, Frame, Shelve

VALUES_A_PASS = 1 << 20  # bounds the memory that a backlog takes
# A source's alert limit stays this far above this quantile of its baseline's scores. Tuned on SKAB.
BASELINE_MARGIN, BASELINE_QUANTILE = 1.3, 0.98
MOST_ACCEPTANCES = 16  # that can be undone


class Acceptance(Struct):
    item: str
    former: FormerBaseline


class SeriesSource(Source, tag="series", kw_only=True):
    intake: Intake
    alerts: Alerts
    outages: Outages
    extractor: Extractor | None = None
    span_alerted: bool = False
    acceptances: list[Acceptance] = field(default_factory=list)
    # Sent while silent, and to be closed when records come again.
    provisional: list[Episode] = field(default_factory=list)

    @classmethod
    def create(cls, name: str, baseline: Countdown) -> "SeriesSource":
        return cls(
            name=name,
            baseline=baseline,
            shelved=Countdown(),
            cut=RollingCut.create(),
            intake=Intake(name),
            alerts=Alerts(name),
            outages=Outages(name),
        )

    @classmethod
    def from_learnt(cls, name: str, learnt: LearntSource, context: Context) -> "SeriesSource":
        source = cls.create(name, Countdown())
        source.limit, source.cut = learnt.limit, RollingCut.of(learnt.recent_scores)
        source.intake = Intake(
            name,
            tuple(channel.name for channel in learnt.channels),
            learnt.channels,
            Sequencer(learnt.step_s, learnt.stamp_s, context.settings.grace_s),
            context.bundle.window_records,
        )
        source.extractor = learnt_extractor(learnt, source.intake.shape)
        return source

    def learnt(self) -> LearntSource | None:
        """Its baseline alone, to start from on another day."""
        if not (self.extractor and self.extractor.fitted and self.intake.sequencer):
            return None
        return LearntSource(
            channels=self.intake.channels,
            step_s=self.intake.sequencer.step_s,
            stamp_s=self.intake.sequencer.stamp_s,
            values=learnt_values(self.extractor),
            regression=self.extractor.regression,
            limit=self.limit,
            recent_scores=self.cut.scores(),
        )

    def to_store(self) -> "SeriesSource":
        return replace(self, extractor=self.extractor and self.extractor.trimmed())

    def facts(self) -> Facts:
        facts = Facts(
            channels=len(self.intake.names),
            time=None,
            alerting=bool(self.alerts.open),
            silent=bool(self.provisional),
        )
        if (sequencer := self.intake.sequencer) and self.extractor:
            facts.step_s, facts.completeness = sequencer.step_s, self.extractor.completeness
            facts.time = sequencer.newest if np.isfinite(sequencer.newest) else None
        return facts

    def receive(self, frame: Frame, now: float, context: Context) -> None:
        Source.receive(self, frame, now, context)
        if self.provisional:
            self._end_silence(context)

    def has_timed_out(self, now: float) -> bool:
        sequencer = self.intake.sequencer
        if sequencer is None or self.heard is None or self.provisional:
            return False
        return now - self.heard > allowed_silence_s(sequencer, self.shelved)

    def time_out(self, context: Context) -> Work:
        """The tail is scored on a copy, so that records which were only delayed change nothing."""
        yield from self.work(context)
        ending, aside = copied(self), Context(context.settings, context.bundle, Counter())
        yield from ending.work(aside, final=True)
        assert ending.intake.sequencer
        if ending.intake.sequencer.last is None:
            return
        known = [it.episode for it in self.alerts.open] + [it.episode for it in self.outages.open]
        sent = {episode.id: episode.revision for episode in known}
        last = ending.intake.sequencer.last.time
        silence = quality_episode(
            context, self.name, "gap", "no records are arriving", (last, last, last), "open"
        )
        for episode in {it.id: it for it in (*aside.output.episodes, silence)}.values():
            episode = replace(episode, revision=sent.get(episode.id, -1) + 1)
            context.output.episodes.append(episode)
            if episode.state == "open" and episode.id not in sent:
                self.provisional.append(episode)

    def _end_silence(self, context: Context) -> None:
        """Close what was opened on the copy. What the records bear out is sent again, under the same id."""
        *tail, silence = self.provisional
        silence = replace(silence, summary=f"{self.name}: records stopped arriving, and have resumed.")
        context.output.episodes += [replace(episode, state="closed") for episode in (*tail, silence)]
        self.provisional = []

    def is_due(self) -> bool:
        """A poll brings a record or two, and nothing can be done with less than a window."""
        return (
            self.extractor is None or self.waiting >= self.extractor.records_due or self.intake.is_unsettled()
        )

    def is_learning(self, context: Context) -> bool:
        return bool(self.baseline)

    def work(self, context: Context, final: bool = False) -> Work:
        """Take in the inbox. If `final`, no more will come, and the tail is scored too."""
        if self.extractor is None and not self._start(context, final):
            return
        assert self.extractor
        frames, self.inbox, self.waiting = self.inbox, [], 0
        for part in self.intake.order(frames, self.records, context, final, quiet=bool(self.shelved)):
            yield from self._run(part, context) if isinstance(part, Run) else self._break(part, context)
        if final:
            yield from self._judge(self.extractor.close_window(), context)
            self._end_span(self.extractor.history.end, self._into_span(self.extractor), context)
            self.alerts.report_open(self.extractor, context)
            self.outages.report_open(self.extractor, context)
        self.extractor.history.shrink()

    def accept(self, act: Accept, context: Context) -> None:
        if self.extractor is None:
            return
        if act.undo:
            for acceptance in reversed(self.acceptances):
                if acceptance.item == act.id:
                    acceptance.former.put_back(self.extractor)
            self.acceptances = [it for it in self.acceptances if it.item != act.id]
            return
        for alert in [it for it in self.alerts.open if it.episode.id in act.episodes]:
            acceptance = Acceptance(act.id, accept_levels(self.extractor, alert.channels))
            self.acceptances = [*self.acceptances[1 - MOST_ACCEPTANCES :], acceptance]
            self.alerts.close(alert, self.extractor, context)
        layout_changes = [*self.intake.layout_episodes, *(outage.episode.id for outage in self.outages.open)]
        if set(layout_changes) & set(act.episodes) and self.intake.has_new_layout():
            self._start_over(context)
            self.intake, self.extractor = Intake(self.name), None

    def shelve(self, act: Shelve, context: Context) -> None:
        if self.provisional:
            self._end_silence(context)
        if self.extractor is not None and not self.shelved and Countdown.of(act):
            self._close_episodes(context)
            self.extractor.close_window()
        self.shelved = Countdown.of(act)

    def _start(self, context: Context, final: bool) -> bool:
        channels = self.intake.settle(self.inbox, self.baseline, context, final)
        if channels is not None:
            self.extractor = Extractor.create(channels, self.intake.shape)
        return channels is not None

    def _start_over(self, context: Context) -> None:
        self._close_episodes(context)
        self.baseline = Countdown.of(context.settings.baseline or DEFAULT_BASELINE)
        self.alerts, self.acceptances = Alerts(self.name), []

    def _close_episodes(self, context: Context) -> None:
        assert self.extractor
        for alert in self.alerts.open:
            self.alerts.close(alert, self.extractor, context)
        for outage in self.outages.open:
            self.outages.close(outage, self.extractor, context)
        self.extractor.forget_outages()

    def _run(self, run: Run, context: Context) -> Work:
        assert self.extractor
        step_s, first, most = self.extractor.shape.step_s, 0, max(1, VALUES_A_PASS // run.values.shape[1])
        if self.shelved:
            first = self.shelved.spend(len(run.times), step_s)
            self.extractor.skip(first * step_s, learning=False)
        while first < len(run.times):
            rows, learning = min(most, len(run.times) - first), bool(self.baseline)
            rows = self.baseline.spend(rows, step_s) if learning else rows
            part = run if rows == len(run.times) else Run(*(column[first : first + rows] for column in run))
            windows, unusable = self.extractor.cut_windows(part)
            context.counts["unusable_values"] += unusable
            yield from self._judge(windows, context)
            if learning and not self.baseline:
                yield from self.fit()
            first += rows

    def _break(self, pause: Break, context: Context) -> Work:
        assert self.extractor
        if pause.cause == "stray":
            if not self.shelved:
                report_break(context, self.name, pause)
            return
        yield from self._judge(self.extractor.close_window(), context)
        seconds = abs(pause.after - pause.before) - pause.step_s if pause.cause == "gap" else 0.0
        excused = min(seconds, max(0.0, self.shelved.seconds))
        if not self.shelved or (self.shelved.rows <= 0 and seconds - excused > OUTAGE_S):
            report_break(context, self.name, pause)
        self.shelved.seconds -= excused
        # A short gap is part of the baseline's span; a long one would leave nothing to learn from.
        if 2 * seconds < self.baseline.seconds:
            self.baseline.seconds -= seconds - excused
        self.extractor.skip(seconds, learning=not excused)
        if pause.cause == "rate":
            shape = Shape.for_rate(pause.step_s, self.intake.window_records)
            if not self.extractor.change_rate(shape):
                self._start_over(context)
                self.extractor = Extractor.create(self.intake.channels, shape)

    def fit(self) -> Work:
        """End the baseline."""
        assert self.extractor
        vectors = self.extractor.fit()
        if vectors is None:
            self.baseline = Countdown(rows=SPAN // 4 * self.extractor.shape.records)
            return
        self.baseline = Countdown()
        jolts = np.flatnonzero(vectors[:, STEP::FEATURE_COUNT].max(axis=1) >= JOIN_Z)
        self.disturbed_s = float(jolts[0] * self.extractor.shape.window_s) if len(jolts) else None
        healthy = vectors[vectors.max(axis=1) < JOIN_Z]
        scores = yield (healthy if len(healthy) >= SEQUENCE else vectors)[-HISTORY // 2 :], False
        self.limit = round(max(1.0, BASELINE_MARGIN * float(np.quantile(scores, BASELINE_QUANTILE))), 4)
        self.cut.cuts(scores, 0.5)
        self.alerts.clear_from = self.extractor.window + 1

    def _judge(self, windows: Windows, context: Context) -> Work:
        extractor = self.extractor
        assert extractor
        if not (fitted := extractor.fitted) and len(windows.times):
            extractor.remember(windows)
        while len(windows.times):
            taken, stopped = extractor.advance(windows)
            if stopped:
                self.outages.inspect(extractor, context)
            if fitted:
                yield from self._score(extractor, taken, stopped, context)
            if not stopped:
                return
            windows = Windows(windows.summaries[taken:], windows.times[taken:])

    def _score(self, extractor: Extractor, taken: int, stopped: bool, context: Context) -> Work:
        """Score the last `taken` windows of the history, and act on them."""
        history, alerting = extractor.history, bool(self.alerts.open)
        urgent = stopped and (not alerting or extractor.new_onset)
        scores = yield history.vectors[history.end - taken - SEQUENCE + 1 : history.end], urgent
        meta = history.meta[history.end - taken : history.end]
        cuts = self.cut.cuts(scores, context.settings.candidate_share, learn=not alerting)
        meta[:, SCORE], meta[:, CUT] = scores, cuts
        self.score, self.threshold = scores.item(-1), cuts.item(-1)
        context.counts["windows"] += taken
        context.counts["candidates"] += int(np.count_nonzero(scores > cuts))
        since_span = self._into_span(extractor)
        for back in reversed(range(since_span, taken, SPAN)):
            self.span_alerted |= alerting
            self._end_span(history.end - back, SPAN, context)
        self.span_alerted |= alerting and since_span > 0
        if alerting:
            self.alerts.open[-1].score = max(self.alerts.open[-1].score, float(scores.max()))
        if stopped:
            self.alerts.inspect(extractor, self.limit, context)
        if context.gives_scores:
            alert = np.full(taken, alerting)
            alert[-1] = bool(self.alerts.open)
            times, places = meta[:, END].copy(), meta[:, PLACE].copy()
            context.output.scored.append(Scored(self.name, times, places, scores, cuts, alert))

    def _into_span(self, extractor: Extractor) -> int:
        """Each source has its own phase, or a fleet that started together would end all its spans at once."""
        return (extractor.window + zlib.crc32(self.name.encode())) % SPAN

    def _end_span(self, end: int, length: int, context: Context) -> None:
        assert self.extractor
        alerted, self.span_alerted = self.span_alerted, False
        scores = self.extractor.history.meta[end - length : end, SCORE]
        if alerted or not length or np.isnan(scores[-1]):
            return
        self.note_span(scores[np.isfinite(scores)])
        if episode := best_candidate(
            self.name, self.extractor, slice(end - length, end), self.limit, context.bundle.version
        ):
            context.output.episodes.append(episode)
