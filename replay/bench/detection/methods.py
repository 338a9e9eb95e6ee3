"""The detectors that the benchmarks compare: ours, ours with a part removed, and two common others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from replay.grid_model import SETTINGS, varied_sources
from stream_ad.detect.settings import DEFAULT_BASELINE, DetectorSettings
from stream_ad.detect.source import Countdown
from stream_ad.detect.training import healthy_sequences
from stream_ad.features.ordering import measure_rhythm
from stream_ad.model.bundle import Bundle
from stream_ad.model.windows import WindowModel, alert_limit
from stream_ad.offline.scan import scan_frames
from stream_ad.offline.scores import by_row
from stream_ad.records import Flags, Floats, Frame, Singles
from stream_ad.settings import Span
from stream_ad.triage.settings import DeskSettings

_JOIN_S = 10.0  # another method's alerts this close together count as one


class Alert(NamedTuple):
    start: float
    raised: float
    end: float
    kind: str = ""
    channel: str = ""
    frequency_hz: float | None = None


@dataclass(frozen=True)
class Outcome:
    score: Floats  # by row of the first frame; NaN within the baseline
    alerting: Flags
    alerts: list[Alert]
    candidate_share: float | None = None
    reviews: int = 0

    def events(self) -> list[Alert]:
        return [alert for alert in self.alerts if alert.kind != "data-quality"]


Method = Callable[[Sequence[Frame], Span | None], Outcome]  # None is the baseline that `scan` takes by itself


def ours(
    frames: Sequence[Frame], baseline: Span | None, bundle: Bundle | None = None, roles: tuple[str, ...] = ()
) -> Outcome:
    """Each frame is a whole source."""
    settings = DetectorSettings(baseline=baseline, roles=roles)
    found = scan_frames(frames, settings, DeskSettings(), bundle, keep_scores=True)
    items = [item for item in found.items if item.merged_into is None]
    alerts = [
        Alert(it.start, it.raised, it.end, it.kind, it.channels[0] if it.channels else "", it.frequency_hz)
        for it in sorted(items, key=lambda it: it.raised)
        if it.priority == "alert"
    ]
    rows, counts = by_row(found.scores.get(frames[0].source, []), len(frames[0])), found.detector.counts
    return Outcome(
        rows.score,
        rows.alert,
        alerts,
        counts["candidates"] / max(counts["windows"], 1),
        len(items) - len(alerts),
    )


@cache
def _healthy() -> Singles:
    return healthy_sequences(varied_sources(range(2 * 10**6, 2 * 10**6 + 40)), DetectorSettings())


@cache
def _no_ensemble() -> Bundle:
    def length(sequences: Singles) -> Floats:
        return np.linalg.norm(sequences[:, -1].astype(np.float64), axis=1)  # type: ignore[no-any-return]

    limit = alert_limit(length, _healthy())
    return Bundle("no ensemble", lambda sequences: length(sequences) / limit)


@cache
def _untrained() -> Bundle:
    from stream_ad.model.training import train_ensemble

    ensemble = train_ensemble(_healthy(), replace(SETTINGS, steps=0))
    return Bundle("untrained", WindowModel.calibrated(ensemble.state(), _healthy()))


def _other_method(
    score: Callable[[Floats, int], Floats], frames: Sequence[Frame], baseline: Span | None
) -> Outcome:
    """Fit on the baseline's first three quarters; alert above the highest score of its last quarter."""
    frame = frames[0]
    rows = Countdown.of(baseline or DEFAULT_BASELINE).spend(len(frame), measure_rhythm(frame.times[:1000])[0])
    rows = rows if rows < len(frame) else len(frame) // 4
    fitted = rows * 3 // 4
    values = np.where(np.isfinite(frame.values), frame.values, np.nan)
    values = np.where(np.isnan(values), np.nan_to_num(np.nanmedian(values[:fitted], axis=0)), values)
    scores = score(values, fitted)
    alerting = scores > scores[fitted:rows].max()
    scores[:rows] = np.nan
    times = frame.times[alerting]
    runs = np.split(
        times, np.flatnonzero(np.diff(times) > max(_JOIN_S, 3 * np.median(np.diff(frame.times)))) + 1
    )
    return Outcome(scores, alerting, [Alert(run[0], run[0], run[-1]) for run in runs if len(run)])


def _pca(values: Floats, fitted: int) -> Floats:
    """Hotelling's T squared within 95% of the variance plus the error outside it, each over its mean."""
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import StandardScaler

    scaled = StandardScaler().fit(values[:fitted]).transform(values)
    pca = PCA(0.95, svd_solver="full").fit(scaled[:fitted])
    inside = pca.transform(scaled)
    parts = (
        (inside**2 / pca.explained_variance_).sum(axis=1),
        ((scaled - pca.inverse_transform(inside)) ** 2).sum(axis=1),
    )
    return np.sum([part / max(part[:fitted].mean(), 1e-9) for part in parts], axis=0)  # type: ignore[no-any-return]


def _half_space_trees(values: Floats, fitted: int) -> Floats:
    from river.anomaly import HalfSpaceTrees
    from river.preprocessing import MinMaxScaler

    model = MinMaxScaler() | HalfSpaceTrees(window_size=min(250, fitted // 2), seed=0)
    scores = np.empty(len(values))
    for row, record in enumerate(dict(enumerate(row)) for row in values.tolist()):
        scores[row] = model.score_one(record)
        model.learn_one(record)
    return scores


OURS: dict[str, Method] = {"stream-ad": ours}
OTHERS: dict[str, Method] = {
    "HalfSpaceTrees": partial(_other_method, _half_space_trees),
    "PCA": partial(_other_method, _pca),
}
ABLATIONS: dict[str, Method] = {
    "no ensemble": lambda frames, baseline: ours(frames, baseline, _no_ensemble()),
    "untrained network": lambda frames, baseline: ours(frames, baseline, _untrained()),
    "no grid features": partial(ours, roles=("*=other",)),
}
