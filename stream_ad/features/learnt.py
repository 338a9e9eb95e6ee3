"""What was learnt of a source, as a model bundle stores it: plain values by name."""

import numpy as np
from msgspec import Struct

from stream_ad.features.extractor import Extractor
from stream_ad.features.fitting import rescale_all
from stream_ad.features.windows import Shape
from stream_ad.telemetry.channel import Channel

_BASELINE = (
    *("peer_group", "regression_row", "least_level", "peer_unit", "peer_gain", "wander", "floor", "variance"),
    *("learnt_windows", "in_baseline", "fast_mean", "smooth_mean", "recent_level", "long_level"),
    *("peer_offset", "usual_peer_offset", "roughness", "usual_roughness"),
)
_SPECTRUM = ("learnt_spectra", "usual_power")
_READING = ("gain", "guessed_radians", "longest_repeat", "moves")
_SIGNAL = ("previous",)
_LONG_AGO_WINDOWS = 1e9  # channels that wander may be anywhere when records next come


class LearntSource(Struct, frozen=True, kw_only=True):
    channels: list[Channel]
    step_s: float  # between records, and between distinct stamps
    stamp_s: float
    values: dict[str, np.ndarray]  # each has a row for each measured channel
    regression: np.ndarray
    limit: float
    recent_scores: np.ndarray  # oldest first


def _tables(extractor: Extractor) -> list[tuple[np.ndarray, tuple[str, ...]]]:
    return [
        (extractor.baselines, _BASELINE),
        (extractor.spectra, _SPECTRUM),
        (extractor.windower.readings, _READING),
        (extractor.windower.signals, _SIGNAL),
    ]


def learnt_values(extractor: Extractor) -> dict[str, np.ndarray]:
    return {name: table[name].copy() for table, names in _tables(extractor) for name in names}


def learnt_extractor(learnt: LearntSource, shape: Shape) -> Extractor:
    extractor = Extractor.create(learnt.channels, shape, learnt.values["long_level"])
    for table, names in _tables(extractor):
        for name in names:
            table[name] = learnt.values[name]
    extractor.regression, extractor.baselines["missed_windows"] = learnt.regression, _LONG_AGO_WINDOWS
    rescale_all(extractor.baselines)
    extractor.windower.restart(shape)
    extractor.set_fitted()
    return extractor
