"""The detector stage: frames in, episodes out. It does no I/O and is given the time."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from stream_ad.detect.alerts import Alerts
from stream_ad.detect.batching import drive
from stream_ad.detect.context import Context, Output, Scored
from stream_ad.detect.drift import DriftWatch
from stream_ad.detect.intake import Intake
from stream_ad.detect.quality import Losses
from stream_ad.detect.rows import Rows
from stream_ad.detect.series import Series
from stream_ad.detect.settings import DEFAULT_BASELINE, DetectorSettings
from stream_ad.detect.silence import end_silence, has_fallen_silent, report_silence
from stream_ad.detect.source import Countdown
from stream_ad.detect.status import source_status
from stream_ad.detect.threshold import RollingCut
from stream_ad.features.extractor import LOST_S
from stream_ad.model.bundle import Bundle, fits, shipped_bundle
from stream_ad.packing import pack, unpack
from stream_ad.records import Act, Episode, Frame, Layout, Shelve, SourceStatus
from stream_ad.settings import Span
from stream_ad.telemetry.datasets import is_independent_rows

__all__ = ["Detector", "Output", "Scored"]

KIND, FORMAT = "detector snapshot", 1
MOST_EARLY_SHELVES = 10_000

Outlet = Callable[[list[Episode]], None]


def _unpack(data: bytes) -> Series | Rows | Shelve:
    return unpack(KIND, FORMAT, data, Series | Rows | Shelve)  # type: ignore[arg-type]


class Detector:
    def __init__(self, settings: DetectorSettings, bundle: Bundle | None = None, scores: bool = True) -> None:
        """Without `scores`, the output may leave out each window's."""
        self.counts: Counter[str] = Counter()
        self._context = Context(settings, bundle or shipped_bundle(), self.counts, scores)
        self._sources: dict[str, Series | Rows] = {}
        self._early_shelves: dict[str, Shelve] = {}  # for sources that have sent nothing yet
        self._drift: dict[str, DriftWatch] = {}

    @property
    def model_version(self) -> str:
        return self._context.bundle.version

    def step(
        self, frames: Iterable[Frame], now: float, baseline: Span | None = None, early: Outlet | None = None
    ) -> Output:
        """`baseline` replaces the setting for the sources that these frames introduce.

        Whenever an alert may have begun, `early` is given the episodes so far, and the output lacks them.
        """
        touched: dict[str, Series | Rows] = {}
        taken = 0
        for frame in frames:
            source = self._sources.get(frame.source) or self._admit(frame, baseline)
            if source is not None and (records := len(frame.times)):
                source.inbox.append(frame)
                source.waiting += records
                source.records += records
                source.heard = now
                touched[frame.source] = source
                taken += records
        self.counts["records"] += taken
        for source in touched.values():
            if isinstance(source, Series) and source.provisional:
                end_silence(source, self._context)
        self._work([it for it in touched.values() if isinstance(it, Rows) or it.is_due()], early=early)
        for name in self._context.output.refused:
            self._sources.pop(name, None)
        return self._take_output()

    def idle(self, now: float) -> Output:
        """The silence timer. Call it only while no input is waiting, or lag would pass for silence."""
        for source in self._sources.values():
            source.heard = now if source.heard is None else source.heard
        silent = [
            it for it in self._sources.values() if isinstance(it, Series) and has_fallen_silent(it, now)
        ]
        self._work(silent)
        # Rows have no rhythm to fall silent from, but their last span must not wait for ever either.
        for rows in (it for it in self._sources.values() if isinstance(it, Rows)):
            if now - (rows.heard or 0.0) > LOST_S:
                rows.work(self._context, final=True)
                rows.heard = math.inf
        drive([report_silence(source, self._context) for source in silent], self._context.bundle.score)
        return self._take_output()

    def apply(self, act: Act) -> Output:
        """An act takes effect at its source's newest record."""
        if isinstance(act, Shelve) and act.source not in self._sources:
            if len(self._early_shelves) < MOST_EARLY_SHELVES:
                self._early_shelves[act.source] = act
            return Output()
        names = [act.source] if isinstance(act, Shelve) else act.sources
        sources = [self._sources[name] for name in names if name in self._sources]
        self._work(sources)
        for source in sources:
            if isinstance(source, Rows):
                source.shelved = Countdown.of(act) if isinstance(act, Shelve) else source.shelved
            elif isinstance(act, Shelve):
                if source.provisional:
                    end_silence(source, self._context)
                source.shelve(act, self._context)
            else:
                source.accept(act, self._context)
        return self._take_output()

    def flush(self) -> Output:
        """The input is over: score the tails."""
        self._work(self._sources.values(), final=True)
        return self._take_output()

    def trained_sources(self) -> dict[str, bytes]:
        """End every baseline where it stands, and return the fitted time series as a bundle stores them."""
        series = [source for source in self._sources.values() if isinstance(source, Series)]
        self._work(series, final=True)
        drive([it.fit() for it in series if it.extractor and it.baseline], self._context.bundle.score)
        return {
            it.name: pack(KIND, FORMAT, it.as_trained()) for it in series if it.extractor and not it.baseline
        }

    def names(self) -> list[str]:
        """Everything that has state: the sources, and those shelved before their first record."""
        return [*self._sources, *self._early_shelves]

    def __contains__(self, source: str) -> bool:
        return source in self._sources

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            for states in (self._sources, self._early_shelves, self._drift):
                states.pop(name, None)

    def snapshot(self, names: Iterable[str] | None = None) -> dict[str, bytes]:
        snapshot = {}
        for name in self.names() if names is None else names:
            state = self._sources.get(name) or self._early_shelves.get(name)
            if isinstance(state, Series) and state.extractor:
                extractor = replace(state.extractor, tape=state.extractor.tape.trimmed())
                state = replace(state, extractor=extractor)
            if state is not None:
                snapshot[name] = pack(KIND, FORMAT, state)
        return snapshot

    def restore(self, snapshot: Mapping[str, bytes]) -> None:
        for name, data in snapshot.items():
            state = _unpack(data)
            self.forget([name])
            if isinstance(state, Shelve):
                self._early_shelves[name] = state
            else:
                state.heard = None
                self._sources[name] = state

    def status(self) -> list[SourceStatus]:
        statuses = []
        for name, source in self._sources.items():
            if name not in self._drift and source.spans >= DriftWatch.LEAST_SPANS:
                self._drift[name] = DriftWatch()
            if watch := self._drift.get(name):
                self.counts["drifts"] += watch.catch_up(source)
            statuses.append(source_status(source, self._context, bool(watch and watch.drifting)))
        return statuses

    def learning(self) -> list[str]:
        """The sources that are still in their baseline."""
        return [name for name, it in self._sources.items() if it.is_learning(self._context)]

    def disturbed_baselines(self) -> dict[str, float]:
        """The sources whose baseline held what looks like an event, and how many seconds into it."""
        series = (source for source in self._sources.values() if isinstance(source, Series))
        return {source.name: source.disturbed_s for source in series if source.disturbed_s is not None}

    def _admit(self, frame: Frame, span: Span | None) -> Series | Rows | None:
        settings, bundle, name = self._context.settings, self._context.bundle, frame.source
        if len(self._sources) >= settings.max_sources:
            self._context.output.refused[name] = (
                f"more than {settings.max_sources:,} sources: raise --max-sources"
            )
            return None
        baseline, cut = Countdown.of(span or settings.baseline or DEFAULT_BASELINE), RollingCut.create()
        shelved = Countdown.of(self._early_shelves.pop(name, Span()))
        model = bundle.row_model(frame.layout)
        trained = _unpack(bundle.sources[name]) if name in bundle.sources else None
        source: Series | Rows
        if isinstance(trained, Series) and fits(Layout(trained.intake.names), Layout(frame.layout.channels)):
            source, trained.shelved = trained, shelved
        elif model or (is_independent_rows(frame.layout) and not bundle.fits(frame.layout)):
            layout = model.layout if model else frame.layout
            source = Rows(name=name, baseline=baseline, shelved=shelved, cut=cut, layout=layout)
        else:
            source = Series(
                name=name,
                baseline=baseline,
                shelved=shelved,
                cut=cut,
                intake=Intake(name),
                alerts=Alerts(name),
                losses=Losses(name),
            )
        self._sources[name] = source
        return source

    def _work(
        self, sources: Iterable[Series | Rows], final: bool = False, early: Outlet | None = None
    ) -> None:
        def hand_over() -> None:
            if early:
                early(self._context.output.episodes)
                self._context.output.episodes = []

        jobs = []
        for source in sources:
            if isinstance(source, Rows):
                source.work(self._context, final)
            else:
                jobs.append(source.work(self._context, final))
        drive(jobs, self._context.bundle.score, hand_over)

    def _take_output(self) -> Output:
        output, self._context.output = self._context.output, Output()
        return output
