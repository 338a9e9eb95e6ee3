import numpy as np
import pytest

from stream_ad.errors import UserError
from stream_ad.model.bundle import load_bundle
from stream_ad.model.meta_learner import (
    SIZES,
    DataFeatures,
    Experience,
    data_features,
    load_meta_set,
    pick,
    regrets,
    save_meta_set,
)
from stream_ad.model.settings import TrainSettings
from stream_ad.model.training import train_ensemble
from tests.model.support import write_table


def task(rows, best):
    aurocs = {size: 0.9 - 0.02 * abs(SIZES.index(size) - SIZES.index(best)) for size in SIZES}
    return Experience(str(rows), DataFeatures(rows, 2, 3, 4), aurocs)


SMALL_AND_LARGE = [task(rows, 1) for rows in (50, 70, 90)] + [task(rows, 15) for rows in (7000, 8000, 9000)]


def test_the_four_data_set_features():
    columns = [[0, 0, 0, 9], [0, 0, -1, -9], [1, 2, 3, 4], [1, 1, 2, 9]]
    assert data_features(np.array(columns, np.float32).T) == DataFeatures(4, 1, 2, 1)


def test_the_pick_follows_like_tasks():
    assert pick(SMALL_AND_LARGE, DataFeatures(60, 2, 3, 4)) == 1
    assert pick(SMALL_AND_LARGE, DataFeatures(8500, 2, 3, 4)) == 15


def test_where_size_never_mattered_the_pick_is_three():
    features = DataFeatures(60, 2, 3, 4)
    assert pick([Experience("flat", features, dict.fromkeys(SIZES, 0.7))], features) == 3


def test_regret_is_measured_without_the_task_itself():
    regret = regrets([*SMALL_AND_LARGE, task(60, 15)])[-1]
    assert regret.picked == 1
    assert (regret.against_best, regret.against_three) == pytest.approx((0.1, 0.02))


def test_auto_uses_the_shipped_set_or_the_one_given(tmp_path):
    x = np.random.default_rng(0).normal(size=(60, 1, 4)).astype(np.float32)
    save_meta_set(tmp_path / "own", [task(60, 7)])
    assert train_ensemble(x, TrainSettings(members="auto", steps=1, meta_set=tmp_path / "own")).members == 7
    shipped = pick(load_meta_set(None), data_features(x))
    assert train_ensemble(x, TrainSettings(members="auto", steps=1)).members == shipped


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2", b"\xff\x00", b'{"task": "a"}'])
def test_a_wrong_meta_set_is_refused(tmp_path, content):
    (tmp_path / "own").write_bytes(content)
    with pytest.raises(UserError, match="stream-ad meta-set"):
        load_meta_set(tmp_path / "own")


def test_a_user_builds_a_meta_set_and_trains_with_it(stream_ad, tmp_path):
    tables = [write_table(tmp_path / f"t{seed}.csv", seed) for seed in range(2)]
    own, model = tmp_path / "own.jsonl", tmp_path / "model"
    stream_ad("meta-set", *tables, "-o", own, "--seeds", 1, "--steps", 5)
    assert [it.task for it in load_meta_set(own)] == ["t0", "t1"]
    result = stream_ad("train", tables[0], "-o", model, "--members", "auto", "--meta-set", own, "--steps", 5)
    assert f"ensemble of {load_bundle(model).rows[0].ensemble.members}" in result.stderr
