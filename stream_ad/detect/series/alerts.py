"""Opens, revises and closes the alerting episodes of one time series."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from stream_ad.detect.context import Context
from stream_ad.detect.leading import rank
from stream_ad.detect.series import blame, evidence, wording
from stream_ad.detect.series.oscillation import Oscillation, find_oscillation
from stream_ad.features.extractor import Extractor
from stream_ad.features.history import KEPT_WINDOWS, PEAK_Z, SCORE
from stream_ad.features.hold import hold, release
from stream_ad.features.kinds import OPEN_Z, RELEASE_Z, STEP
from stream_ad.features.windows import END, SEEN, START
from stream_ad.records import Episode, Floats, Kind, episode_id

MOST_OPEN = 8
LEAD_IN = 24  # windows of evidence before the onset
YOUNG = KEPT_WINDOWS - LEAD_IN  # windows for which the onset is still on the history
TRACED = 240  # windows of evidence after the onset
GROWTH = 120  # windows without a new channel, after which one is a new event
SETTLED = 8  # looks that agree, after which whether it is tampering is not asked again
SUSTAINED = 8  # windows
HEARTBEAT = 600  # windows between revisions that only move `end`


class OpenAlert(Struct):
    episode: Episode
    onset: int  # window numbers
    grown: int
    sent: int
    channels: list[int]
    peaks: np.ndarray  # (channels, features)
    score: float  # the highest so far, and the source's limit
    limit: float
    change: float = 0.0  # of the leading channel
    jolted: bool = False  # it began with a step
    oscillation: Oscillation | None = None
    first_heard: Oscillation | None = None
    alone: int = 0  # looks at which one PMU stood alone, less those at which others had moved too
    traced: list[int] = []
    traced_until: int = 0

    def is_outdone(self, now: Floats, window: int, jolted: bool, joined: list[int]) -> bool:
        """Whether what is happening now is a new event, and not more of this one."""
        if window - self.grown > GROWTH:
            return jolted or bool(joined)
        struck = int(np.argmax(now[:, STEP]))
        return jolted and bool(
            now[struck, STEP] > 8 * self.peaks[struck, STEP] or struck not in self.channels
        )

    def hear(self, wave: Oscillation | None) -> None:
        """After a jolt, a wave counts once it has kept its frequency and its size for some time."""
        if wave is None:
            return
        first = self.first_heard
        if self.jolted and not self.oscillation:
            if (
                first is None
                or abs(wave.frequency_hz - first.frequency_hz) > 0.06
                or wave.excess < 0.7 * first.excess
            ):
                self.first_heard = wave
                return
            if wave.window - first.window < SUSTAINED:
                return
        if self.oscillation is None or wave.sureness > self.oscillation.sureness:
            self.oscillation = wave


class Alerts(Struct):
    source: str
    open: list[OpenAlert] = []
    clear_from: int = 0  # the first window that no earlier episode has claimed

    def inspect(self, extractor: Extractor, limit: float, context: Context) -> None:
        """Act on the window at which the extractor stopped."""
        held, now, peaks = extractor.holds["held_windows"], extractor.z, extractor.take_peaks()
        window, score = extractor.window, float(extractor.history.meta[extractor.history.end - 1, SCORE])
        owned = {channel for alert in self.open for channel in alert.channels}
        joined = [int(channel) for channel in np.flatnonzero(held) if channel not in owned]
        newest = self.open[-1] if self.open else None
        if newest is None:
            if score >= limit and now.max() >= extractor.open_z:
                self._begin(
                    extractor, np.flatnonzero(now.max(axis=1) >= extractor.open_z).tolist(), limit, context
                )
        elif len(self.open) < MOST_OPEN and newest.is_outdone(now, window, extractor.new_onset, joined):
            self._begin(
                extractor, sorted({*joined, *np.flatnonzero(now[:, STEP] >= OPEN_Z).tolist()}), limit, context
            )
        else:
            # What older episodes hold says nothing about this one.
            mine = np.ones(len(held), bool)
            mine[list(owned - set(newest.channels))] = False
            newest.peaks[mine] = np.maximum(newest.peaks[mine], peaks[mine])
            if joined or extractor.new_onset:
                newest.channels, newest.grown = newest.channels + joined, window
        for alert in list(self.open):
            if not held[alert.channels].any():
                self.close(alert, extractor, context)
            else:
                self._revise(alert, extractor, context)
        wait = 4 if self.open and window - self.open[-1].grown < GROWTH else 32
        extractor.set_alerting(bool(self.open), window + wait)

    def close(self, alert: OpenAlert, extractor: Extractor, context: Context) -> None:
        self.open = [other for other in self.open if other is not alert]
        owned = {channel for other in self.open for channel in other.channels}
        release(extractor.holds, list(set(alert.channels) - owned))
        extractor.set_alerting(bool(self.open))
        self.clear_from = extractor.window + 1
        self._send(alert, replace(alert.episode, state="closed"), extractor, context)

    def report_open(self, extractor: Extractor, context: Context) -> None:
        """Bring `end` up to date, as the input is over."""
        for alert in self.open:
            self._send(alert, alert.episode, extractor, context)

    def _begin(self, extractor: Extractor, channels: list[int], limit: float, context: Context) -> None:
        history, now = extractor.history, extractor.z
        window, newest = extractor.window, history.meta[history.end - 1]
        peaks = now.copy()
        if self.open:
            peaks[[channel for channel in range(len(now)) if channel not in channels]] = 0
        lead = int(np.argmax(blame.responsibility(extractor, peaks)))
        reach = 0 if extractor.new_onset else max(0, min(YOUNG // 2, window - self.clear_from))
        calm_before = (
            history.levels[history.end - 1 - reach : history.end - 1, PEAK_Z, lead][::-1] < RELEASE_Z - 1
        )
        age = int(np.argmax(np.append(calm_before, True)))
        start = float(history.meta[history.end - 1 - age, START])
        hold(extractor.holds, channels)
        extractor.note_onset()
        self.clear_from = window + 1
        episode = Episode(
            id=episode_id(self.source, start),
            revision=-1,
            source=self.source,
            priority="alert",
            kind="disturbance",
            state="open",
            start=start,
            raised=float(newest[SEEN]),
            end=float(newest[END]),
            channels=[],
            severity=0.0,
            summary="",
            model=context.bundle.version,
            space=evidence.SPACE,
        )
        self.open.append(
            OpenAlert(episode, window - age, window, window, channels, peaks, float(newest[SCORE]), limit)
        )
        self.open[-1].jolted = bool(now[:, STEP].max() >= OPEN_Z and extractor.has_spectra)

    def _revise(self, alert: OpenAlert, extractor: Extractor, context: Context) -> None:
        window, old, end = extractor.window, alert.episode, extractor.history.end
        age = window - alert.onset
        if alert is not self.open[-1]:
            if window - alert.sent >= HEARTBEAT:
                self._send(alert, old, extractor, context)
            return
        alert.hear(find_oscillation(extractor, age, alert.jolted))
        ranked = rank(blame.responsibility(extractor, alert.peaks))
        names = [extractor.channels[channel].name for channel in ranked]
        since_onset = slice(end - min(age + 1, KEPT_WINDOWS), end)
        change = evidence.largest_change(extractor, ranked[0], since_onset)
        if names[:1] != old.channels[:1] or abs(change) > abs(alert.change):
            alert.change = change
        if abs(alert.alone) < SETTLED:
            alert.alone += {True: 1, False: -1, None: 0}[
                blame.stands_alone(extractor, alert.peaks, ranked[0])
            ]
        kind, summary = _account(alert, extractor, ranked[0])
        frequency_hz = alert.oscillation.frequency_hz if alert.oscillation else None
        news = (
            (kind, names[0]) != (old.kind, *old.channels[:1])
            or abs((frequency_hz or 0) - (old.frequency_hz or 0)) > 0.015
            or alert.score / alert.limit > 1.5 * old.severity
            or alert.sent < alert.grown <= window - 4
            or window - alert.sent >= (max(8, alert.sent - alert.onset) if age <= TRACED else HEARTBEAT)
        )
        alert.episode = replace(old, kind=kind, channels=names, summary=summary, frequency_hz=frequency_hz)
        self._trace(alert, extractor, ranked)
        # The desk compares an alert with dismissed ones as it arrives, so the vector stays that of its start.
        if not old.vector:
            vector = evidence.vector(self.source, extractor, ranked[0], since_onset, change)
            alert.episode = replace(alert.episode, vector=vector)
        if news:
            self._send(alert, alert.episode, extractor, context)

    def _trace(self, alert: OpenAlert, extractor: Extractor, ranked: list[int]) -> None:
        """While the onset is on the history the traces follow the ranking. After that they only grow."""
        window, end = extractor.window, extractor.history.end
        age, unseen = window - alert.onset, window - alert.traced_until
        if age <= YOUNG:
            alert.traced = list(
                dict.fromkeys(
                    [ranked[0], *([alert.oscillation.channel] if alert.oscillation else []), *ranked]
                )
            )
            shown = slice(end - age - LEAD_IN, end)
            traces, scores = evidence.traces(
                self.source, extractor, alert.traced, shown, alert.limit, detailed=True
            )
            alert.episode = replace(alert.episode, evidence=traces, scores=scores)
        elif age <= TRACED and 0 < unseen <= KEPT_WINDOWS:
            later = evidence.traces(
                self.source, extractor, alert.traced, slice(end - unseen, end), alert.limit, detailed=True
            )
            alert.episode = evidence.extended(alert.episode, *later)
        alert.traced_until = window

    def _send(self, alert: OpenAlert, episode: Episode, extractor: Extractor, context: Context) -> None:
        end = float(extractor.holds["last_abnormal"][alert.channels].max())
        severity = round(alert.score / alert.limit, 3)
        alert.episode = replace(
            episode, revision=episode.revision + 1, end=max(end, episode.start), severity=severity
        )
        alert.sent = extractor.window
        context.output.episodes.append(alert.episode)


def _account(alert: OpenAlert, extractor: Extractor, lead: int) -> tuple[Kind, str]:
    """An episode's kind and its sentence."""
    source, channel = alert.episode.source, extractor.channels[lead]
    if wave := alert.oscillation:
        size = wording.amount(
            extractor, wave.channel, wave.amplitude, extractor.baselines["recent_level"][wave.channel]
        )
        caveat = "" if extractor.shape.sample_s < 0.25 else " (or a faster one that this rate cannot show)"
        return "oscillation", (
            f"{source}: a sustained {wave.frequency_hz:.2f} Hz oscillation{caveat}, "
            f"with an amplitude of {size} in {extractor.channels[wave.channel].name}."
        )
    did = f"{channel.name} {wording.movement(extractor, lead, alert.peaks[lead], alert.change)}"
    # One bad record is a glitch; a PMU must stay apart to be suspect.
    if alert.alone >= 2:
        return (
            "tampering",
            f"{source}: {did} while the other PMUs and the flows at {channel.pmu} saw nothing.",
        )
    others = len(alert.channels) - 1
    company = f", and {others} other channel{'s' * (others > 1)} moved" if others else ""
    kind: Kind = "unexplained" if wording.is_unexplained(extractor, lead) else "disturbance"
    return kind, f"{source}: {did}{company}."
