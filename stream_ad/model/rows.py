"""The model of a table of independent rows: its scaling, an ensemble, a memory and an alert limit."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from stream_ad.model.ensemble import Ensemble, EnsembleState
from stream_ad.model.memory import Memory, cover
from stream_ad.model.row_sample import distinct, gather
from stream_ad.model.row_scaling import RowScaling, categories
from stream_ad.model.settings import TrainSettings
from stream_ad.records import Floats, Frame, Layout, Singles

HELD_OUT_SHARE = 0.2
MAX_HELD_OUT = 10_000
MAX_FITTED, MAX_FITTED_VALUES = 200_000, 30_000_000
# Of the latent error, the reconstruction error and the distance to the nearest remembered row.
SHARES = np.array([0.25, 0.15, 0.6])
# The alert limit is twice what one held-out row in 100 passes; a higher quantile would follow stray faults.
LIMIT_MARGIN, LIMIT_QUANTILE = 2.0, 0.99
_LEAST_MEASURE = 1e-3  # held-out rows may all be alike
_PASS_ROWS = 4096


class RowModelState(Struct, frozen=True):
    layout: Layout
    scaling: RowScaling
    ensemble: EnsembleState
    memory: np.ndarray  # (rows, features)
    weights: np.ndarray  # of the three measures in the score
    offset: float
    limit: float


class Prepared(NamedTuple):
    layout: Layout
    scaling: RowScaling
    fitted: Singles  # (rows, features) to train on
    held_out: Singles  # to calibrate on


def prepare(frames: Iterable[Frame], settings: TrainSettings) -> Prepared:
    random = np.random.default_rng(settings.seed)
    rows = gather(frames, random)
    order = random.permutation(len(rows))
    count = min(math.ceil(HELD_OUT_SHARE * len(rows)), MAX_HELD_OUT)
    parts = [order[count:] if len(rows) > 1 else order, order[:count]]
    if settings.row_scaling == "robust":
        # A flood of one row would take over the scaling, the training and the limit.
        first, kinds = distinct(rows)
        parts = [first[np.unique(kinds[part])] for part in parts]
        scaling = RowScaling.robust(rows.values[first], categories(rows))
    else:
        scaling = RowScaling.min_max(rows.values, categories(rows))
    most = min(MAX_FITTED, MAX_FITTED_VALUES // scaling.text_starts()[-1])
    parts = [part if len(part) <= most else random.choice(part, most, replace=False) for part in parts]
    fitted, held_out = (np.nan_to_num(scaling.encode(rows.take(part)), copy=False) for part in parts)
    return Prepared(rows.layout, scaling, fitted, held_out)


class RowModel:
    def __init__(self, state: RowModelState) -> None:
        self._state = state
        self._memory = Memory(state.memory)
        # The paper scores without the memory, which then only fills holes.
        self._neighbours = self._memory if state.weights[2] else None
        self.ensemble = Ensemble(state.ensemble)
        self.layout = state.layout
        self.limit = state.limit

    def state(self) -> RowModelState:
        return self._state

    @classmethod
    def from_state(cls, state: RowModelState) -> Self:
        return cls(state)

    @classmethod
    def fit(
        cls,
        frames: Iterable[Frame],
        settings: TrainSettings,
        progress: Callable[[int, int], None] | None = None,
    ) -> Self:
        """Learn from normal rows of one layout. `progress` is given the steps done and the steps in all."""
        from stream_ad.model.training import train_ensemble  # torch, which scoring does without

        layout, scaling, fitted, held_out = prepare(frames, settings)
        ensemble = train_ensemble(fitted[:, None], settings, progress)
        if settings.preset == "paper":
            # Eq. 6. A stream has no test set, so the range is that of the held-out rows.
            memory = cover(fitted[:: 1 + len(fitted) // _PASS_ROWS])
            measures = _measures(ensemble, None, held_out)
            weights = np.array([1 / max(np.ptp(measures[:, 0]), _LEAST_MEASURE), 0, 0])
            offset = float(-measures[:, 0].min() * weights[0])
        else:
            memory = cover(fitted)
            measures = _measures(ensemble, Memory(memory), held_out)
            weights, offset = SHARES / np.maximum(measures.mean(axis=0), _LEAST_MEASURE), 0.0
            memory = cover(np.vstack([memory, held_out]))
        limit = LIMIT_MARGIN * max(float(np.quantile(measures @ weights + offset, LIMIT_QUANTILE)), 1.0)
        return cls(RowModelState(layout, scaling, ensemble.state(), memory, weights, offset, limit))

    def vectors(self, frame: Frame) -> Singles:
        """(rows, features): the rows as the ensemble sees them."""
        return self._memory.complete(self._state.scaling.encode(frame))

    def score(self, frame: Frame) -> Floats:
        """(rows,), higher for a stranger row, and the same whatever rows come with it."""
        scores = np.empty(len(frame))
        for start in range(0, len(frame), _PASS_ROWS):
            rows = slice(start, start + _PASS_ROWS)
            measures = _measures(self.ensemble, self._neighbours, self.vectors(frame.take(rows)))
            scores[rows] = (measures * self._state.weights).sum(axis=1) + self._state.offset
        return scores

    def explain(self, frame: Frame) -> tuple[Floats, Floats]:
        """Each channel's deviation, (rows, channels + text channels), and the expected (rows, channels).

        Deviations are sizes, in units of the channel's normal spread.
        """
        vectors, scaling = self.vectors(frame), self._state.scaling
        if self._neighbours:
            expected = self._neighbours.nearest(vectors)
        else:
            expected = vectors - self.ensemble.residuals(vectors[:, None])[:, 0]
        starts = [*range(len(self.layout.channels)), *scaling.text_starts()[:-1]]
        deviation = np.sqrt(np.add.reduceat((vectors - expected).astype(np.float64) ** 2, starts, axis=1))
        return deviation, scaling.decode(expected)


def _measures(ensemble: Ensemble, memory: Memory | None, vectors: Singles) -> Floats:
    """(rows, 3), in the order of `SHARES`."""
    errors = ensemble.errors(vectors[:, None])
    gaps = np.linalg.norm(vectors - memory.nearest(vectors), axis=1) if memory else np.zeros(len(vectors))
    return np.column_stack([errors.latent, errors.reconstruction, gaps]).astype(np.float64)
