"""The detector's work on one time series."""

import zlib

import numpy as np
from msgspec import field
from msgspec.structs import replace

from stream_ad.detect.acceptance import Acceptance
from stream_ad.detect.alerts import Alerts
from stream_ad.detect.candidates import SPAN, best_candidate
from stream_ad.detect.context import Context, Scored, Work
from stream_ad.detect.intake import Intake
from stream_ad.detect.quality import Losses, report_break
from stream_ad.detect.settings import DEFAULT_BASELINE
from stream_ad.detect.source import Countdown, Source
from stream_ad.detect.threshold import HISTORY
from stream_ad.features.clock import Break, Run
from stream_ad.features.extractor import LOST_S, Extractor
from stream_ad.features.tape import CUT, KEPT, SCORE
from stream_ad.features.tracks import FEATURES, STEP
from stream_ad.features.watch import STRIKING
from stream_ad.features.windows import END, PLACE, Shape, Windows
from stream_ad.model.windows import SEQUENCE
from stream_ad.records import Accept, Episode, Shelve

VALUES_A_PASS = 1 << 20
BASELINE_MARGIN = 1.3  # how far a source's alert limit stays above its own baseline's scores
MOST_ACCEPTANCES = 16


class Series(Source, tag="series", kw_only=True):
    intake: Intake
    alerts: Alerts
    losses: Losses
    extractor: Extractor | None = None
    disturbed_s: float | None = None  # how far into the baseline something like an event lay
    span_alerted: bool = False
    acceptances: list[Acceptance] = field(default_factory=list)
    # Sent while silent, and to be closed when records come again.
    provisional: list[Episode] = field(default_factory=list)

    def is_due(self) -> bool:
        """A poll brings a record or two, and nothing can be done with less than a window."""
        return (
            self.extractor is None
            or self.waiting >= self.extractor.windower.due
            or self.intake.is_unsettled()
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
            yield from self._judge(self.extractor.windower.close(), context)
            self._end_span(self.extractor.tape.end, self._into_span(self.extractor), context)
            self.alerts.report_open(self.extractor, context)
            self.losses.report_open(self.extractor, context)
        if len(self.extractor.tape.marks) > 4 * KEPT:
            self.extractor.tape.resize(0)

    def accept(self, act: Accept, context: Context) -> None:
        if self.extractor is None:
            return
        if act.undo:
            for acceptance in reversed(self.acceptances):
                if acceptance.item == act.id:
                    acceptance.undo(self.extractor)
            self.acceptances = [it for it in self.acceptances if it.item != act.id]
            return
        for alert in [it for it in self.alerts.open if it.episode.id in act.episodes]:
            acceptance = Acceptance.apply(act.id, alert.channels, self.extractor)
            self.acceptances = [*self.acceptances[1 - MOST_ACCEPTANCES :], acceptance]
            self.alerts.close(alert, self.extractor, context)
        layout_changes = [*self.intake.layout_episodes, *(loss.episode.id for loss in self.losses.open)]
        if set(layout_changes) & set(act.episodes) and self.intake.has_new_layout():
            self._start_over(context)
            self.intake, self.extractor = Intake(self.name), None

    def shelve(self, act: Shelve, context: Context) -> None:
        if self.extractor is not None and not self.shelved and Countdown.of(act):
            self._close_episodes(context)
            self.extractor.windower.close()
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
        for loss in self.losses.open:
            self.losses.close(loss, self.extractor, context)
        self.extractor.tracks["lost"] = 0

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
            windows, unusable = self.extractor.windower.push(part)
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
        yield from self._judge(self.extractor.windower.close(), context)
        seconds = abs(pause.after - pause.before) - pause.step_s if pause.cause == "gap" else 0.0
        excused = min(seconds, max(0.0, self.shelved.seconds))
        if not self.shelved or (self.shelved.rows <= 0 and seconds - excused > LOST_S):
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
        jolts = np.flatnonzero(vectors[:, STEP :: len(FEATURES)].max(axis=1) >= STRIKING)
        self.disturbed_s = float(jolts[0] * self.extractor.shape.window_s) if len(jolts) else None
        healthy = vectors[vectors.max(axis=1) < STRIKING]
        scores = yield (healthy if len(healthy) >= SEQUENCE else vectors)[-HISTORY // 2 :], False
        self.limit = round(max(1.0, BASELINE_MARGIN * float(np.quantile(scores, 0.98))), 4)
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
                self.losses.inspect(extractor, context)
            if fitted:
                yield from self._score(extractor, taken, stopped, context)
            if not stopped:
                return
            windows = Windows(windows.summaries[taken:], windows.times[taken:])

    def _score(self, extractor: Extractor, taken: int, stopped: bool, context: Context) -> Work:
        """Score the last `taken` windows of the tape, and act on them."""
        tape, alerting = extractor.tape, bool(self.alerts.open)
        urgent = stopped and (not alerting or bool(extractor.watch["jolted"][0]))
        scores = yield tape.vectors[tape.end - taken - SEQUENCE + 1 : tape.end], urgent
        marks = tape.marks[tape.end - taken : tape.end]
        cuts = self.cut.cuts(scores, context.settings.candidate_share, learn=not alerting)
        marks[:, SCORE], marks[:, CUT] = scores, cuts
        self.score, self.threshold = scores.item(-1), cuts.item(-1)
        context.counts["windows"] += taken
        context.counts["candidates"] += int(np.count_nonzero(scores > cuts))
        since_span = self._into_span(extractor)
        for back in reversed(range(since_span, taken, SPAN)):
            self.span_alerted |= alerting
            self._end_span(tape.end - back, SPAN, context)
        self.span_alerted |= alerting and since_span > 0
        if alerting:
            self.alerts.open[-1].score = max(self.alerts.open[-1].score, float(scores.max()))
        if stopped:
            self.alerts.inspect(extractor, self.limit, context)
        if context.gives_scores:
            alert = np.full(taken, alerting)
            alert[-1] = bool(self.alerts.open)
            times, places = marks[:, END].copy(), marks[:, PLACE].copy()
            context.output.scored.append(Scored(self.name, times, places, scores, cuts, alert))

    def _into_span(self, extractor: Extractor) -> int:
        """Each source has its own phase, or a fleet that started together would end all its spans at once."""
        return (extractor.window + zlib.crc32(self.name.encode())) % SPAN

    def _end_span(self, end: int, length: int, context: Context) -> None:
        assert self.extractor
        alerted, self.span_alerted = self.span_alerted, False
        scores = self.extractor.tape.marks[end - length : end, SCORE]
        if alerted or not length or np.isnan(scores[-1]):
            return
        self.note_span(scores[np.isfinite(scores)])
        if episode := best_candidate(
            self.name, self.extractor, slice(end - length, end), self.limit, context.bundle.version
        ):
            context.output.episodes.append(episode)

    def as_trained(self) -> "Series":
        """This source's baseline alone, to start from on another day."""
        assert self.extractor
        self.extractor.forget_recent()
        return replace(
            self,
            intake=self.intake.restarted(),
            alerts=Alerts(self.name),
            losses=Losses(self.name),
            disturbed_s=None,
            heard=None,
            records=0,
        )
