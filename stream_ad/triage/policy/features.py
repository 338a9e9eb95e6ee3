"""Meta-features: what a policy sees of a row, whatever the row's own columns mean."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stream_ad.records import Flags, Ints, Singles
from stream_ad.triage.policy.geometry import TINY, distance_blocks, squared_distances, standardise

NEIGHBOURS = 5  # Meta-AAD leaves its k open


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
