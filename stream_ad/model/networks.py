"""The encoder-decoder-encoder (EDE) network of "Anomaly Detection with Ensemble of Encoder and Decoder".

One forward pass serves both uses: on torch tensors it is trained, and on NumPy arrays it scores, so that
scoring never imports torch. Arrays are (..., features, samples), with a sequence's steps one after another
along the features. Leading axes broadcast, which runs all members at once.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from stream_ad.model.settings import Network

Array = Any  # of NumPy or of torch


class Architecture(Struct, frozen=True):
    network: Network
    length: int  # steps in a sequence
    width: int  # features in a step
    hidden: int
    latent: int
    lstm_layers: int

    def shapes(self) -> dict[str, tuple[int, int]]:
        """Each layer's (outputs, inputs)."""
        shapes = {}
        for part in ("encoder", "decoder", "second_encoder"):
            outer = self.width if self.network == "lstm" else self.length * self.width
            inputs, outputs = (self.latent, outer) if part == "decoder" else (outer, self.latent)
            for depth in range(self.lstm_layers if self.network == "lstm" else 2):
                if self.network == "feed-forward":
                    shapes[f"{part}.{depth}"] = (self.hidden, inputs)
                else:
                    shapes[f"{part}.{depth}"] = (4 * self.hidden, inputs)
                    if self.length > 1:
                        shapes[f"{part}.{depth}.recurrent"] = (4 * self.hidden, self.hidden)
                inputs = self.hidden
            shapes[f"{part}.output"] = (outputs, self.hidden)
        return shapes


@dataclass(frozen=True)
class Ede:
    architecture: Architecture
    weights: Mapping[str, Array]
    biases: Mapping[str, Array]  # recurrent layers have none
    tanh: Callable[[Array], Array]
    concatenate: Callable[[list[Array], int], Array]

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """x - x' and z - z', whose norms are the reconstruction and encoding losses (Eq. 2 and 3)."""
        latent = self._encode("encoder", x)
        rebuilt = self._decode(latent)
        return x - rebuilt, latent - self._encode("second_encoder", rebuilt)

    def _encode(self, part: str, x: Array) -> Array:
        if self.architecture.network == "feed-forward":
            return self._feed_forward(part, x)
        width = self.architecture.width
        steps = [x[..., start : start + width, :] for start in range(0, x.shape[-2], width)]
        drives = [self._linear(f"{part}.0", step) for step in steps]
        return self._linear(f"{part}.output", self._lstm(part, drives)[-1])

    def _decode(self, latent: Array) -> Array:
        if self.architecture.network == "feed-forward":
            return self._feed_forward("decoder", latent)
        states = self._lstm("decoder", [self._linear("decoder.0", latent)] * self.architecture.length)
        return self.concatenate([self._linear("decoder.output", state) for state in states], -2)

    def _linear(self, layer: str, x: Array) -> Array:
        product = self.weights[layer] @ x
        product += self.biases[layer]
        return product

    def _feed_forward(self, part: str, x: Array) -> Array:
        for depth in range(2):
            x = self.tanh(self._linear(f"{part}.{depth}", x))
        return self._linear(f"{part}.output", x)

    def _lstm(self, part: str, drives: list[Array]) -> list[Array]:
        """The last layer's state at each step, given the input's share of the first layer's gates."""
        states = self._recur(f"{part}.0.recurrent", drives)
        for depth in range(1, self.architecture.lstm_layers):
            drives = [self._linear(f"{part}.{depth}", state) for state in states]
            states = self._recur(f"{part}.{depth}.recurrent", drives)
        return states

    def _recur(self, layer: str, drives: list[Array]) -> list[Array]:
        size, tanh = self.architecture.hidden, self.tanh
        states: list[Array] = []
        cell: Array = None
        for drive in drives:
            squashed = tanh(drive + self.weights[layer] @ states[-1] if states else drive)
            # sigmoid(2a) = (1 + tanh(a)) / 2, so one tanh serves the three gates and the new content.
            gates = squashed[..., size:, :] * 0.5
            gates += 0.5
            content = gates[..., :size, :] * squashed[..., :size, :]
            cell = content + gates[..., size : 2 * size, :] * cell if states else content
            states.append(gates[..., 2 * size :, :] * tanh(cell))
        return states
