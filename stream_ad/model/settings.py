"""How an ensemble is built and trained."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from stream_ad.errors import UserError
from stream_ad.settings import setting

Network = Literal["lstm", "feed-forward"]

MAX_MEMBERS = 64
MAX_SIZE = 512


def _members(value: object) -> int | str:
    if value != "auto" and not str(value).isdecimal():
        raise ValueError(f"{value!r} is neither a number of members nor auto")
    return "auto" if value == "auto" else int(str(value))


@dataclass(frozen=True)
class TrainSettings:
    preset: Literal["default", "paper"] = setting(
        "default", "The product's own recipe, or the ensemble paper's method as published."
    )
    network: Network | None = setting(
        None, "The encoders' and decoders' layers. [default: lstm; feed-forward with --preset paper]"
    )
    lstm_layers: int = setting(1, "Recurrent layers in each LSTM: 1 or 2.")
    members: int | Literal["auto"] = setting(
        3, "Networks in the ensemble, or auto to let the meta-learner pick.", type=_members, metavar="N|auto"
    )
    meta_set: Path | None = setting(
        None, "A meta data set from `stream-ad meta-set`, for --members auto. [default: the shipped one]"
    )
    hidden_size: int | None = setting(None, "Units in a hidden layer. [default: by the input's width]")
    latent_size: int | None = setting(None, "Length of the latent vector. [default: by the input's width]")
    steps: int | None = setting(
        None, "Minibatches in all; each trains one member. [default: by the row count]"
    )
    reconstruction_weight: float = setting(1.0, "Weight of the reconstruction loss, the paper's alpha.")
    encoding_weight: float = setting(0.3, "Weight of the encoding loss, the paper's beta.")
    reweight: bool = setting(True, "Each epoch, give more weight to the samples that score high.")
    row_scaling: Literal["robust", "min-max"] = setting(
        "robust", "For independent rows: robust learns from distinct rows, min-max from all as they are."
    )
    seed: int = setting(0, "The same seed and data give the same model.")

    def __post_init__(self) -> None:
        for flag, value, least, most in (
            ("--members", self.members, 1, MAX_MEMBERS),
            ("--lstm-layers", self.lstm_layers, 1, 2),
            ("--hidden-size", self.hidden_size, 1, MAX_SIZE),
            ("--latent-size", self.latent_size, 1, MAX_SIZE),
            ("--steps", self.steps, 0, 10_000_000),
        ):
            if isinstance(value, int) and not least <= value <= most:
                raise UserError(f"{flag} must lie between {least} and {most:,}")
        weights = (self.reconstruction_weight, self.encoding_weight)
        if min(weights) < 0 or not 0 < sum(weights) < math.inf:
            raise UserError("--reconstruction-weight and --encoding-weight must be 0 or more, and not both 0")
        if self.seed < 0:
            raise UserError("--seed cannot be negative")
