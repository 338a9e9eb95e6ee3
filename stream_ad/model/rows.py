"""The model of a table of independent rows: its scaling, an ensemble, a memory and an alert limit."""

from collections.abc import Callable, Iterable
from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from stream_ad.model.ensemble import Ensemble, EnsembleState
from stream_ad.model.memory import Memory, cover
from stream_ad.model.row_sample import distinct, gather
from stream_ad.model.row_scaling import RowScaling
from stream_ad.model.settings import TrainSettings
from stream_ad.records import Floats, Frame, Layout, Singles

HELD_OUT_SHARE = 0.2
MAX_HELD_OUT = 5000
# Of the latent error, the reconstruction error and the distance to the nearest remembered row.
SHARES = np.array([0.25, 0.15, 0.6])
LIMIT_MARGIN = 1.5
_PASS_ROWS = 4096


class RowModelState(Struct, frozen=True):
    layout: Layout
    scaling: RowScaling
    ensemble: EnsembleState
    memory: np.ndarray  # (rows, features)
    weights: np.ndarray  # of the three measures in the score
    offset: float
    limit: float


class RowModel:
    def __init__(self, state: RowModelState) -> None:
        self._state = state
        self._memory = Memory(state.memory)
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

        random = np.random.default_rng(settings.seed)
        rows = gather(frames, random)
        paper = settings.preset == "paper"
        if not paper:
            # Floods of one row would take over the scaling and the training, and leak into the held-out rows.
            rows = rows.take(np.sort(distinct(rows)[0]))
        rows = rows.take(random.permutation(len(rows)))
        scaling = RowScaling.min_max(rows) if paper else RowScaling.robust(rows)
        vectors = np.nan_to_num(scaling.encode(rows), copy=False)
        held = min(int(np.ceil(HELD_OUT_SHARE * len(rows))), MAX_HELD_OUT)
        fitted = vectors[held:] if held < len(rows) else vectors
        ensemble = train_ensemble(fitted[:, None], settings, progress)
        memory = fitted[:_PASS_ROWS] if paper else fitted
        draft = RowModelState(rows.layout, scaling, ensemble.state(), cover(memory), SHARES, 0.0, np.inf)
        measures = cls(draft)._measures(vectors[:held])
        if paper:
            # Eq. 6. A stream has no test set, so the range is that of the held-out rows.
            extent = np.ptp(measures[:, 0]) or 1.0
            weights, offset = np.array([1 / extent, 0, 0]), float(-measures[:, 0].min() / extent)
        else:
            weights, offset = SHARES / np.maximum(measures.mean(axis=0), 1e-3), 0.0
            draft = replace(draft, memory=cover(np.vstack([draft.memory, vectors[:held]])))
        return cls(replace(draft, weights=weights, offset=offset, limit=_limit(measures @ weights + offset)))

    def vectors(self, frame: Frame) -> Singles:
        """(rows, features): the rows as the ensemble sees them."""
        return self._memory.complete(self._state.scaling.encode(frame))

    def score(self, frame: Frame) -> Floats:
        """(rows,), higher for a stranger row, and the same whatever rows come with it."""
        scores = np.empty(len(frame))
        for start in range(0, len(frame), _PASS_ROWS):
            rows = slice(start, start + _PASS_ROWS)
            measures = self._measures(self.vectors(frame.take(rows)))
            scores[rows] = (measures * self._state.weights).sum(axis=1) + self._state.offset
        return scores

    def explain(self, frame: Frame) -> tuple[Floats, Floats]:
        """Each channel's deviation, (rows, channels + text channels), and the expected (rows, channels).

        Deviations are sizes, in units of the channel's normal spread.
        """
        vectors, scaling = self.vectors(frame), self._state.scaling
        if self._state.weights[2]:
            expected = self._memory.nearest(vectors)
        else:
            expected = vectors - self.ensemble.residuals(vectors[:, None])[:, 0]
        starts = [*range(len(self.layout.channels)), *scaling.text_starts()[:-1]]
        deviation = np.sqrt(np.add.reduceat((vectors - expected).astype(np.float64) ** 2, starts, axis=1))
        return deviation, scaling.decode(expected)

    def _measures(self, vectors: Singles) -> Floats:
        """(rows, 3), in the order of `SHARES`."""
        errors = self.ensemble.errors(vectors[:, None])
        measures = np.zeros((len(vectors), 3))
        measures[:, 0], measures[:, 1] = errors.latent, errors.reconstruction[:, 0]
        if self._state.weights[2]:
            measures[:, 2] = np.linalg.norm(vectors - self._memory.nearest(vectors), axis=1)
        return measures


def _limit(scores: Floats) -> float:
    """Well above nearly all held-out rows, and above 0 even if those are all alike."""
    return LIMIT_MARGIN * max(float(np.quantile(scores, 0.999)), 1.0)
