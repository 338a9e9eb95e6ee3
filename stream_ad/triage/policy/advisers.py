"""The default policy's meta-features: simple advisers, each with its record on the verdicts so far.

Every adviser gives each row a number that is higher for a likelier anomaly. For a judged row it answers as if
that verdict were unknown, so its record is honest and the policy can lean on those that suit this data.

Arrays here hold the reference rows first, then the rows to rank, and the judged rows last.
"""

import numpy as np

from stream_ad.records import Flags, Ints, Singles
from stream_ad.triage.policy.exploration import explore
from stream_ad.triage.policy.features import ScoredRows
from stream_ad.triage.policy.geometry import cosines, evenly, squared_distances
from stream_ad.triage.policy.views import Outlying, Views

OUTLYING = len(Outlying._fields)
ADVISERS = OUTLYING + 7
WEIGHED = 2 * ADVISERS + OUTLYING
CONTEXT = 2

# Round values from trials on the training tables. The learnt weights make up for their scale.
REFERENCE_ROWS = 96  # of the background, against which advice is scaled
RECENT = 10  # verdicts in the hit rate
PRIOR_VERDICTS = 2  # a record on this many verdicts of a class counts half
BASE_RATE = np.float32(0.1)  # of anomalies, before any verdict
LEAST_SPREAD = 0.05  # of advice; less is not scaled up


def _outranks(these: Singles, those: Singles) -> Singles:
    """(advisers,) from -1 to 1: how often an adviser puts one of these above one of those."""
    pairs = max(these.shape[1] * those.shape[1], 1)
    share: Singles = np.sign(these[:, :, None] - those[:, None]).sum((1, 2)) / pairs
    return share


def _regress(kernel: Singles, anomalous: Flags, noise: float) -> Singles:
    """A Gaussian process on the verdicts, from a kernel of (judged, rows). Each is left out in turn."""
    count = len(anomalous)
    inverse = np.linalg.inv(kernel[:, -count:] + noise * np.eye(count)).astype(np.float32)
    targets = anomalous.astype(np.float32) - BASE_RATE
    weights = inverse @ targets
    answers = np.concatenate([weights @ kernel[:, :-count], targets - weights / inverse.diagonal()])
    return np.asarray(np.arcsinh(2 * answers))


def _nearness(squares: Singles) -> Singles:
    """A Gaussian kernel, as wide as the judged rows' distance from the reference rows."""
    width = squares[:, :REFERENCE_ROWS].mean() / 2 + np.float32(1e-3)
    return np.asarray(np.exp(squares / -width))


def _stretched(columns: Singles, usual: Singles, anomalous: Flags) -> Singles:
    """Columns stretched by how well they set anomalies apart: plain distance hides the telling one.

    The small numbers are priors, which draw each estimate towards the column's `usual` variance.
    """
    judged = columns[-len(anomalous) :]
    hits, misses = judged[anomalous], judged[~anomalous]
    mean = hits.sum(0) / (len(hits) + 1)
    variance = (((hits - mean) ** 2).sum(0) + 2 * usual) / (len(hits) + 2)
    relevance = mean**2 / (variance + 0.3 * usual) + np.maximum(np.log(usual / variance), 0) / 2
    if len(misses):
        apart = (mean - misses.mean(0)) ** 2 / (variance + misses.var(0) + usual / 2)
        relevance = relevance / 2 + apart * len(misses) / (len(misses) + 3)
    relevance += 0.05 * relevance.mean() + 1e-6
    return np.asarray(columns * np.sqrt(relevance / (relevance @ usual)))


class Advisers:
    """`WEIGHED` numbers of advice, then `CONTEXT` numbers on how the search has gone."""

    count = WEIGHED + CONTEXT

    def __init__(self, scored: ScoredRows) -> None:
        self._views = Views(scored)
        sample = scored.background[evenly(len(scored.background), REFERENCE_ROWS)]
        self._reference = np.resize(sample, REFERENCE_ROWS)

    def __call__(self, rows: Ints, judged: Ints, anomalous: Flags) -> Singles:
        features = np.zeros((self.count, len(rows)), np.float32)
        if not anomalous.any():
            features[0] = explore(self._views, rows, judged)
            return features.T
        every = np.concatenate([self._reference, rows, judged])
        ranked = slice(REFERENCE_ROWS, REFERENCE_ROWS + len(rows))
        advice = np.vstack(
            [self._views.outlying[every].T / 2, *self._learn(every, anomalous)], dtype=np.float32
        )
        usual, verdicts = advice[:, :REFERENCE_ROWS], advice[:, ranked.stop :]
        hits, misses = verdicts[:, anomalous], verdicts[:, ~anomalous]
        found, missed = hits.shape[1], misses.shape[1]
        record = _outranks(hits, misses) / (1 + PRIOR_VERDICTS / found + PRIOR_VERDICTS / max(missed, 1))
        reach = _outranks(hits[:OUTLYING], usual[:OUTLYING]) / (1 + PRIOR_VERDICTS / found)
        spread = usual.std(1, keepdims=True) + LEAST_SPREAD
        scaled = np.arcsinh((advice[:, ranked] - usual.mean(1, keepdims=True)) / spread)
        features[:WEIGHED] = np.vstack(
            [advice[:, ranked], scaled * record[:, None], scaled[:OUTLYING] * reach[:, None]]
        )
        hit_rate = (anomalous[-RECENT:].sum() + 0.5) / (len(anomalous[-RECENT:]) + 1)
        features[WEIGHED:] = [[np.log1p(found) / 2 - 1], [2 * hit_rate - 1]]  # each from about -1 to 1
        return features.T

    def _learn(self, rows: Ints, anomalous: Flags) -> list[Singles]:
        """The advisers that learn from the verdicts. A stored policy depends on their order.

        The joint kernel's parts count alike: no other mix that was tried found more in the training tasks.
        """
        views, count = self._views, len(anomalous)

        def products(points: Singles) -> Singles:
            return points[-count:] @ points.T

        def squares(points: Singles) -> Singles:
            return squared_distances(points[-count:], points)

        stretched = _stretched(views.ranked[rows], views.ranked_variance, anomalous)
        plain, outlying = views.plain[rows], views.outlying_white[rows]
        partly_white, ranked_white = views.partly_white[rows], views.ranked_white[rows]
        on_outlying = products(outlying)
        linear = on_outlying + products(partly_white) + products(views.tails_white[rows])
        joint = linear + products(ranked_white) + np.exp(-squares(outlying)) + 1
        for points in (plain, partly_white, ranked_white):
            apart, aligned = squares(points), (1 + cosines(points[-count:], points)) / 2
            joint += np.exp(-apart) + np.exp(-np.sqrt(apart)) + np.square(np.square(np.square(aligned)))
        return [
            _regress(joint, anomalous, noise=5),
            _regress(_nearness(squares(plain)), anomalous, noise=0.3),
            _regress(_nearness(squares(views.white[rows])), anomalous, noise=0.3),
            _regress(_nearness(squares(stretched)), anomalous, noise=0.3),
            _regress(on_outlying + BASE_RATE, anomalous, noise=2),
            _regress(np.asarray(linear / 3 + BASE_RATE), anomalous, noise=2),
            _regress(products(stretched) + BASE_RATE, anomalous, noise=4),
        ]
