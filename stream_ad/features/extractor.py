"""One source's way from ordered records to feature vectors, and the owner of all that this remembers."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from stream_ad.compiled import restored
from stream_ad.features.baseline import CHANNEL_BASELINE, RECENT_WINDOWS, blank_baselines
from stream_ad.features.deviation import Workspace
from stream_ad.features.fitting import LEAST_WINDOWS, fit_baselines
from stream_ad.features.history import WindowHistory
from stream_ad.features.hold import CHANNEL_HOLD
from stream_ad.features.kinds import FEATURE_COUNT, GROUPS, OPEN_Z
from stream_ad.features.loop import SOURCE_STATE, State, advance
from stream_ad.features.ordering import WINDOW_S, Run
from stream_ad.features.outage import CHANNEL_OUTAGE, outage_windows
from stream_ad.features.quality import RESCALED
from stream_ad.features.spectrum import CHANNEL_SPECTRUM, TRANSFORM
from stream_ad.features.windows import FLAG, MEAN, SHARE, Shape, Windower, Windows
from stream_ad.features.wiring import is_measured, wire_readings, wire_signals
from stream_ad.records import Ints, Singles
from stream_ad.telemetry.channel import Channel

_SLOWEST_SPECTRA_S = 0.5  # between samples; the history holds too few slower ones for a spectrum

_workspace = lru_cache(maxsize=64)(Workspace.create)


def _open_z(window_s: float) -> float:
    """Noise gets fewer chances to be loud in a slow source: one z less at a thousandth of a PMU's pace."""
    return OPEN_Z - min(1.0, max(0.0, math.log10(window_s / WINDOW_S) / 3))


