from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from stream_ad.triage.policy import advisers
from stream_ad.triage.policy.exploration import SEARCHES, explore
from stream_ad.triage.policy.features import ScoredRows
from stream_ad.triage.policy.memory import Embedding, JudgedItems
from stream_ad.triage.policy.network import load_policy
from stream_ad.triage.policy.ranking import CONSULTED, rank
from stream_ad.triage.policy.views import Views
from stream_ad.triage.training.discovery import Labelled, discover
from stream_ad.triage.training.tasks import varied_tasks


def judged(vectors, anomalous):
    items = [(str(n), Embedding("s", it, 0.0), anomalous(n)) for n, it in enumerate(vectors)]
    return JudgedItems(vectors.shape[1], items)


def test_an_adviser_answers_for_a_judged_row_as_if_its_verdict_were_unknown():
    points = np.random.default_rng(0).normal(size=(6, 3)).astype("f")
    anomalous = np.array([True, False, True, False, False, True])
    with_it = advisers._regress(points @ points.T, anomalous, noise=0.5)[0]
    without_it = advisers._regress(points[1:] @ points.T, anomalous[1:], noise=0.5)[0]
    assert with_it == pytest.approx(without_it, abs=1e-4)


def test_a_miss_turns_the_search_to_another_direction():
    x = np.random.default_rng(0).normal(size=(200, 4))
    x[:8], x[8] = x[:8] / 10 + [7, 0, 0, 0], [0, 6, 0, 0]
    views, rows = Views(ScoredRows(x, np.linalg.norm(x, axis=1), np.arange(200))), np.arange(SEARCHES, 200)
    assert rows[explore(views, rows, rows[:0]).argmax()] < 8
    assert rows[explore(views, rows, np.arange(SEARCHES)).argmax()] == 8


def test_anomalies_that_only_break_a_correlation_are_found_though_the_score_is_blind_to_them():
    random = np.random.default_rng(0)
    x = random.normal(size=(600, 1)) + 0.05 * random.normal(size=(600, 5))
    anomalous = np.arange(600) < 20
    x[anomalous, 0] += 0.5
    asked = discover(load_policy("default"), Labelled("t", x, anomalous, np.abs(x[:, 1])), 30, 0)
    assert anomalous[asked].sum() >= 18


def test_the_searches_keep_taking_turns_after_more_dismissals_than_a_decision_consults(monkeypatch):
    turns = []

    def spy(views, rows, misses):
        turns.append(len(misses) % SEARCHES)
        return explore(views, rows, misses)

    monkeypatch.setattr(advisers, "explore", spy)
    vectors = np.random.default_rng(0).normal(size=(300, 4)).astype("f")
    for count in range(CONSULTED + 1, CONSULTED + 1 + SEARCHES):
        rank(
            load_policy("default"), vectors[200:], vectors[200:, 0], judged(vectors[:count], lambda _: False)
        )
    assert sorted(turns) == list(range(SEARCHES))


@settings(max_examples=40, deadline=None)
@given(
    arrays("f", st.tuples(st.integers(4, 30), st.integers(1, 6)), elements=st.floats(-1e9, 1e9, width=32)),
    st.integers(1, 3),
)
def test_any_pool_is_ranked_whole_without_numerical_trouble(vectors, verdicts):
    pool, memory = vectors[verdicts:], judged(vectors[:verdicts], lambda n: n != 1)
    with np.errstate(all="raise", under="ignore"):
        order = rank(load_policy("default"), pool, np.zeros(len(pool), "f"), memory)
    assert sorted(order) == list(range(len(pool)))


@settings(max_examples=15, deadline=None)
@given(st.sampled_from([2, 40, 500]), st.integers(1, 8), st.booleans(), st.integers(0, 1000))
def test_every_task_has_both_labels_and_finite_values(rows, columns, own_score, seed):
    random = np.random.default_rng(seed)
    x, anomalous = random.normal(size=(rows, columns)), np.arange(rows) % 7 == 0
    table = Labelled("t", x, anomalous, anomalous * 1.0 if own_score else None)
    for task in islice(varied_tasks([table], random), 6):
        assert 0 < task.anomalous.sum() < len(task.anomalous) == len(task.x)
        assert task.x.shape[1] and np.isfinite(task.x).all()
        assert task.score is None or (task.score == task.anomalous).all()
