"""The default policy's meta-features: simple advisers, each with its record on the verdicts so far.

Every adviser gives each row a number that is higher for a likelier anomaly. For a judged row it answers as if
that verdict were unknown, so its record is honest and the policy can lean on those that suit this data.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from stream_ad.records import Flags, Ints, Singles
from stream_ad.triage.policy.features import (
    ScoredRows,
    distance_blocks,
    evenly,
    squared_distances,
    standardise,
)

OUTLYING = 5
ADVISERS = OUTLYING + 3 * 6 + 3
WEIGHED = 2 * ADVISERS + OUTLYING
CONTEXT = 2
REFERENCE_ROWS = 128  # background rows against which the advice is scaled
BASE_RATE = np.float32(0.1)


def _unit(x: Singles, background: Ints) -> Singles:
    """Scaled so that distances mean the same at any width."""
    scaled: Singles = x / (np.sqrt(x[background].var(0).sum()) + np.float32(1e-6))
    return scaled.clip(-1e3, 1e3)  # a background of equal rows has no scale


def _whiten(x: Singles, background: Ints, shrinkage: float) -> Singles:
    x = x - x[background].mean(0)
    sample = x[background].astype(np.float64)
    covariance = sample.T @ sample / len(sample)
    covariance += (shrinkage * covariance.diagonal().mean() + 1e-6) * np.eye(len(covariance))
    return _unit(x @ np.linalg.inv(np.linalg.cholesky(covariance)).T.astype(np.float32), background)


def _ranks(x: Singles, background: Ints) -> Singles:
    """Each column's logit of its rank, which has about unit variance whatever the column's shape."""
    shares = np.array(
        [
            np.searchsorted(ordered, column, "left") + np.searchsorted(ordered, column, "right") + 1
            for ordered, column in zip(np.sort(x[background].T), x.T, strict=True)
        ],
        np.float32,
    ).T / (2 * len(background) + 2)
    logits = np.log(shares / (1 - shares)) / 1.8
    return logits - logits[background].mean(0)  # type: ignore[no-any-return]


def _squash(values: Singles, sample: Singles) -> Singles:
    scaled: Singles = (values - sample.mean(-1, keepdims=True)) / (sample.std(-1, keepdims=True) + 0.05)
    return np.arcsinh(scaled)


def _regress(kernel: np.ndarray, noise: float, anomalous: Flags) -> tuple[Singles, Singles]:
    """A Gaussian process on the verdicts: its weights, and its answer for each verdict from the others."""
    inverse = np.linalg.inv(kernel + noise * np.eye(len(kernel))).astype(np.float32)
    targets = anomalous.astype(np.float32) - BASE_RATE
    weights = inverse @ targets
    return weights, targets - weights / inverse.diagonal()


def _outranks(these: Singles, those: Singles) -> Singles:
    """(advisers,) from -1 to 1: how often an adviser puts one of these above one of those."""
    pairs = max(these.shape[1] * those.shape[1], 1)
    share: Singles = np.sign(these[:, :, None] - those[:, None]).sum((1, 2)) / pairs
    return share


class _View(NamedTuple):
    """Rows as points, with each row's distances to the background."""

    points: Singles
    mean: Singles
    spread: Singles
    nearest: Singles  # mean of the nearest three
    fifth: Singles
    twentieth: Singles

    @classmethod
    def of(cls, points: Singles, background: Ints) -> "_View":
        places, summaries = np.minimum(np.arange(21), len(background) - 1), []
        for block in distance_blocks(points, points[background]):
            near = np.sort(np.partition(block, places[-1])[:, places])[:, 1:] + np.float32(0.02)
            summaries.append(
                (block.mean(1), block.std(1) + 1e-3, near[:, :3].mean(1), near[:, 4], near[:, -1])
            )
        return cls(points, *np.concatenate(summaries, axis=1))

    def take(self, rows: Ints) -> "_View":
        return _View(*(part[rows] for part in self))

    def advise(self, anomalous: Flags) -> Singles:
        """(6, rows), where the reference rows come first and the judged ones last."""
        advice, count = np.zeros((6, len(self.points)), np.float32), len(anomalous)
        if not count:
            return advice
        squares = squared_distances(self.points[-count:], self.points)
        kernel = np.exp(squares * (-2 / (squares[:, :REFERENCE_ROWS].mean() + np.float32(1e-3))))
        weights, left_out = _regress(kernel[:, -count:], 0.3, anomalous)
        advice[0] = 2 * np.concatenate([weights @ kernel[:, :-count], left_out])
        distances, itself = np.sqrt(squares), np.arange(count)
        distances[itself, itself - count] = self.mean[-count:]
        for first, sign, to_class in ((1, 1, distances[~anomalous]), (3, -1, distances[anomalous])):
            if len(to_class):
                nearest = to_class.min(0)
                advice[first : first + 2] = (
                    sign * ([nearest, to_class.mean(0)] - self.mean) / (2 * self.spread)
                )
                if sign < 0:
                    advice[5] = -np.arcsinh(np.log((nearest + 0.02) / self.fifth))
        return advice.clip(-8, 8)


