"""Labelled tables, and a policy's search of one for anomalies."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest

from stream_ad.errors import UserError
from stream_ad.records import Flags, Floats, Ints, Singles
from stream_ad.telemetry.labelled import read_labelled_table
from stream_ad.telemetry.read_settings import ReadSettings
from stream_ad.triage.policy.features import Features, ScoredRows
from stream_ad.triage.policy.network import FEATURES, Policy

BACKGROUND = 4096  # rows to which the others are compared, so that the cost is linear in the rows
SHORTLIST = 1000  # ten times a search's queries
_MOST_CATEGORIES = 200  # a column of more distinct words is free text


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
    """Text columns are categories, and a hole takes its column's median."""
    # The header is not left to a guess, as columns are often named 0, 1, 2 and so on.
    name, rows, anomalous = read_labelled_table(path, ReadSettings(time_column="none", header_rows=1))
    if anomalous.all():
        raise UserError(f"{path}: no row is labelled normal; write anomaly or nominal in its label column")
    numbers = pd.DataFrame(rows.values, columns=rows.layout.channels)
    numbers = numbers.fillna(numbers.median()).fillna(0)
    text = pd.DataFrame(rows.text, index=numbers.index, columns=rows.layout.text_channels).replace("", None)
    if unfit := [it for it in text if it == score_column or text[it].nunique() > _MOST_CATEGORIES]:
        raise UserError(f"{path}: the column {unfit[0]!r} holds free text; remove it or make it numeric")
    if score_column and score_column not in numbers:
        raise UserError(f"{path} has no column {score_column!r}: name it in the header")
    score = numbers.pop(score_column).to_numpy(float) if score_column else None
    if numbers.empty and text.empty:
        raise UserError(f"{path} has no data besides its labels: give it rows and columns")
    x = pd.get_dummies(numbers.join(text)).to_numpy(float).clip(-1e30, 1e30)
    return Labelled(name, x, anomalous, score)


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
