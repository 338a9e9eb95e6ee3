"""Builds a model bundle from recordings, with the detector's own features."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from stream_ad.detect.detector import Detector
from stream_ad.detect.settings import DetectorSettings, RoleSettings
from stream_ad.errors import UserError
from stream_ad.features.tracks import VECTOR_SIZE
from stream_ad.frames import joined
from stream_ad.model.bundle import Bundle, BundleState, fits
from stream_ad.model.rows import RowModel
from stream_ad.model.settings import TrainSettings
from stream_ad.model.windows import SEQUENCE, WindowModel
from stream_ad.records import Floats, Frame, Layout, Singles
from stream_ad.settings import Span
from stream_ad.telemetry.datasets import is_independent_rows

MOST_SEQUENCES = 400_000


def _run(detector: Detector, frames: Iterable[Frame]) -> None:
    for frame in frames:
        for source, reason in detector.step([frame], 0.0).refused.items():
            raise UserError(f"{source}: {reason}")


def healthy_sequences(
    frames: Iterable[Frame], settings: DetectorSettings, start: Bundle | None = None
) -> Singles:
    """What the ensemble would be asked to score, thinned evenly if that is very much."""
    batches = [np.empty((0, SEQUENCE, VECTOR_SIZE), np.float32)]

    def collect(sequences: Singles) -> Floats:
        batches.append(sequences)
        return np.zeros(len(sequences))

    detector = Detector(settings, replace(start, score=collect) if start else Bundle("", collect))
    _run(detector, frames)
    detector.flush()
    sequences = np.concatenate(batches)
    return sequences[:: len(sequences) // MOST_SEQUENCES + 1]


def train_bundle(
    frames: list[Frame],
    window_records: int | None,
    naming: RoleSettings,
    settings: TrainSettings,
    progress: Callable[[int, int], None] | None = None,
) -> BundleState:
    """`frames` hold normal records only. All of a time series is its baseline."""
    tables: dict[Layout, list[Frame]] = {}
    series = []
    for frame in frames:
        if window_records == 1 or (window_records is None and is_independent_rows(frame.layout)):
            tables.setdefault(next((it for it in tables if fits(it, frame.layout)), frame.layout), []).append(
                frame
            )
        else:
            series.append(frame)
    rows = [
        RowModel.fit([joined(parts, layout)], settings, progress).state() for layout, parts in tables.items()
    ]
    if not series:
        return BundleState(rows=rows)

    layouts = list(dict.fromkeys(frame.layout for frame in series))
    blank = Bundle("", lambda sequences: np.zeros(len(sequences)), window_records, layouts)

    detector = DetectorSettings(naming.roles, baseline=Span(rows=2**62))

    def baselines(bundle: Bundle) -> dict[str, bytes]:
        learner = Detector(detector, bundle)
        _run(learner, series)
        return learner.trained_sources()

    sequences = healthy_sequences(series, detector, replace(blank, sources=baselines(blank)))
    model = WindowModel.fit(sequences, settings, progress)
    sources = baselines(replace(blank, score=model))
    return BundleState(
        windows=model.state, window_records=window_records, layouts=layouts, sources=sources, rows=rows
    )
