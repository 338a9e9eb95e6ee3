"""A trained policy: a small network over meta-features, run with NumPy alone."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from stream_ad.errors import UserError
from stream_ad.packing import StoredFormat, write_atomically
from stream_ad.records import Singles
from stream_ad.triage.policy.advisers import CONTEXT, Advisers
from stream_ad.triage.policy.features import Features, PublishedFeatures
from stream_ad.triage.settings import Method

FEATURES: dict[Method, type[Features]] = {"default": Advisers, "published": PublishedFeatures}

Layer = tuple[np.ndarray, np.ndarray]  # weights (outputs, inputs) and biases (outputs,)


def forward(method: Method, layers: Sequence[tuple[Any, Any]], features: Any, library: Any) -> Any:
    """(..., rows, features) to (..., rows): the logit of asking about each row.

    `library` is NumPy in use, and PyTorch in training, which needs gradients.
    """
    values = features[..., 0, -CONTEXT:] if method == "default" else features
    for weights, biases in layers[:-1]:
        values = library.tanh(values @ weights.T + biases)
    weights, biases = layers[-1]
    if method == "published":
        return values @ weights[0] + biases[0]
    # The context sets a positive weight for each piece of advice. A free network learns the
    # training tables' quirks, and does worse than the published method on any other.
    values = values @ weights.T + biases
    trust = library.logaddexp(library.zeros_like(values), values)
    return (features[..., :-CONTEXT] @ trust[..., None])[..., 0]


class Policy(Struct, frozen=True):
    method: Method
    layers: list[Layer]

    def preference(self, features: Singles) -> Singles:
        logits: Singles = forward(self.method, self.layers, features, np)
        return logits

    def save(self, path: Path) -> None:
        write_atomically(path, STORED.pack(self))


STORED = StoredFormat("policy", Policy)


def load_policy(name: str) -> Policy:
    """A shipped policy by its name, or a file from `train-policy`."""
    path = files(__package__) / "shipped" / f"{name}.policy" if name in FEATURES else Path(name)
    if not path.is_file():
        raise UserError(f"no policy is called {name!r}: give default, published or a file from train-policy")
    try:
        return STORED.unpack(path.read_bytes())
    except UserError as error:
        raise UserError(f"{name}: {error}") from error