class Extractor(Struct):
    channels: list[Channel]  # the measured ones
    windower: Windower
    history: WindowHistory
    source: np.ndarray  # the parts of `loop.State`
    baselines: np.ndarray
    spectra: np.ndarray
    holds: np.ndarray
    outages: np.ndarray
    regression: np.ndarray
    z: np.ndarray
    peak_z: np.ndarray
    fitted: bool = False
    unfitted: list[np.ndarray] = []  # window summaries, until the baselines are fitted

    def __post_init__(self) -> None:
        self.source, self.baselines = (
            restored(self.source, SOURCE_STATE),
            restored(self.baselines, CHANNEL_BASELINE),
        )
        self.spectra, self.holds = (
            restored(self.spectra, CHANNEL_SPECTRUM),
            restored(self.holds, CHANNEL_HOLD),
        )
        self.outages = restored(self.outages, CHANNEL_OUTAGE)

    @classmethod
    def create(cls, channels: Sequence[Channel], shape: Shape) -> "Extractor":
        measured = list(filter(is_measured, channels))
        signals, count = wire_signals(measured), len(measured)
        source = np.zeros(1, SOURCE_STATE)
        source["has_spectra"] = shape.sample_s <= _SLOWEST_SPECTRA_S
        source["open_z"], source["outage_windows"] = _open_z(shape.window_s), outage_windows(shape.window_s)
        return cls(
            channels=measured,
            windower=Windower.create(shape, wire_readings(channels, shape.step_s), signals),
            history=WindowHistory.create(shape.samples, count),
            source=source,
            baselines=blank_baselines(measured, signals["form"].tolist()),
            spectra=np.zeros(count, CHANNEL_SPECTRUM),
            holds=np.zeros(count, CHANNEL_HOLD),
            outages=np.zeros(count, CHANNEL_OUTAGE),
            regression=np.zeros((0, 0)),
            z=np.zeros((count, FEATURE_COUNT)),
            peak_z=np.zeros((count, FEATURE_COUNT)),
        )

    @property
    def shape(self) -> Shape:
        return self.windower.shape

    @property
    def window(self) -> int:
        """The number of the newest window."""
        return int(self.source["windows"].item())

    @property
    def records_due(self) -> int:
        """Before the next window closes."""
        return self.windower.due

    @property
    def pmus(self) -> Ints:
        """The number of each channel's PMU."""
        return self.windower.readings["pmu"].astype(np.int64)

    @property
    def forms(self) -> Ints:
        """How each channel's signal is made: one of the forms in `signals`."""
        return self.windower.signals["form"]

    @property
    def has_spectra(self) -> bool:
        return bool(self.source["has_spectra"].item())

    @property
    def open_z(self) -> float:
        return float(self.source["open_z"].item())

    @property
    def new_onset(self) -> bool:
        """Whether the newest window began a new event."""
        return bool(self.source["new_onset"].item())

    @property
    def completeness(self) -> float:
        return float(self.source["completeness"].item())

    def channels_out(self) -> list[int]:
        """Those in an outage."""
        out: list[int] = np.flatnonzero(
            self.outages["windows"] >= self.source["outage_windows"].item()
        ).tolist()
        return out

    def forget_outages(self) -> None:
        self.outages["windows"] = 0

    def take_peaks(self) -> np.ndarray:
        """The highest z of each feature since the last call."""
        peaks = self.peak_z.copy()
        self.peak_z[:] = 0
        return peaks

    def note_onset(self) -> None:
        """An alert has begun, so the next windows' steps are part of it."""
        self.source["last_onset"] = self.window

    def set_alerting(self, alerting: bool, inspect_at: int | None = None) -> None:
        """While an alert is open nothing is learnt, and the loop stops at window `inspect_at`."""
        self.source["alerting"] = alerting
        if inspect_at is not None:
            self.source["inspect_at"] = inspect_at

    def cut_windows(self, run: Run) -> tuple[Windows, int]:
        """The windows that `run` completes, and how many of its values were unusable."""
        return self.windower.push(run)

    def close_window(self) -> Windows:
        return self.windower.close()

    def advance(self, windows: Windows) -> tuple[int, bool]:
        """Take windows up to the first that needs a look. Returns how many, and whether one did."""
        state = State(
            self.source,
            self.baselines,
            self.spectra,
            self.holds,
            self.outages,
            self.regression,
            self.z,
            self.peak_z,
        )
        history = self.history.with_room(len(windows.times))
        taken, stopped = advance(state, windows, history, _workspace(len(self.z)), TRANSFORM)
        self.history.end += taken
        return taken, stopped

    def remember(self, windows: Windows) -> None:
        """Keep windows for the fit."""
        self.unfitted.append(windows.summaries[:, : SHARE + 1].astype(np.float32))
        for window, channel in np.argwhere(windows.summaries[:, FLAG] == RESCALED):
            for earlier in [*self.unfitted[:-1], self.unfitted[-1][: window + 1]]:
                earlier[:, :, channel] = np.nan

    def skip(self, seconds: float, learning: bool) -> None:
        """Time has passed without records."""
        windows = seconds / self.shape.window_s
        fading = math.exp(-windows / RECENT_WINDOWS)
        self.spectra["unbroken_windows"] = 0
        self.source["completeness"] *= fading if learning else 1
        if self.fitted:
            self.baselines["missed_windows"] += windows
            self.spectra["tone_z"] *= fading
        elif learning:
            hole = (round(min(windows, RECENT_WINDOWS)), SHARE + 1, len(self.channels))
            self.unfitted.append(np.full(hole, np.nan, np.float32))

    def change_rate(self, shape: Shape) -> bool:
        """Go on at a new rate if its windows last as long, so that the baselines still hold."""
        if shape.samples != self.shape.samples or not math.isclose(shape.window_s, self.shape.window_s):
            return False
        # Noise depends on the rate. Start wide, and let learning narrow it again.
        factor = max(shape.step_s / self.shape.step_s, self.shape.step_s / shape.step_s)
        for field in ("variance", "usual_roughness"):
            self.baselines[field] *= factor
        self.baselines["scale"] *= math.sqrt(factor)
        self.spectra["usual_power"] *= factor
        self.windower.restart(shape)
        return True

    def fit(self) -> Singles | None:
        """End the baseline and return its vectors (windows, size), unless it holds too little to fit."""
        if not self.unfitted:
            return None
        summaries = np.concatenate(self.unfitted, dtype=np.float64)
        if np.isfinite(summaries[:, MEAN]).any(axis=1).sum() < LEAST_WINDOWS:
            self.unfitted = [part for part in self.unfitted if np.isfinite(part).any()]
            return None
        self.regression, z = fit_baselines(self.baselines, self.pmus, summaries, fast=self.shape.records > 1)
        self.set_fitted()
        groups = [np.abs(z[:, self.baselines["group"] == group]) for group in range(len(GROUPS))]
        return np.concatenate([it.max(axis=1, initial=0.0) for it in groups], axis=1, dtype=np.float32)

    def set_fitted(self) -> None:
        self.source["fitted"] = self.fitted = True
        self.unfitted = []

    def trimmed(self) -> "Extractor":
        """A view without the history's spare room, to be stored."""
        return replace(self, history=self.history.trimmed())
