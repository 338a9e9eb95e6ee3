"""Taking the level that channels have now as normal, and taking that back."""

import numpy as np
from msgspec import Struct

from stream_ad.features.extractor import Extractor
from stream_ad.features.history import SAMPLE

# Each part of the baseline, and the running value that replaces it.
_REPLACED_BY = {
    "recent_level": "fast_mean",
    "long_level": "fast_mean",
    "usual_peer_offset": "peer_offset",
    "usual_roughness": "roughness",
}


class FormerBaseline(Struct):
    """What some channels had as their baseline before their level was accepted."""

    channels: list[int]
    levels: dict[str, np.ndarray]
    usual_power: np.ndarray

    def put_back(self, extractor: Extractor) -> None:
        for part in _REPLACED_BY:
            extractor.baselines[part][self.channels] = self.levels[part]
        extractor.spectra["usual_power"][self.channels] = self.usual_power


def accept_levels(extractor: Extractor, channels: list[int]) -> FormerBaseline:
    baselines, spectra = extractor.baselines, extractor.spectra
    former = FormerBaseline(
        channels, {part: baselines[part][channels] for part in _REPLACED_BY}, spectra["usual_power"][channels]
    )
    for part, running in (*_REPLACED_BY.items(), ("smooth_mean", "fast_mean")):
        baselines[part][channels] = baselines[running][channels]
    spectra["usual_power"][channels] = np.maximum(former.usual_power, spectra["power"][channels])
    spectra["tone_z"][channels] = 0
    return former


def settle_levels(extractor: Extractor, channels: list[int]) -> None:
    """An event is over, and where it left these channels is their baseline."""
    baselines, newest = extractor.baselines, extractor.history.levels[extractor.history.end - 1, SAMPLE:]
    levels = newest[:, channels].mean(axis=0) - baselines["reference_offset"][channels]
    known = np.isfinite(levels) & np.isfinite(baselines["fast_mean"][channels])
    for part in ("fast_mean", "smooth_mean", "recent_level", "long_level"):
        baselines[part][np.array(channels)[known]] = levels[known]
