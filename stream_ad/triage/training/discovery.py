"""Labelled tables, and a policy's search of one for anomalies."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest

from stream_ad.errors import UserError
from stream_ad.records import Flags, Floats, Ints, Singles
from stream_ad.triage.policy.features import Features, ScoredRows
from stream_ad.triage.policy.network import FEATURES, Policy

BACKGROUND = 4096  # rows to which the others are compared, so that the cost is linear in the rows
SHORTLIST = 1000  # ten times a search's queries
_ANOMALOUS = {
    "anomaly": True,
    "1": True,
    "true": True,
    "nominal": False,
    "normal": False,
    "0": False,
    "false": False,
}


@dataclass(frozen=True)
class Labelled:
    name: str
    x: Floats
    anomalous: Flags
    score: Floats | None = None  # the user's own detector

    def scored(self, seed: int, trees: int = 100) -> ScoredRows:
        score = self.score
        if score is None:
            score = -IsolationForest(n_estimators=trees, random_state=seed).fit(self.x).score_samples(self.x)
        return ScoredRows(self.x, score, np.random.default_rng(seed).permutation(len(self.x))[:BACKGROUND])


def read_labelled(path: Path, score_column: str | None = None) -> Labelled:
    """A CSV file with a column `label`. Text columns are categories; a hole takes its column's median."""
    try:
        frame = pd.read_csv(path, dtype={"label": str}, low_memory=False)
    except (ValueError, EOFError) as error:
        raise UserError(f"{path} is not a CSV table ({error}): save it as one") from error
    if missing := {"label", score_column or "label"} - set(frame.columns):
        raise UserError(f"{path} has no column {min(missing)!r}: name it in the first line, between commas")
    labels = frame.pop("label")
    anomalous = labels.str.strip().str.lower().str.removesuffix(".0").map(_ANOMALOUS)
    if anomalous.isna().any():
        raise UserError(
            f"{path}: the label {labels[anomalous.isna()].iloc[0]!r} is unknown; use anomaly or nominal"
        )
    frame = frame.replace([np.inf, -np.inf], np.nan)
    frame = frame.fillna(frame.median(numeric_only=True))
    text = frame.select_dtypes(exclude=["number", "bool"])
    if unfit := [name for name in text if name == score_column or text[name].nunique() > 200]:
        raise UserError(f"{path}: the column {unfit[0]!r} holds free text; remove it or make it numeric")
    score = frame.pop(score_column).fillna(0).to_numpy(float) if score_column else None
    if frame.empty:
        raise UserError(f"{path} has no data besides its labels: give it rows and columns")
    x = pd.get_dummies(frame).fillna(0).to_numpy(float).clip(-1e30, 1e30)
    return Labelled(path.name.partition(".")[0], x, anomalous.to_numpy(bool), score)


class Search:
    """Meta-AAD's Algorithm 2, one query at a time. Between sweeps of all rows it ranks only the best few."""

    def __init__(self, policy: Policy, features: Features, rows: int, shortlist: int) -> None:
        self.asked = np.zeros(0, np.int64)
        self._policy, self._features, self._shortlist = policy, features, shortlist
        self._answers = np.zeros(0, bool)
        self._all = self._listed = np.arange(rows)

    def best(self, count: int) -> tuple[Ints, Singles]:
        """The rows that the policy prefers, best first, and their features."""
        step, found = len(self.asked), self._answers.sum()
        # Up to the first few anomalies, a verdict can turn the whole ranking over.
        sweep = not found or step % 8 == 0 or (found < 4 and self._answers[-1])
        rows = np.setdiff1d(self._all if sweep else self._listed, self.asked, assume_unique=True)
        features = np.concatenate(
            [
                self._features(part, self.asked, self._answers)
                for part in np.array_split(rows, len(rows) // 8192 + 1)
            ]
        )
        order = np.argsort(-self._policy.preference(features), kind="stable")
        if sweep:
            self._listed = np.sort(rows[order[: self._shortlist]])
        return rows[order[:count]], features[order[:count]]

    def learn(self, row: int, anomalous: bool) -> None:
        self.asked, self._answers = np.append(self.asked, row), np.append(self._answers, anomalous)


def discover(policy: Policy, labelled: Labelled, queries: int, seed: int) -> Ints:
    """The rows asked about, in order. A row's label is read only once it is asked."""
    rows, features = len(labelled.x), FEATURES[policy.method](labelled.scored(seed))
    search = Search(policy, features, rows, rows if policy.method == "published" else SHORTLIST)
    for _ in range(min(queries, rows)):
        [row], _ = search.best(1)
        search.learn(row, labelled.anomalous[row])
    return search.asked
