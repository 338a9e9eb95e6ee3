"""The last windows of a source, kept for scoring, spectra and evidence."""

import numpy as np
from msgspec import Struct

from stream_ad.features.tracks import VECTOR_SIZE
from stream_ad.records import Singles

KEPT = 96  # windows
_SLACK = 32

# Rows of a window's levels; its samples come last.
EXPECTED, LOUDNESS, SAMPLE = range(3)
# A window's marks are its times (START, END, SEEN, PLACE) and then these.
SCORE, CUT = 4, 5


class Tape(Struct):
    levels: np.ndarray  # (capacity, SAMPLE + samples, channels)
    marks: np.ndarray  # (capacity, 6)
    vectors: np.ndarray  # (capacity, VECTOR_SIZE)
    end: int  # the newest window is at end - 1, and at least KEPT places lie before `end`

    @classmethod
    def create(cls, samples: int, channels: int) -> "Tape":
        levels = np.full((KEPT, SAMPLE + samples, channels), np.nan, np.float32)
        return cls(levels, np.full((KEPT, 6), np.nan), np.zeros((KEPT, VECTOR_SIZE), np.float32), KEPT)

    def make_room(self, windows: int) -> None:
        if self.end + windows <= len(self.marks):
            return
        if KEPT + windows > len(self.marks):
            self.resize(windows + _SLACK)
        else:
            kept = self.trimmed()
            self.levels[:KEPT], self.marks[:KEPT], self.vectors[:KEPT] = kept.levels, kept.marks, kept.vectors
            self.end = KEPT

    def resize(self, room: int) -> None:
        kept = self.trimmed()
        self.levels, self.marks, self.vectors = (
            np.concatenate([array, np.empty((room, *array.shape[1:]), array.dtype)])
            for array in (kept.levels, kept.marks, kept.vectors)
        )
        self.end = KEPT

    def trimmed(self) -> "Tape":
        """A view of what must be kept."""
        kept = slice(self.end - KEPT, self.end)
        return Tape(self.levels[kept], self.marks[kept], self.vectors[kept], KEPT)

    def samples(self, channel: int, windows: slice) -> Singles:
        return self.levels[windows, SAMPLE:, channel].ravel()
