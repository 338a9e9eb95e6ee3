"""Meta-features: what a policy sees of a row, whatever the row's own columns mean."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stream_ad.records import Flags, Ints, Singles

NEIGHBOURS = 5  # Meta-AAD leaves its k open
TINY = 1e-6  # about the rounding error of float32
MOST_DEVIATIONS = 1e3  # so that squared distances keep some precision in float32
_BLOCK_CELLS = 1 << 18  # distances held at once: they stay in cache, and no n-by-n matrix exists


@dataclass(frozen=True)
class ScoredRows:
    """What a policy searches: the rows of a table, or the candidates of a pool."""

    x: NDArray[np.floating[Any]]  # (rows, columns)
    score: NDArray[np.floating[Any]]  # (rows,) from any detector; higher is more unusual
    background: Ints  # a fair sample of the rows, to which the others are compared


class Features(Protocol):
    count: int

    def __init__(self, scored: ScoredRows) -> None: ...

    def __call__(self, rows: Ints, judged: Ints, anomalous: Flags) -> Singles:
        """(rows, count), given the rows that have a verdict, oldest first."""


def evenly(count: int, most: int) -> Ints:
    return np.linspace(0, count - 1, min(count, most)).astype(np.int64)


def standardise(values: NDArray[np.floating[Any]], background: Ints) -> Singles:
    sample = values[background].astype(np.float64)
    spread = sample.std(0)
    spread = np.where(spread > TINY * np.abs(sample).max(0), spread, values.std(0, dtype=np.float64))
    scaled: Singles = ((values - sample.mean(0)) / np.where(spread > 0, spread, 1)).astype(np.float32)
    return scaled.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)


def squared_distances(a: Singles, b: Singles) -> Singles:
    """(len(a), len(b)). With SciPy's `cdist`, or scikit-learn's, a decision takes 40% longer or more."""
    squares: Singles = a @ (-2 * b.T)
    squares += np.einsum("ij,ij->i", a, a)[:, None]
    squares += np.einsum("ij,ij->i", b, b)
    return np.abs(squares, out=squares)  # rounding can leave a zero slightly negative


def distance_blocks(a: Singles, b: Singles) -> Iterator[Singles]:
    height = max(_BLOCK_CELLS // len(b), 1)
    for first in range(0, len(a), height):
        yield np.sqrt(squared_distances(a[first : first + height], b))


class PublishedFeatures:
    """The six of Meta-AAD, section III-A: the score, three on anomalies and two on normal rows."""

    count = 6

    def __init__(self, scored: ScoredRows) -> None:
        self._x = standardise(scored.x, scored.background)
        self._score = standardise(scored.score, scored.background)
        kth = min(NEIGHBOURS, len(scored.background) - 1)
        summaries = [
            (block.mean(1), block.std(1) + TINY, np.partition(block, kth)[:, kth])
            for block in distance_blocks(self._x, self._x[scored.background])
        ]
        self._mean, self._spread, self._radius = np.concatenate(summaries, axis=1)

    def __call__(self, rows: Ints, judged: Ints, anomalous: Flags) -> Singles:
        features = np.zeros((self.count, len(rows)), np.float32)
        features[0] = self._score[rows]
        distances = np.sqrt(squared_distances(self._x[judged], self._x[rows]))
        mean, spread = self._mean[rows], self._spread[rows]
        for first, to_class in ((1, distances[anomalous]), (4, distances[~anomalous])):
            if len(to_class):
                features[first] = (to_class.min(0) - mean) / spread
                features[first + 1] = (to_class.mean(0) - mean) / spread
        features[3] = distances[anomalous].min(0, initial=np.inf) <= self._radius[rows] * 1.0001
        return features.T
