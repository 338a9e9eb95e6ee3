"""Alerts on channels of unknown role. Nothing tells how much these matter, so surprise alone opens an alert.

With no limits and no neighbours to fall back on, it stays open until its channels are back or it is accepted.
"""

import numpy as np

from stream_ad.detect.leading import rank
from stream_ad.detect.series import evidence, wording
from stream_ad.detect.series.tracking import MOST_ASIDE, YOUNG, Look, Monitor, Tracked
from stream_ad.detect.series.waves import Search, Wave, find_wave, has_lasted
from stream_ad.features.acceptance import FormerBaseline, accept_levels
from stream_ad.features.extractor import NEVER, Extractor, z_factor
from stream_ad.features.history import KEPT_WINDOWS, SCORE
from stream_ad.features.hold import hold, release
from stream_ad.features.kinds import LEVEL, OPEN_Z, PEER, ROUGH, SHIFT, STEP, TONE
from stream_ad.features.summary import START
from stream_ad.records import Accept, Flags, Floats

MOST_OPEN = 32  # bounds a snapshot. The oldest then closes, and says so
# Tuned on SKAB and BATADAL:
_GROWING_WINDOWS = 120  # without a new channel, after which one is a new alert
_YOUNG_LOOK, _OLD_LOOK = 4, 32  # windows between looks, while it grows and later
_OUTDONE_RATIO = 8  # a step this many times its own largest is a new alert
_RIPPLE_SHARE = 0.4  # a wave below this share of a channel's shift is not what happened
_WORSE, _NEW_HZ = 1.5, 0.015


class Deviation(Tracked, kw_only=True):
    grown: int  # the window in which a channel last joined
    peak_z: np.ndarray  # (channels, features)
    score: float  # the highest so far
    jolted: bool = False  # it began with a step
    wave: Wave | None = None
    first_heard: Wave | None = None
    former: FormerBaseline | None = None

    def is_outdone(self, z: Floats, window: int, jolted: bool, joined: list[int]) -> bool:
        """Whether what is happening now is new, and not more of this."""
        if window - self.grown > _GROWING_WINDOWS:
            return jolted or bool(joined)
        struck = int(np.argmax(z[:, STEP]))
        return jolted and bool(
            z[struck, STEP] > _OUTDONE_RATIO * self.peak_z[struck, STEP] or struck not in self.channels
        )

    def ranked(self) -> list[int]:
        """Leaving its regression on the others counts twice."""
        return rank(np.sqrt((self.peak_z**2).sum(axis=1) + self.peak_z[:, PEER] ** 2))

    def hear(self, extractor: Extractor) -> None:
        z = extractor.z
        strength = z[:, TONE] if extractor.has_spectra else np.maximum(z[:, STEP], z[:, ROUGH])
        strength = (
            strength * (extractor.holds["held_windows"] > 0) * (strength >= _RIPPLE_SHARE * z[:, SHIFT])
        )
        wave = find_wave(
            extractor, Search(strength * extractor.unknown, extractor.window - self.onset, self.jolted)
        )
        if (
            wave
            and self.jolted
            and not self.wave
            and not (lasted := has_lasted(wave, self.first_heard, extractor.shape.window_s))
        ):
            self.first_heard = wave if lasted is None else self.first_heard
        elif wave and (self.wave is None or wave.sureness > self.wave.sureness):
            self.wave = wave


