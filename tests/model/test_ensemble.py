from dataclasses import replace

import numpy as np
import pytest
import torch

from stream_ad.errors import UserError
from stream_ad.model.ensemble import Ensemble, EnsembleState
from stream_ad.model.settings import TrainSettings
from stream_ad.model.training import sample_weights, train_ensemble
from stream_ad.packing import StoredFormat

STORED = StoredFormat("ensemble", EnsembleState)
NETWORKS = [
    TrainSettings(network="feed-forward"),
    TrainSettings(network="lstm"),
    TrainSettings(network="lstm", lstm_layers=2),
]


def sequences(count, seed=0):
    """Three steps of six features that two factors explain."""
    mixing = np.random.default_rng(99).normal(0, 0.7, (2, 18))
    return (np.random.default_rng(seed).normal(size=(count, 2)) @ mixing).reshape(-1, 3, 6).astype(np.float32)


def train(steps, settings=NETWORKS[1], **changes):
    return train_ensemble(sequences(300), replace(settings, steps=steps, **changes))


def stored(ensemble):
    return STORED.pack(ensemble.state())


@pytest.mark.parametrize("settings", NETWORKS)
def test_both_errors_rise_on_sequences_that_break_the_learnt_pattern(settings):
    ensemble = train(200, settings, members=1)
    noise = np.random.default_rng(1).normal(size=(200, 3, 6)).astype(np.float32)
    normal, odd = ensemble.errors(sequences(200, 1)), ensemble.errors(noise)
    assert odd.reconstruction.mean() > 3 * normal.reconstruction.mean()
    assert odd.latent.mean() > 1.5 * normal.latent.mean()


@pytest.mark.parametrize("settings", NETWORKS)
def test_a_score_is_the_same_to_the_bit_in_any_batch(settings):
    ensemble, x = train(5, settings), sequences(1500)
    whole = ensemble.errors(x)
    parts = [ensemble.errors(part) for part in np.split(x, [0, 1, 2, 9, 26, 27, 300, 1499])]
    assert np.array_equal(np.concatenate([it.latent for it in parts]), whole.latent)
    assert np.array_equal(np.concatenate([it.reconstruction for it in parts]), whole.reconstruction)


def test_errors_equal_those_of_torchs_own_lstm():
    ensemble, x = train(20, members=2, lstm_layers=2), sequences(10)
    state, size = ensemble.state(), ensemble.architecture.hidden

    def run(part, member, steps):
        def as_torch(values):
            content, entry, forget, leave = np.split(values[member], 4)
            return torch.tensor(np.concatenate([2 * entry, 2 * forget, content, 2 * leave]))

        lstm = torch.nn.LSTM(steps.shape[-1], size, 2, batch_first=True)
        for depth in range(2):
            getattr(lstm, f"weight_ih_l{depth}").data = as_torch(state.weights[f"{part}.{depth}"])
            getattr(lstm, f"weight_hh_l{depth}").data = as_torch(state.weights[f"{part}.{depth}.recurrent"])
            getattr(lstm, f"bias_ih_l{depth}").data = as_torch(state.biases[f"{part}.{depth}"])[:, 0]
            getattr(lstm, f"bias_hh_l{depth}").data.zero_()
        states = lstm(torch.tensor(steps))[0].detach().numpy()
        return states @ state.weights[f"{part}.output"][member].T + state.biases[f"{part}.output"][member].T

    residuals, shifts = [], []
    for member in range(2):
        latent = run("encoder", member, x)[:, -1:]
        rebuilt = run("decoder", member, latent.repeat(3, axis=1))
        residuals.append(x - rebuilt)
        shifts.append(latent[:, 0] - run("second_encoder", member, rebuilt)[:, -1])
    errors = ensemble.errors(x)
    assert errors.reconstruction == pytest.approx(np.linalg.norm(residuals, axis=-1).mean(axis=0), abs=1e-4)
    assert errors.latent == pytest.approx(np.linalg.norm(shifts, axis=-1).mean(axis=0), abs=1e-4)
    assert ensemble.residuals(x) == pytest.approx(np.mean(residuals, axis=0), abs=1e-4)


def test_a_step_trains_one_member_and_leaves_the_others():
    before, after = (train(steps, members=5).state().weights["encoder.0"] for steps in (0, 1))
    assert (before != after).any(axis=(1, 2)).sum() == 1


def test_without_the_encoding_loss_the_second_encoder_learns_nothing():
    before, after = (train(steps, members=1, encoding_weight=0.0).state().weights for steps in (0, 3))
    assert np.array_equal(before["second_encoder.0"], after["second_encoder.0"])
    assert not np.array_equal(before["decoder.0"], after["decoder.0"])


def test_samples_that_score_higher_weigh_more():
    ensemble, x = train(20), sequences(64)
    weights = sample_weights(ensemble, x, np.arange(64).reshape(2, 32)).ravel()
    assert np.array_equal(np.argsort(weights), np.argsort(ensemble.errors(x).latent))
    assert weights.mean() == pytest.approx(1)
    assert stored(train(20, reweight=False)) != stored(ensemble)


def test_the_seed_decides_the_model():
    assert stored(train(10, seed=4)) == stored(train(10, seed=4)) != stored(train(10, seed=5))


def test_progress_counts_every_step():
    calls = []
    train_ensemble(sequences(9), TrainSettings(steps=23), lambda *call: calls.append(call))
    assert calls == [(step, 23) for step in range(1, 24)]


def test_a_stored_ensemble_scores_alike():
    ensemble, x = train(5), sequences(20)
    copy = Ensemble.from_state(STORED.unpack(stored(ensemble)))
    assert np.array_equal(copy.errors(x).latent, ensemble.errors(x).latent)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"members": 0}, "--members"),
        ({"lstm_layers": 3}, "--lstm-layers"),
        ({"hidden_size": 10**6}, "--hidden-size"),
        ({"encoding_weight": float("nan")}, "--encoding-weight"),
        ({"seed": -1}, "--seed"),
    ],
)
def test_a_wrong_setting_is_named(changes, named):
    with pytest.raises(UserError, match=named):
        TrainSettings(**changes)
