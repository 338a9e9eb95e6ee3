"""Builds a model bundle from recordings, with the detector's own features."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from stream_ad.detect.batching import drive
from stream_ad.detect.context import Context
from stream_ad.detect.detector import Detector
from stream_ad.detect.series.source import SeriesSource
from stream_ad.detect.settings import DetectorSettings
from stream_ad.detect.source import Countdown
from stream_ad.errors import UserError
from stream_ad.features.kinds import VECTOR_SIZE
from stream_ad.features.learnt import LearntSource
from stream_ad.frames import joined
from stream_ad.model.bundle import Bundle, BundleState, fits
from stream_ad.model.rows import RowModel
from stream_ad.model.settings import TrainSettings
from stream_ad.model.windows import SEQUENCE, WindowModel
from stream_ad.records import Floats, Frame, Layout, Singles
from stream_ad.telemetry.datasets import holds_independent_rows
from stream_ad.telemetry.role_settings import RoleSettings

MOST_SEQUENCES = 400_000  # 200 MB, and more than training draws


def _check(refused: dict[str, str]) -> None:
    for source, reason in refused.items():
        raise UserError(f"{source}: {reason}")


def _learn_sources(
    frames: list[Frame], settings: DetectorSettings, bundle: Bundle
) -> dict[str, LearntSource]:
    """All of each source is its baseline."""
    context = Context(settings, bundle, Counter())
    sources = {frame.source: SeriesSource.create(frame.source, Countdown(rows=2**62)) for frame in frames}
    for frame in frames:
        sources[frame.source].receive(frame, context)
        drive([sources[frame.source].work(context)], bundle.score)
    drive([source.work(context, final=True) for source in sources.values()], bundle.score)
    _check(context.output.refused)
    drive([source.fit() for source in sources.values() if source.extractor], bundle.score)
    return {name: learnt for name, source in sources.items() if (learnt := source.learnt())}


def healthy_sequences(
    frames: Iterable[Frame], settings: DetectorSettings, start: Bundle | None = None
) -> Singles:
    """What the ensemble would be asked to score, thinned evenly if that is very much."""
    batches = [np.empty((0, SEQUENCE, VECTOR_SIZE), np.float32)]

    def collect(sequences: Singles) -> Floats:
        batches.append(sequences)
        return np.zeros(len(sequences))

    detector = Detector(settings, replace(start, score=collect) if start else Bundle("", collect))
    for frame in frames:
        _check(detector.step([frame], 0.0).refused)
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
        if window_records == 1 or (window_records is None and holds_independent_rows(frame)):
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
    detector = DetectorSettings(naming.roles, naming.map, stated_units=naming.stated_units)
    sequences = healthy_sequences(
        series, detector, replace(blank, sources=_learn_sources(series, detector, blank))
    )
    model = WindowModel.fit(sequences, settings, progress)
    sources = _learn_sources(series, detector, replace(blank, score=model))
    return BundleState(
        windows=model.state, window_records=window_records, layouts=layouts, sources=sources, rows=rows
    )
