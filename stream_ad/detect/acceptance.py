"""Taking the level that channels have now as normal, and taking that back."""

import numpy as np
from msgspec import Struct

from stream_ad.features import tone
from stream_ad.features.extractor import Extractor

# Each part of the baseline, and the running value that replaces it.
_BASELINE = {
    "mid": "fast",
    "slow": "fast",
    "smooth": "fast",
    "usually_apart": "apart",
    "usually_rough": "rough",
}


class Acceptance(Struct):
    """What an accepted item's channels had as their baseline before."""

    item: str
    channels: list[int]
    levels: dict[str, np.ndarray]
    spectra: np.ndarray

    @classmethod
    def apply(cls, item: str, channels: list[int], extractor: Extractor) -> "Acceptance":
        tracks, spectra = extractor.tracks, extractor.spectra
        before = cls(
            item,
            channels,
            {part: tracks[part][channels] for part in _BASELINE},
            spectra[channels, tone.USUAL],
        )
        for part, running in _BASELINE.items():
            tracks[part][channels] = tracks[running][channels]
        spectra[channels, tone.USUAL] = spectra[channels, : tone.EVIDENCE].max(axis=1)
        tracks["tone"][channels] = 0
        return before

    def undo(self, extractor: Extractor) -> None:
        for part in _BASELINE.keys() - {"smooth"}:
            extractor.tracks[part][self.channels] = self.levels[part]
        extractor.spectra[self.channels, tone.USUAL] = self.spectra
