"""A trained policy: a small network over meta-features, run with NumPy alone."""

from importlib.resources import files
from pathlib import Path

import numpy as np
from msgspec import Struct

from stream_ad.errors import UserError
from stream_ad.packing import pack, unpack, write_atomically
from stream_ad.records import Singles
from stream_ad.triage.policy.advisers import CONTEXT, Advisers
from stream_ad.triage.policy.features import Features, PublishedFeatures
from stream_ad.triage.settings import Method

FORMAT = 1
FEATURES: dict[Method, type[Features]] = {"default": Advisers, "published": PublishedFeatures}

Layer = tuple[np.ndarray, np.ndarray]  # weights (outputs, inputs) and biases (outputs,)


class Policy(Struct, frozen=True):
    method: Method
    layers: list[Layer]

    def preference(self, features: Singles) -> Singles:
        """(rows, features) to (rows,): the logit of asking about each row."""
        if self.method == "default":
            # The context sets a positive weight for each piece of advice. A free network learns the
            # training tables' quirks, and does worse than the published method on any other.
            [(weights, biases)] = self.layers
            trust = np.logaddexp(0, features[0, -CONTEXT:] @ weights.T + biases)
            return features[:, :-CONTEXT] @ trust
        for weights, biases in self.layers[:-1]:
            features = np.tanh(features @ weights.T + biases)
        weights, biases = self.layers[-1]
        logits: Singles = features @ weights[0] + biases[0]
        return logits

    def save(self, path: Path) -> None:
        write_atomically(path, pack("policy", FORMAT, self))


def load_policy(name: str) -> Policy:
    """A shipped policy by its name, or a file from `train-policy`."""
    path = files(__package__) / "shipped" / f"{name}.policy" if name in FEATURES else Path(name)
    if not path.is_file():
        raise UserError(f"no policy is called {name!r}: give default, published or a file from train-policy")
    try:
        return unpack("policy", FORMAT, path.read_bytes(), Policy)
    except UserError as error:
        raise UserError(f"{name}: {error}") from error
