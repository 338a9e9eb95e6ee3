"""Where the default policy looks until it knows an anomaly, when there is no advice to weigh.

Five searches take turns, as each fails on some kinds of data. They were chosen for how soon they reach a
first anomaly in the training tasks.
"""

import numpy as np

from stream_ad.records import Ints, Singles
from stream_ad.triage.policy.geometry import cosines, squared_distances, squared_lengths
from stream_ad.triage.policy.views import Outlying, Views

SEARCHES = 5
TRIED_PENALTY = 3  # so that one miss costs rows in its direction about 3 standard deviations of a measure


def explore(views: Views, rows: Ints, misses: Ints) -> Singles:
    """(rows,), higher for a better next try. `misses` are the rows judged so far, all normal."""
    outlying, turn = Outlying(*views.outlying[rows].T), len(misses) % SEARCHES
    if turn == SEARCHES - 1:  # far from every miss, even inside the data
        nearest = squared_distances(views.plain[misses], views.plain[rows]).min(0)
        return np.asarray(nearest / (squared_lengths(views.plain[rows]) + 1))
    measure, points = [
        (outlying.score, views.plain),
        (outlying.remote / 100, views.white),  # any new direction: the measure only breaks ties
        (outlying.off_axis, views.white),
        (outlying.clumped, views.plain),
    ][turn]
    # Rows that lie the same way from the centre as a miss are likely to be odd for the same harmless reason.
    alike = np.square(np.square(np.maximum(cosines(points[misses], points[rows]), 0)))
    return np.asarray(measure - TRIED_PENALTY * np.log1p(2 * alike.sum(0)))
