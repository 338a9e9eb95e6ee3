"""How an independent row becomes a vector: scaled numbers, then one-hot categories."""

from collections import Counter
from itertools import accumulate
from typing import Self

import numpy as np
from msgspec import Struct

from stream_ad.model.row_sample import text_columns
from stream_ad.records import Floats, Frame, Singles

MAX_CATEGORIES = 100  # of one text channel; the rarer ones share a column with those never seen
_HEAVY_TAIL = 1.5  # standard deviation of a channel's logarithm
# No input, however wild, may overflow the squares of single precision.
_LARGEST_INPUT = 1e100
_LARGEST_SCALED = 1e6


class RowScaling(Struct, frozen=True):
    knee: np.ndarray  # (channels,) where a heavy-tailed channel's scale turns logarithmic; 0 if it is linear
    centre: np.ndarray
    spread: np.ndarray
    categories: list[dict[str, int]]  # for each text channel, its values' columns
    category_weight: float

    @classmethod
    def min_max(cls, values: Floats, categories: list[dict[str, int]]) -> Self:
        """Every column between 0 and 1."""
        columns = _known_columns(values)
        low = np.array([column.min() for column in columns])
        extent = np.array([np.ptp(column) or 1.0 for column in columns])
        return cls(np.zeros(len(columns)), low, extent, categories, 1.0)

    @classmethod
    def robust(cls, values: Floats, categories: list[dict[str, int]]) -> Self:
        """About unit size for any channel: steady, constant, rarely non-zero or spanning many decades."""
        knee = np.array([_knee(column) for column in _known_columns(values)])
        columns = _known_columns(_compress(values, knee))
        centre = np.array([np.median(column) for column in columns])
        return cls(knee, centre, np.array([_spread(column) for column in columns]), categories, 2.0)

    def encode(self, frame: Frame) -> Singles:
        """(rows, channels + categories), with NaN for a missing or infinite value."""
        scaled = (_compress(frame.values, self.knee) - self.centre) / self.spread
        starts = self.text_starts()
        vectors = np.zeros((len(frame), starts[-1]), np.float32)
        vectors[:, : starts[0]] = scaled.clip(-_LARGEST_SCALED, _LARGEST_SCALED)
        for start, known, words in zip(starts, self.categories, text_columns(frame), strict=False):
            columns = np.array([known.get(word, len(known)) for word in words], np.int64)
            vectors[np.arange(len(frame)), start + columns] = self.category_weight
        return vectors

    def decode(self, vectors: Singles) -> Floats:
        """The numeric channels of some vectors, in the input's units."""
        values = vectors[:, : len(self.knee)] * self.spread + self.centre
        heavy = self.knee > 0
        values[:, heavy] = np.sinh(values[:, heavy]) * self.knee[heavy]
        return np.asarray(values)

    def text_starts(self) -> list[int]:
        """Each text channel's first column, then the vector's length."""
        return list(accumulate((len(known) + 1 for known in self.categories), initial=len(self.knee)))


def _usable(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values.clip(-_LARGEST_INPUT, _LARGEST_INPUT), np.nan)


def _compress(values: Floats, knee: Floats) -> Floats:
    values, heavy = _usable(values), knee > 0
    values[:, heavy] = np.arcsinh(values[:, heavy] / knee[heavy])
    return values


def _known_columns(values: Floats) -> list[Floats]:
    columns = (column[~np.isnan(column)] for column in _usable(values).T)
    return [column if len(column) else np.zeros(1) for column in columns]


def _knee(column: Floats) -> float:
    """Sizes and counts that span decades differ by ratios. Other channels are left linear."""
    sizes = column[column > 1 / _LARGEST_INPUT]
    if column.min() < 0 or not len(sizes):
        return 0.0
    small = float(np.quantile(sizes, 0.01))
    return small if np.log(np.maximum(sizes, small)).std() > _HEAVY_TAIL else 0.0


def _spread(column: Floats) -> float:
    """Between the standard deviation, which inflates a rare flag, and the range, which one outlier sets."""
    size, extent = np.abs(column).max(), np.ptp(column)
    if extent <= max(1e-12 * size, 1 / _LARGEST_INPUT):
        return 0.25 + 1e-9 * float(size)  # constant: a flag that flips stands out, and rounding does not
    return float(np.sqrt(column.std() * extent / 5))


def categories(rows: Frame) -> list[dict[str, int]]:
    """A value seen once is no category, so a column of identifiers or remarks drops out."""
    common = (Counter(words).most_common(MAX_CATEGORIES) for words in text_columns(rows))
    return [{word: rank for rank, (word, count) in enumerate(each) if count > 1} for each in common]
