"""The verdicts as the policy sees them, and what it means for two episodes to be alike."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from msgspec import Struct

from stream_ad.records import Episode, Flags, Singles

SIMILAR = 0.4  # shown to the analyst; in the units of `difference`
MOST_SIMILAR = 3


class Embedding(Struct, frozen=True):
    """An episode's place in its space."""

    space: str
    vector: np.ndarray
    score: float

    @classmethod
    def of(cls, episode: Episode) -> "Embedding":
        vector = np.array(episode.vector)
        vector[~(np.abs(vector) < 1e9)] = 0
        score = float(np.log(min(episode.severity, 1e9))) if episode.severity > 1e-9 else -20.0
        return cls(f"{episode.space}/{len(vector)}", vector.astype(np.float32), score)


def difference(vectors: Singles, vector: Singles) -> Singles:
    """Distance as a share of the longer vector's length, so that it needs no history and no units."""
    length = np.maximum(np.linalg.norm(vectors, axis=-1), np.linalg.norm(vector))
    shares: Singles = np.linalg.norm(vectors - vector, axis=-1) / np.maximum(length, 1e-9)
    return shares


class JudgedItems:
    """The judged items of one space, oldest verdict first."""

    def __init__(self, width: int, judged: Iterable[tuple[str, Embedding, bool]] = ()) -> None:
        self._width, self._judged = width, list(judged)

    @cached_property
    def vectors(self) -> Singles:
        vectors = np.array([embedding.vector for _, embedding, _ in self._judged], np.float32)
        return vectors.reshape(len(self._judged), self._width)

    @cached_property
    def scores(self) -> Singles:
        return np.array([embedding.score for _, embedding, _ in self._judged], np.float32)

    @cached_property
    def anomalous(self) -> Flags:
        return np.array([anomalous for _, _, anomalous in self._judged], bool)

    def similar(self, vector: Singles) -> list[str]:
        differences = difference(self.vectors, vector)
        nearest = np.argsort(differences, kind="stable")[:MOST_SIMILAR]
        return [self._judged[row][0] for row in nearest if differences[row] <= SIMILAR]
