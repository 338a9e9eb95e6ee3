import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_ad.errors import UserError
from stream_ad.model import memory, row_sample
from stream_ad.model.rows import RowModel, RowModelState, prepare
from stream_ad.model.settings import TrainSettings
from stream_ad.packing import StoredFormat
from tests.model.support import frame, traffic

STORED = StoredFormat("rows", RowModelState)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

QUICK = TrainSettings(steps=10)
USUAL = [0.5, 102.5, 0, 400]


@pytest.fixture(scope="module")
def model():
    return RowModel.fit([traffic(400)], TrainSettings())


def test_normal_rows_stay_under_the_limit(model):
    scores = model.score(traffic(2000, seed=1))
    assert np.mean(scores > model.limit) < 0.005
    assert 0.5 < scores.mean() < 1.5


@pytest.mark.parametrize(
    ("values", "word", "blamed"),
    [
        ([0.5, 160, 0, 400], "tcp", 1),
        ([0.5, 102.5, 1, 400], "tcp", 2),
        ([0.5, 102.5, 0, 1e14], "tcp", 3),
        (USUAL, "never seen", 4),
    ],
)
def test_an_odd_channel_alerts_and_is_named(model, values, word, blamed):
    row = frame([values], [word])
    deviation, expected = model.explain(row)
    assert model.score(row)[0] > model.limit
    assert deviation.shape == (1, 5)
    assert deviation.argmax() == blamed
    assert 85 < expected[0, 1] < 120
    assert 1 <= expected[0, 3] < 2e5


def test_values_that_are_each_usual_but_do_not_go_together_stand_out(model):
    assert model.score(frame([[1.8, 91, 0, 400]], ["tcp"]))[0] > model.score(traffic(400)).max()


@pytest.mark.parametrize("hole", [np.nan, np.inf, -np.inf])
def test_a_hole_is_filled_from_like_rows_and_is_no_anomaly(model, hole):
    rows = frame([[1.8, hole, 0, 400], [hole] * 4], ["tcp", "tcp"])
    assert (model.score(rows) < model.limit).all()
    assert model.explain(rows)[1][0, 1] == pytest.approx(109, abs=2)


@given(st.lists(st.floats(), min_size=4, max_size=4), st.text(max_size=3))
def test_any_row_gets_a_finite_score(model, values, word):
    row = frame([values], [word])
    assert all(np.isfinite(it).all() for it in (model.score(row), model.vectors(row), *model.explain(row)))


def test_a_score_is_the_same_to_the_bit_in_any_batch(model):
    rows = traffic(5000, seed=2)
    rows.values[::7, 1] = np.nan
    parts = np.split(np.arange(5000), [0, 1, 2, 40, 41, 107, 4999])
    assert np.array_equal(np.concatenate([model.score(rows.take(it)) for it in parts]), model.score(rows))


def test_the_model_does_not_depend_on_how_the_rows_came():
    rows = traffic(100)
    whole = RowModel.fit([rows], QUICK)
    parts = RowModel.fit((rows.take(it) for it in np.split(np.arange(100), [0, 3, 50])), QUICK)
    assert STORED.pack(whole.state()) == STORED.pack(parts.state())


def test_a_stored_model_scores_alike(model):
    copy = RowModel.from_state(STORED.unpack(STORED.pack(model.state())))
    assert (copy.layout, copy.limit) == (model.layout, model.limit)
    assert np.array_equal(copy.score(traffic(50, 3)), model.score(traffic(50, 3)))


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize(
    "rows",
    [
        frame([[1.0, 2.0]]),
        frame(np.ones((50, 2))),
        frame(np.full((50, 2), np.nan)),
        frame([[1e308, 1e-308], [-1e308, 0], [0, 1e300]] * 20),
        frame(np.empty((50, 0)), ["a", "b"] * 25),
    ],
    ids=["one row", "constant", "all missing", "extreme", "text only"],
)
def test_degenerate_training_rows_do_not_alert_on_themselves(rows, preset):
    model = RowModel.fit([rows], TrainSettings(preset=preset, steps=10))
    assert (model.score(rows) < model.limit).all()


def test_a_table_of_categories_alone_tells_known_from_unknown():
    model = RowModel.fit([frame(np.empty((60, 0)), ["a", "b", "c"] * 20)], QUICK)
    known, unknown = model.score(frame(np.empty((2, 0)), ["b", "z"]))
    assert known < model.limit < unknown


def test_a_column_of_identifiers_is_no_evidence():
    values = traffic(300).values
    model = RowModel.fit([frame(values, [f"id{row}" for row in range(300)])], QUICK)
    seen, new = model.score(frame([USUAL] * 2, ["id7", "id9000"]))
    assert seen == new


def test_the_paper_preset_scores_by_the_normalised_latent_error_alone():
    settings, rows = TrainSettings(preset="paper", steps=10), traffic(200)
    model = RowModel.fit([rows], settings)
    held_out = model.ensemble.errors(prepare([rows], settings).held_out[:, None]).latent
    latent = model.ensemble.errors(model.vectors(rows)[:, None]).latent
    assert model.ensemble.architecture.network == "feed-forward"
    assert model.score(rows) == pytest.approx((latent - held_out.min()) / np.ptp(held_out), abs=1e-5)
    assert model.explain(rows)[0].shape == (200, 5)


def test_the_memory_is_bounded_and_keeps_a_rare_kind_of_row(monkeypatch):
    monkeypatch.setattr(memory, "MAX_ROWS", 50)
    vectors = np.random.default_rng(0).normal(size=(5000, 3)).astype(np.float32)
    vectors[1234] = 20
    kept = memory.cover(vectors)
    assert len(np.unique(kept, axis=0)) == 50
    assert (kept == 20).all(axis=1).any()


def test_a_long_input_is_sampled_evenly(monkeypatch):
    monkeypatch.setattr(row_sample, "MAX_VALUES", 2000)
    frames = (frame(np.full((500, 1), part)) for part in range(40))
    values = row_sample.gather(frames, np.random.default_rng(0)).values
    assert 900 < len(values) <= 2000
    assert values.mean() == pytest.approx(19.5, abs=1.5)


def test_no_rows_and_mixed_layouts_are_refused():
    with pytest.raises(UserError, match="no normal rows"):
        RowModel.fit([], QUICK)
    with pytest.raises(UserError, match="different columns"):
        RowModel.fit([traffic(5), frame([[1.0]])], QUICK)


def test_scoring_does_not_import_torch():
    code = "import sys, stream_ad.model.rows; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