class Deviations(Monitor):
    open: list[Deviation] = []
    aside: list[Deviation] = []
    clear_from: int = 0  # the first window that no earlier episode has claimed
    next_look: int = 0
    formerly: list[tuple[str, FormerBaseline]] = []  # by item; accepted under format 1, which kept no episode

    @property
    def due(self) -> int:
        return self.next_look if self.open else NEVER

    def accept(self, act: Accept, look: Look) -> None:
        Monitor.accept(self, act, look)
        if act.undo:
            for former in (former for item, former in reversed(self.formerly) if item == act.id):
                former.put_back(look.extractor)
            self.formerly = [it for it in self.formerly if it[0] != act.id]

    def note_scores(self, scores: Floats) -> None:
        if self.open:
            self.open[-1].score = max(self.open[-1].score, float(scores.max()))

    def inspect(self, look: Look, expected: Flags) -> None:
        """Channels whose change is `expected` open no alert by that change."""
        extractor, window = look.extractor, look.extractor.window
        unknown = extractor.unknown
        held = (extractor.holds["held_windows"] > 0) & unknown
        z, peak_z = extractor.z * unknown[:, None], extractor.take_peaks() * unknown[:, None]
        owned = {channel for alert in self.open for channel in alert.channels}
        joined = [channel for channel in np.flatnonzero(held).tolist() if channel not in owned]
        newest = self.open[-1] if self.open else None
        if newest is None:
            z[np.flatnonzero(expected)[:, None], [STEP, SHIFT, LEVEL, ROUGH]] = 0
            limit = look.limit * z_factor(look.context.settings.strictness)
            if extractor.history.newest[SCORE] >= limit and z.max() >= extractor.open_z:
                self._begin(look, z, np.flatnonzero(z.max(axis=1) >= extractor.open_z).tolist())
        elif newest.is_outdone(z, window, extractor.new_onset, joined):
            self._begin(look, z, sorted({*joined, *np.flatnonzero(z[:, STEP] >= OPEN_Z).tolist()}))
        else:
            peak_z[list(owned - set(newest.channels))] = 0  # what older alerts hold says nothing of this one
            newest.peak_z = np.maximum(newest.peak_z, peak_z)
            if joined or extractor.new_onset:
                newest.channels, newest.grown = newest.channels + joined, window
        for alert in self.open:
            if not (extractor.holds["held_windows"] * unknown)[alert.channels].any():
                self.close(alert, look)
            elif (alert is self.open[-1] and self._describe(alert, look)) or window >= alert.due:
                self.send(alert, look)
        growing = self.open and window - self.open[-1].grown < _GROWING_WINDOWS
        self.next_look = window + (_YOUNG_LOOK if growing else _OLD_LOOK)

    def _begin(self, look: Look, z: Floats, channels: list[int]) -> None:
        extractor, history, window = look.extractor, look.extractor.history, look.extractor.window
        if self.open:
            z = z * np.isin(np.arange(len(z)), channels)[:, None]
        reach = 0 if extractor.new_onset else max(0, min(YOUNG // 2, window - self.clear_from))
        alert = Deviation(
            episode=look.new_episode("unexplained", 0.0),
            channels=channels,
            onset=window,
            grown=window,
            peak_z=z,
            score=float(history.newest[SCORE]),
            jolted=bool(z[:, STEP].max() >= OPEN_Z and extractor.has_spectra),
        )
        alert.onset -= evidence.abnormal_windows(extractor, alert.ranked()[0], reach)
        start = float(history.meta[history.end - 1 - (window - alert.onset), START])
        alert.episode = look.new_episode("unexplained", start, condition=True)
        self.open.append(alert)
        hold(extractor.holds, channels)
        extractor.note_onset()
        self.clear_from = window + 1
        if len(self.open) > MOST_OPEN:
            oldest = self.open[0]
            alert.channels = sorted({*alert.channels, *oldest.channels})
            note = f"It goes on in item {alert.episode.id}, as {MOST_OPEN} newer alerts are open."
            self.close(
                oldest,
                look,
                summary=f"{oldest.episode.summary} {note}",
            )

    def _describe(self, alert: Deviation, look: Look) -> bool:
        """Returns whether there is news."""
        extractor, old, window = look.extractor, alert.episode, look.extractor.window
        alert.hear(extractor)
        ranked = alert.ranked()
        lead, names, measured = ranked[0], look.names(ranked), old.measured
        if measured is None or measured.channel != names[0]:
            measured = None
        since_onset = extractor.history.last(min(window - alert.onset + 1, KEPT_WINDOWS))
        now = wording.measured(extractor, lead, *evidence.furthest(extractor, lead, since_onset))
        if measured is None or wording.size(now) > wording.size(measured):
            measured = now
        if wave := alert.wave:
            amplitude = wording.amount(extractor, wave.channel, wave.amplitude, None)
            sentence = wording.swing(
                extractor, extractor.channels[wave.channel].name, amplitude, wave.frequency_hz
            )
        else:
            others = len(alert.channels) - 1
            company = f", and {others} other channel{'s' * (others > 1)} moved" if others else ""
            sentence = (
                f"{names[0]} {wording.movement(extractor, lead, alert.peak_z[lead], measured)}{company}"
            )
        alert.revise(
            kind="oscillation" if wave else "unexplained",
            channels=names,
            summary=f"{look.source}: {sentence}.",
            frequency_hz=wave.frequency_hz if wave else None,
            measured=measured,
        )
        alert.trace(look, [lead, *([wave.channel] if wave else []), *ranked])
        return (
            (alert.episode.kind, names[0]) != (old.kind, *old.channels[:1])
            or abs((alert.episode.frequency_hz or 0) - (old.frequency_hz or 0)) > _NEW_HZ
            or alert.score / look.limit > _WORSE * old.severity
            or alert.sent < alert.grown <= window - _YOUNG_LOOK
        )

    def refresh(self, tracked: Deviation, look: Look) -> None:
        end = float(look.extractor.holds["last_abnormal"][tracked.channels].max())
        tracked.revise(end=end, severity=max(1.0, tracked.score / look.limit))

    def release(self, tracked: Deviation, look: Look) -> None:
        owned = {channel for other in self.open for channel in other.channels}
        release(look.extractor.holds, list(set(tracked.channels) - owned))
        self.clear_from = look.extractor.window + 1

    def mute(self, tracked: Deviation, look: Look) -> None:
        tracked.former = accept_levels(look.extractor, tracked.channels)
        self.aside = self.aside[1 - MOST_ASIDE :]

    def unmute(self, tracked: Deviation, look: Look) -> None:
        assert tracked.former
        tracked.former.put_back(look.extractor)
        hold(look.extractor.holds, tracked.channels)
