"""The ensemble paper's meta-learner (Section III-C): an SVR that picks the number of members."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from stream_ad.errors import UserError
from stream_ad.packing import write_atomically
from stream_ad.records import Floats, Singles

log = logging.getLogger(__name__)

SIZES = (1, 3, 5, 7, 10, 15)
USUAL_SIZE = 3
SHIPPED = Path(__file__).with_name("meta_set.jsonl")

Count = Annotated[int, msgspec.Meta(ge=0, le=10**12)]
Auroc = Annotated[float, msgspec.Meta(ge=0, le=1)]


class DataFeatures(msgspec.Struct, frozen=True):
    instances: Count
    sparse: Count
    positive_skew: Count
    negative_skew: Count


class Experience(msgspec.Struct, frozen=True):
    """One line of a meta data set: a task, and how well each size did on it."""

    task: str
    features: DataFeatures
    auroc: dict[Count, Auroc]  # by number of members


class Regret(NamedTuple):
    task: str
    picked: int
    auroc: float
    against_best: float
    against_three: float  # negative where the pick did better


def data_features(x: Singles) -> DataFeatures:
    """Of the networks' input, (samples, ...). Pearson's skewness (Eq. 9) has the sign of mean - median."""
    columns = x.reshape(len(x), -1)
    lean = columns.mean(axis=0, dtype=np.float64) - np.median(columns, axis=0)
    sparse = (columns == 0).mean(axis=0) > 0.5
    return DataFeatures(len(x), int(sparse.sum()), int((lean > 1e-6).sum()), int((lean < -1e-6).sum()))


def pick_members(x: Singles, meta_set: Path | None) -> int:
    members = pick(load_meta_set(meta_set), data_features(x))
    log.info("the meta-learner picks an ensemble of %d", members)
    return members


def pick(experiences: Sequence[Experience], features: DataFeatures) -> int:
    """The size with the highest predicted AUROC."""
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVR

    # Tasks differ far more than sizes do, so each task's own mean is taken out.
    aurocs = np.array([[it.auroc[size] for size in SIZES] for it in experiences])
    gains = (aurocs - aurocs.mean(axis=1, keepdims=True)).ravel()
    if gains.std() < 1e-9:
        return USUAL_SIZE
    regression = make_pipeline(StandardScaler(), SVR())
    regression.fit(np.vstack([_inputs(it.features) for it in experiences]), gains / gains.std())
    return SIZES[int(regression.predict(_inputs(features)).argmax())]


def _inputs(features: DataFeatures) -> Floats:
    return np.log1p(np.array([[*msgspec.structs.astuple(features), size] for size in SIZES], np.float64))


def regrets(experiences: Sequence[Experience]) -> list[Regret]:
    """The AUROC that is lost on each task when the meta-learner has seen only the others."""
    if len(experiences) < 2:
        raise UserError("leaving a task out takes two or more: build the meta data set from more tables")
    found = []
    for left_out in experiences:
        size = pick([it for it in experiences if it is not left_out], left_out.features)
        auroc, best = left_out.auroc[size], max(left_out.auroc.values())
        found.append(Regret(left_out.task, size, auroc, best - auroc, left_out.auroc[USUAL_SIZE] - auroc))
    return found


def load_meta_set(path: Path | None) -> list[Experience]:
    cure = "build it with stream-ad meta-set"
    try:
        experiences = msgspec.json.Decoder(Experience).decode_lines((path or SHIPPED).read_text("utf-8-sig"))
    except ValueError as error:
        raise UserError(f"{path} is not a meta data set ({error}): {cure}") from error
    if not experiences or any(it.auroc.keys() != set(SIZES) for it in experiences):
        raise UserError(f"{path} does not hold tasks with an AUROC for each of the sizes {SIZES}: {cure}")
    return experiences


def save_meta_set(path: Path, experiences: Sequence[Experience]) -> None:
    write_atomically(path, msgspec.json.Encoder().encode_lines(experiences))
