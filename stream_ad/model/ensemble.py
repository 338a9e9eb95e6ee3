"""A trained ensemble of EDE networks, scored with NumPy."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from stream_ad.model.networks import Architecture, Ede
from stream_ad.records import Singles

# BLAS rounds differently for different shapes. Every product has this many samples, so that a sample's score
# is the same to the bit in any batch.
_BLOCK = 16
# Values in one layer's output for one pass: few enough to stay in the processor's cache.
_PASS_VALUES = 98_304


class Errors(NamedTuple):
    """Euclidean norms, as means over the members."""

    reconstruction: Singles  # (samples, steps)
    latent: Singles  # (samples,) the paper's anomaly score, Eq. 5 and 8


class EnsembleState(Struct, frozen=True):
    architecture: Architecture
    weights: dict[str, np.ndarray]  # (members, outputs, inputs) by layer
    biases: dict[str, np.ndarray]  # (members, outputs, 1)


class Ensemble:
    def __init__(self, state: EnsembleState) -> None:
        self._state = state
        self.architecture = state.architecture
        self.members = len(state.weights["encoder.0"])
        self._networks = Ede(
            state.architecture,
            {layer: weight[:, None] for layer, weight in state.weights.items()},
            {layer: bias[:, None].repeat(_BLOCK, axis=-1) for layer, bias in state.biases.items()},
            np.tanh,
            np.concatenate,
        )
        widest = max(weight.shape[1] for weight in state.weights.values())
        self._pass_size = _BLOCK * max(1, _PASS_VALUES // (self.members * widest * _BLOCK))

    def state(self) -> EnsembleState:
        return self._state

    @classmethod
    def from_state(cls, state: EnsembleState) -> Self:
        return cls(state)

    def errors(self, x: Singles) -> Errors:
        """Score finite sequences of shape (samples, steps, features)."""
        errors = Errors(np.empty(x.shape[:2], np.float32), np.empty(len(x), np.float32))
        for rows, residual, shift in self._passes(x):
            by_step = residual.reshape(self.members, -1, *x.shape[1:], _BLOCK)
            _fill(errors.reconstruction[rows], _norm(by_step))
            _fill(errors.latent[rows], _norm(shift))
        return errors

    def residuals(self, x: Singles) -> Singles:
        """`x` less the members' mean reconstruction of it, in the same shape."""
        residuals = np.empty(x.shape, np.float32)
        for rows, residual, _ in self._passes(x):
            _fill(residuals[rows], residual)
        return residuals

    def _passes(self, x: Singles) -> Iterator[tuple[slice, Singles, Singles]]:
        """Stretches of samples, with both differences as (members, blocks, features, samples in a block)."""
        for start in range(0, len(x), self._pass_size):
            rows = slice(start, start + self._pass_size)
            part = x[rows]
            padded = np.zeros((len(part) + -len(part) % _BLOCK, *x.shape[1:]), np.float32)
            padded[: len(part)] = part
            blocks = padded.reshape(len(padded) // _BLOCK, _BLOCK, -1).swapaxes(1, 2)
            yield rows, *self._networks(np.ascontiguousarray(blocks))


def _norm(differences: Singles) -> Singles:
    squares: Singles = np.einsum("...fs,...fs->...s", differences, differences)
    return np.sqrt(squares)


def _fill(target: Singles, blocks: Singles) -> None:
    """Write the mean over members of (members, blocks, ..., samples in a block) as (samples, ...)."""
    mean = np.moveaxis(blocks.sum(axis=0) / len(blocks), -1, 1)
    target[:] = mean.reshape(-1, *target.shape[1:])[: len(target)]
