"""The ensemble as the scorer of a time series' windows, calibrated so that 1 is the alert limit."""

from collections.abc import Callable
from typing import Self

import numpy as np
from msgspec import Struct

from stream_ad.errors import UserError
from stream_ad.features.kinds import JOIN_Z
from stream_ad.model.ensemble import Ensemble, EnsembleState
from stream_ad.model.settings import TrainSettings
from stream_ad.records import Floats, Singles

SEQUENCE = 4  # windows: the one that is scored, and those before it
LEAST_SEQUENCES = 20
_INPUT_SCALE = np.float32(1 / 3)  # healthy features stay under a z of 3, and tanh is linear up to 1
_HELD_OUT, _STRETCHES = 0.25, 8  # the last quarter of each eighth, as neighbouring windows are alike
# Tuned on the simulated healthy fleet and SKAB:
_LATENT_SHARE = 0.2  # of a healthy score; the rest is reconstruction error
_HEALTHY_QUANTILE, _MARGIN = 0.9999, 1.2

# From sequences (count, SEQUENCE, VECTOR_SIZE) to scores.
Scorer = Callable[[Singles], Floats]


class WindowModelState(Struct, frozen=True):
    ensemble: EnsembleState
    latent_weight: float
    limit: float


def alert_limit(score: Scorer, healthy: Singles) -> float:
    """Above what `healthy` sequences score, and no lower than one feature at JOIN_Z scores.

    Minutes of healthy data say little about its tail, so the second bound is the usual one.
    """
    probes = healthy[:: max(1, len(healthy) // 1000)].copy()
    probes[np.arange(len(probes)), -1, np.arange(len(probes)) % probes.shape[2]] = JOIN_Z
    return float(max(_MARGIN * np.quantile(score(healthy), _HEALTHY_QUANTILE), np.median(score(probes))))


class WindowModel:
    def __init__(self, state: WindowModelState) -> None:
        self.state = state
        self._ensemble = Ensemble.from_state(state.ensemble)

    def __call__(self, sequences: Singles) -> Floats:
        errors = self._ensemble.errors(sequences * _INPUT_SCALE)
        total = errors.reconstruction[:, -1] + self.state.latent_weight * errors.latent.astype(np.float64)
        return total / self.state.limit

    @classmethod
    def fit(
        cls, sequences: Singles, settings: TrainSettings, progress: Callable[[int, int], None] | None = None
    ) -> Self:
        """Train on healthy sequences, in order of time; calibrate on stretches held out of that."""
        from stream_ad.model.training import train_ensemble  # scoring does without torch

        sequences = sequences[sequences.max(axis=(1, 2)) < JOIN_Z]  # an event that nobody labelled
        if len(sequences) < LEAST_SEQUENCES:
            raise UserError(
                f"training needs {LEAST_SEQUENCES} healthy windows or more: give a longer recording"
            )
        held_out = np.arange(len(sequences)) * _STRETCHES / len(sequences) % 1 >= 1 - _HELD_OUT
        ensemble = train_ensemble(sequences[~held_out] * _INPUT_SCALE, settings, progress)
        return cls.calibrated(ensemble.state(), sequences[held_out])

    @classmethod
    def calibrated(cls, ensemble: EnsembleState, healthy: Singles) -> Self:
        errors = Ensemble.from_state(ensemble).errors(healthy * _INPUT_SCALE)
        ratio = errors.reconstruction[:, -1].mean() / max(errors.latent.mean(), 1e-9)
        weight = float(ratio * _LATENT_SHARE / (1 - _LATENT_SHARE))
        limit = alert_limit(cls(WindowModelState(ensemble, weight, 1.0)), healthy)
        return cls(WindowModelState(ensemble, weight, limit))
