"""One source's whole way from ordered records to feature vectors."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from stream_ad.features import tone
from stream_ad.features.baseline import LEAST_WINDOWS, fit_baseline
from stream_ad.features.clock import WINDOW_S
from stream_ad.features.signals import RESCALED, is_measured, wire_signals
from stream_ad.features.tape import Tape
from stream_ad.features.tracks import FEATURES, GROUPS, MID, create_tracks
from stream_ad.features.watch import LOUD, WATCH, watch_scratch, watch_windows
from stream_ad.features.windows import DOUBT, MEAN, SHARE, Shape, Windower, Windows
from stream_ad.records import Singles
from stream_ad.telemetry.roles import Channel

LOST_S = 10.0
LOST_WINDOWS = 3  # so that one missing row of an hourly source is no alert


class Extractor(Struct):
    channels: list[Channel]  # the measured ones
    windower: Windower
    tape: Tape
    watch: np.ndarray
    tracks: np.ndarray
    spectra: np.ndarray  # (channels, 3, bins)
    features: np.ndarray  # (2, channels, features): the last window's, and their peaks
    mixing: np.ndarray
    fitted: bool = False
    baseline: list[np.ndarray] = []  # window summaries, until the scaling is fitted

    @classmethod
    def create(cls, channels: Sequence[Channel], shape: Shape) -> "Extractor":
        signals = wire_signals(channels, shape.step_s)
        measured = list(filter(is_measured, channels))
        watch = np.zeros(1, WATCH)
        watch["listens"] = shape.sample_s <= 0.5
        # Noise gets fewer chances to be loud in a slow source.
        watch["gate"] = LOUD - min(1.0, max(0.0, math.log10(shape.window_s / WINDOW_S) / 3))
        watch["lost_windows"] = max(LOST_WINDOWS, math.ceil(LOST_S / shape.window_s - 1e-6))
        return cls(
            measured,
            Windower.create(shape, signals),
            Tape.create(shape.samples, len(measured)),
            watch,
            create_tracks(measured, signals),
            np.zeros((len(measured), 3, tone.BINS), np.float32),
            np.zeros((2, len(measured), len(FEATURES))),
            np.zeros((0, 0)),
        )

    @property
    def shape(self) -> Shape:
        return self.windower.shape

    @property
    def window(self) -> int:
        """The number of the newest window."""
        return int(self.watch["windows"].item())

    def advance(self, windows: Windows) -> tuple[int, bool]:
        """Put windows on the tape, up to the first that needs a look. Returns how many, and if one did."""
        tape = self.tape
        tape.make_room(len(windows.times))
        scratch = watch_scratch(len(self.tracks))
        state = (self.watch, self.tracks, self.spectra, self.mixing, self.features, tone.BASIS)
        written = (tape.levels, tape.marks, tape.vectors, tape.end)
        taken, stopped = watch_windows(*state, windows.summaries, windows.times, *written, *scratch)
        tape.end += taken
        return taken, stopped

    def remember(self, windows: Windows) -> None:
        self.baseline.append(windows.summaries[:, : SHARE + 1].astype(np.float32))
        for window, channel in np.argwhere(windows.summaries[:, DOUBT] == RESCALED):
            for earlier in [*self.baseline[:-1], self.baseline[-1][: window + 1]]:
                earlier[:, :, channel] = np.nan

    def skip(self, seconds: float, learning: bool) -> None:
        """Time has passed without records."""
        windows = seconds / self.shape.window_s
        self.tracks["intact"] = 0
        self.watch["completeness"] *= math.exp(-windows / MID) if learning else 1
        if self.fitted:
            self.tracks["missed"] += windows
            self.tracks["tone"] *= math.exp(-windows / MID)
        elif learning:
            hole = (round(min(windows, MID)), SHARE + 1, len(self.tracks))
            self.baseline.append(np.full(hole, np.nan, np.float32))

    def change_rate(self, shape: Shape) -> bool:
        """Go on at a new rate if its windows last as long, so that the scaling still holds."""
        if shape.samples != self.shape.samples or not math.isclose(shape.window_s, self.shape.window_s):
            return False
        # Noise depends on the rate. Start wide, and let learning narrow it again.
        factor = max(shape.step_s / self.shape.step_s, self.shape.step_s / shape.step_s)
        for field in ("variance", "usually_rough"):
            self.tracks[field] *= factor
        self.tracks["scale"] *= math.sqrt(factor)
        self.spectra[:, tone.USUAL] *= factor
        self.windower.restart(shape)
        return True

    def forget_recent(self) -> None:
        """Keep the baseline only. Channels that wander may be anywhere when records next come."""
        self.windower.close()
        self.windower.cut["place"] = 0
        self.tape = Tape.create(self.shape.samples, len(self.tracks))
        self.watch["windows"] = self.watch["last_begun"] = 0
        for field in ("intact", "lost", "tone", "last_abnormal"):
            self.tracks[field] = 0
        self.tracks["missed"] = 1e9

    def fit(self) -> Singles | None:
        """End the baseline and return its vectors (windows, size), unless it holds too little to fit."""
        if not self.baseline:
            return None
        summaries = np.concatenate(self.baseline, dtype=np.float64)
        if np.isfinite(summaries[:, MEAN]).any(axis=1).sum() < LEAST_WINDOWS:
            self.baseline = [part for part in self.baseline if np.isfinite(part).any()]
            return None
        pmus = self.windower.signals["pmu"].astype(np.int64)
        self.mixing, scaled = fit_baseline(self.tracks, pmus, summaries, fast=self.shape.records > 1)
        self.baseline = []
        self.watch["fitted"] = self.fitted = True
        groups = [np.abs(scaled[:, self.tracks["group"] == group]) for group in range(len(GROUPS))]
        return np.concatenate([it.max(axis=1, initial=0.0) for it in groups], axis=1, dtype=np.float32)