class Advisers:
    """`WEIGHED` numbers of advice, then `CONTEXT` numbers on how the search has gone."""

    count = WEIGHED + CONTEXT

    def __init__(self, scored: ScoredRows) -> None:
        background = scored.background
        z = 3 * np.arcsinh(standardise(scored.x, background) / 3)
        self._views = [
            _View.of(it, background) for it in (_unit(z, background), _whiten(z, background, 0.01))
        ]
        plain, white = self._views
        sizes = [plain.twentieth, white.nearest, white.nearest / white.twentieth, white.mean + 0.02]
        outlying = standardise(np.column_stack([scored.score, *np.log(sizes)]), background).clip(-5, 8)
        self._outlying = (outlying + _ranks(outlying, background)) / 2
        self._tails = np.log1p(np.maximum(np.hstack([z, -z]) - 0.5, 0) ** 2)
        self._reference = np.resize(background[evenly(len(background), REFERENCE_ROWS)], REFERENCE_ROWS)
        self._z, self._background, self._raw_outlying = z, background, outlying

    @cached_property
    def _columns(self) -> Singles:
        """Like the next two, needed only once an anomaly is known."""
        return np.asarray((self._z + _ranks(self._z, self._background)) / 2)

    @cached_property
    def _variance(self) -> Singles:
        return np.asarray(self._columns[self._background].var(0) + np.float32(1e-3))

    @cached_property
    def _bases(self) -> list[Singles]:
        halves = np.maximum(np.hstack([self._columns, -self._columns]) - 0.5, 0)
        shrunk = ((self._raw_outlying, 0.3), (self._columns, 0.3), (halves, 1))
        bases = [_whiten(points, self._background, shrinkage) for points, shrinkage in shrunk]
        return [bases[0], np.hstack(bases) / np.float32(3**0.5)]

    def __call__(self, rows: Ints, judged: Ints, anomalous: Flags) -> Singles:
        every, after = np.concatenate([self._reference, rows, judged]), REFERENCE_ROWS + len(rows)
        if not anomalous.any():
            features = np.zeros((len(rows), self.count), np.float32)
            features[:, 0] = self._explore(every, anomalous)[REFERENCE_ROWS:after]
            return features
        views = [*(view.take(every) for view in self._views), self._relevant(every, judged, anomalous)]
        advice = np.vstack(
            [
                self._outlying[every].T,
                *(view.advise(anomalous) for view in views),
                *(self._linear(basis[every], anomalous) for basis in self._bases),
                self._by_tail(self._tails[every], anomalous),
            ],
            dtype=np.float32,
        )
        usual, verdicts = advice[:, :REFERENCE_ROWS], advice[:, after:]
        hits, misses = verdicts[:, anomalous], verdicts[:, ~anomalous]
        found, missed = hits.shape[1], misses.shape[1]
        record = _outranks(hits, misses) / (1 + 2 / found + 2 / max(missed, 1))
        reach = _outranks(hits[:OUTLYING], usual[:OUTLYING]) * found / (found + 2)
        advice = advice[:, REFERENCE_ROWS:after]
        scaled = _squash(advice, usual)
        recent = (anomalous[-10:].sum() + 0.5) / (len(anomalous[-10:]) + 1)
        context = [np.log1p(found) / 2 - 1, 2 * recent - 1]
        parts = [advice, scaled * record[:, None], scaled[:OUTLYING] * reach[:, None]]
        return np.vstack([*parts, np.repeat(np.array(context)[:, None], len(rows), 1)], dtype=np.float32).T

    def _explore(self, rows: Ints, anomalous: Flags) -> Singles:
        """Until an anomaly is known, four ways to look take turns, as each fails on some kinds of data."""
        if (turn := len(anomalous) % 4) == 3:  # the far end of a column that has been tried little
            tails = self._tails[rows]
            return np.asarray((tails / (1 + tails[-len(anomalous) :].sum(0))).max(1))
        score, remote, unusual, isolated, _ = self._outlying[rows].T
        unexplored = self._views[turn // 2].take(rows).advise(anomalous)[1:3].sum(0)
        return np.asarray(unexplored + (2 * score, 0.01 * remote, unusual + isolated)[turn])

    def _relevant(self, rows: Ints, judged: Ints, anomalous: Flags) -> _View:
        """Columns stretched by how well they set anomalies apart: plain distance hides the telling one."""
        hits, misses, usual = (
            self._columns[judged[anomalous]],
            self._columns[judged[~anomalous]],
            self._variance,
        )
        mean = hits.sum(0) / (len(hits) + 1)
        variance = (((hits - mean) ** 2).sum(0) + 2 * usual) / (len(hits) + 2)
        relevance = mean**2 / (variance + 0.3 * usual) + np.maximum(np.log(usual / variance), 0) / 2
        if len(misses):
            apart = (mean - misses.mean(0)) ** 2 / (variance + misses.var(0) + usual / 2)
            relevance = relevance / 2 + apart * len(misses) / (len(misses) + 3)
        relevance += 0.05 * relevance.mean() + 1e-6
        points = self._columns[rows] * np.sqrt(relevance / (relevance @ usual))
        # The weights change with each verdict, so distances to the background are estimated and not measured.
        mean = np.sqrt(np.einsum("ij,ij->i", points, points) + 1)
        near = 0.3 * mean
        return _View(points, mean, np.full_like(mean, 0.4), near, near, near)

    @staticmethod
    def _linear(points: Singles, anomalous: Flags) -> Singles:
        judged = points[len(points) - len(anomalous) :]
        weights, left_out = _regress(judged.astype(np.float64) @ judged.T + BASE_RATE, 2, anomalous)
        answers = points[: len(points) - len(judged)] @ (weights @ judged) + BASE_RATE * weights.sum()
        return np.arcsinh(2 * np.concatenate([answers, left_out]))

    @staticmethod
    def _by_tail(tails: Singles, anomalous: Flags) -> Singles:
        """How far out a row lies on each side of each column, weighed by how often that side has paid."""
        judged = tails[len(tails) - len(anomalous) :]
        tried = judged / (judged.sum(1, keepdims=True) + 1) * (tails.shape[1] / 2) ** 0.5
        paid = tried * anomalous[:, None]
        answers = tails[: len(tails) - len(judged)] @ ((paid.sum(0) + 0.3) / (tried.sum(0) + 1))
        left_out = (judged * (paid.sum(0) - paid + 0.3) / (tried.sum(0) - tried + 1)).sum(1)
        return _squash(np.concatenate([answers, left_out]), answers[:REFERENCE_ROWS])
