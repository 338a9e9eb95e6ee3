"""Fits a source's scaling to its baseline."""

import warnings

import numpy as np

from stream_ad.compiled import Row, Table, compiled
from stream_ad.features.deviation import follow, measure, rescale
from stream_ad.features.tracks import (
    ANGLE,
    FEATURES,
    FLOW,
    LEVEL,
    OTHER,
    PEER,
    ROUGH,
    SHIFT,
    SMOOTH,
    SPREAD,
    TONE,
    VOLTAGE,
)
from stream_ad.features.windows import MEAN, ROUGHNESS
from stream_ad.records import Floats, Ints

LEAST_WINDOWS = 8
MOST_MIXED = 128
_MAD_TO_SIGMA = 1.4826


def _quantile(values: Floats, share: float) -> Floats:
    """Down the first axis, past NaN. np.nanquantile loops in Python over the other axes."""
    rank = np.round(share * np.maximum(np.isfinite(values).sum(axis=0) - 1, 0)).astype(int)
    return np.take_along_axis(np.sort(values, axis=0), rank[None], axis=0).reshape(values.shape[1:])


def _spread(values: Floats) -> Floats:
    """Root mean square down the first axis. An event in the baseline counts as no more than an outlier."""
    sizes = np.abs(values)
    clipped = np.minimum(sizes, 3 * _quantile(sizes, 0.95))
    return np.nan_to_num(np.maximum(np.sqrt(np.nanmean(clipped**2, axis=0)), _quantile(sizes, 0.99) / 4))


def _wander(means: Floats) -> Floats:
    """From how much more a channel's averages vary than its noise would make them. A cycle is no walk."""

    def variance_of_averages(block: int) -> Floats:
        blocks = means[: len(means) // block * block].reshape(-1, block, means.shape[1])
        return np.asarray(np.nanvar(np.nanmean(blocks, axis=1), axis=0))

    block = int(min(SMOOTH, len(means) // 4))
    excess = variance_of_averages(block) / (np.nanmean(np.diff(means, axis=0) ** 2, axis=0) / 2 / block)
    lasting = variance_of_averages(max(1, len(means) // 8)) / np.nanvar(means, axis=0)
    wander: Floats = np.minimum(np.log10(excess / 12), (lasting - 0.1) / 0.3)
    return np.nan_to_num(wander).clip(0, 1)


def _set_floors(tracks: Table, means: Floats, pmus: Ints) -> None:
    """A lightly loaded line or a sequence voltage changes by large shares of very little."""
    levels = np.nan_to_num(np.abs(tracks["slow"]))
    voltages = tracks["group"] == VOLTAGE
    highest = np.zeros(pmus.max() + 1)
    np.maximum.at(highest, pmus[voltages], levels[voltages])
    tracks["least_level"][voltages] = np.where(levels < 0.1 * highest[pmus], highest[pmus], 0)[voltages]
    flows = (tracks["group"] == FLOW) & (tracks["relative"] == 1)
    if flows.any():
        tracks["least_level"][flows] = np.clip(0.5 * np.median(levels[flows]), 0, 10 * levels[flows])
    # The angle of a small current swings widely for the same reason.
    weakest = np.ones(len(highest))
    np.maximum.at(weakest, pmus[flows], (tracks["least_level"] / np.maximum(levels, 1e-30))[flows])
    flow_angles = (tracks["group"] == FLOW) & ~flows
    tracks["floor"][flow_angles] *= weakest[pmus[flow_angles], None]
    # A value that flickers by its last digit, or has never moved, has a noise that the baseline cannot show.
    moves = np.abs(np.diff(means, axis=0))
    smallest = np.nan_to_num(np.nanmin(np.where(moves > 0, moves, np.nan), axis=0))
    still = np.where(smallest > 0, 0.25 * smallest, np.where(levels > 0, 2e-3 * levels, 1e-2))
    guessed = (tracks["group"] == OTHER) | (levels == 0)
    least = np.where(guessed, still / tracks["floor"][:, 0], 0)
    tracks["least_level"] = np.maximum(tracks["least_level"], least)


def _choose_peers(tracks: Table, noise: Floats, pmus: Ints) -> None:
    voltages = tracks["peers"] == VOLTAGE
    tracks["unit"][voltages] = np.maximum(np.abs(tracks["slow"][voltages]), 1e-30)
    dead = voltages & ~((noise < 0.01 * tracks["unit"]) & (tracks["least_level"] < tracks["unit"]))
    tracks["peers"][dead | np.isnan(tracks["slow"])] = -1
    for group in range(ANGLE + 1):
        members = tracks["peers"] == group
        if len(set(pmus[members])) < 2:
            tracks["peers"][members] = -1
        elif len(set(pmus[members])) == 2:
            tracks["gain"][members] = 2
    tracks["usually_apart"] = np.where(tracks["peers"] >= 0, tracks["fast"] / tracks["unit"], 0)


def _fit_mixing(tracks: Table, means: Floats) -> Floats:
    """Channels of unknown physics have no peers, so each is set against its regression on the rest."""
    spread = np.nan_to_num(np.nanstd(means, axis=0))
    chosen = np.flatnonzero((tracks["group"] == OTHER) & (tracks["wander"] < 0.5) & (spread > 0))
    values = means[:, chosen][np.isfinite(means[:, chosen]).all(axis=1)]
    if not 2 <= len(chosen) <= min(MOST_MIXED, len(values) / 20):
        return np.zeros((0, 0))
    scaled = (values - values.mean(axis=0)) / spread[chosen]
    # No instrument is trusted below its floor, or a change of rounding would break the relations.
    levels = np.maximum(np.abs(tracks["slow"]), tracks["least_level"])[chosen]
    errors = tracks["floor"][chosen, PEER] * levels
    ridge = np.diag(1e-3 + (errors / spread[chosen]) ** 2)
    precision = np.linalg.inv(scaled.T @ scaled / len(scaled) + ridge)
    mixing: Floats = precision / np.diag(precision)[:, None] * spread[chosen, None] / spread[chosen]
    tracks["floor"][chosen, PEER] = np.sqrt(mixing**2 @ errors**2) / levels
    tracks["mixed"][chosen] = np.arange(len(chosen))
    tracks["usually_apart"][chosen] = mixing @ values.mean(axis=0)
    return mixing


@compiled
def _rehearse(tracks: Row, mixing: Floats, summaries: Floats, work: Floats, raw: Floats) -> None:
    for track in tracks:
        rescale(track)
    for window in range(len(summaries)):
        measure(tracks, mixing, summaries[window], work, raw[window])
        for track in tracks:
            if not track.missed:
                follow(track)


@compiled
def _rescale_all(tracks: Row) -> None:
    for track in tracks:
        rescale(track)


def fit_baseline(tracks: Table, pmus: Ints, summaries: Floats, fast: bool) -> tuple[Floats, Floats]:
    """Fit `tracks` in place to `summaries` (windows, rows up to SHARE, channels).

    Returns the mixing matrix and the baseline's own scaled features (windows, channels, features).
    """
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)  # a channel may have no values at all
        means, roughness = summaries[:, MEAN], summaries[:, ROUGHNESS]
        means[:, np.isfinite(means).sum(axis=0) < max(LEAST_WINDOWS / 2, len(means) / 10)] = np.nan
        median, early = _quantile(means, 0.5), _quantile(means[:LEAST_WINDOWS], 0.5)
        early = np.where(np.isnan(early), median, early)
        # Grid quantities wander, however still a baseline finds them, and only those are sampled fast.
        tracks["wander"] = np.where((tracks["group"] == OTHER) & (not fast), _wander(means), 1.0)
        tracks["slow"] = np.where(tracks["wander"] > 0, median, np.nanmean(means, axis=0))
        tracks["fast"] = tracks["smooth"] = tracks["mid"] = np.where(
            tracks["wander"] > 0, early, tracks["slow"]
        )
        tracks["rough"] = tracks["usually_rough"] = np.nan_to_num(
            np.nanmean(np.minimum(roughness, 2 * _quantile(roughness, 0.95)), axis=0)
        )
        tracks["learnt"] = np.minimum(np.isfinite(means).sum(axis=0), SPREAD)
        tracks["in_baseline"] = np.isfinite(median)
        _set_floors(tracks, means, pmus)
        _choose_peers(tracks, _MAD_TO_SIGMA * _quantile(np.abs(np.diff(means, axis=0)), 0.5), pmus)
        mixing = _fit_mixing(tracks, means)
        tracks["apart"] = tracks["usually_apart"]

        # The first windows of a recording often hold a start-up transient.
        summaries = summaries[min(4, len(summaries) // LEAST_WINDOWS) :]
        raw = np.zeros((len(summaries), len(tracks), len(FEATURES)))
        _rehearse(tracks, mixing, summaries, np.empty((2, len(tracks))), raw)
        raw[np.isnan(summaries[:, MEAN])] = np.nan
        # Grid channels have floors to cover their tails, so a trip in the baseline need not blind them.
        most = np.where(
            tracks["group"][:, None] == OTHER, np.inf, 10 * _MAD_TO_SIGMA * _quantile(np.abs(raw), 0.5)
        )
        most[:, ROUGH] = np.inf
        tracks["variance"] = np.fmin(_spread(raw), most) ** 2
    tracks["variance"][:, ROUGH] *= 2  # it is cut off at zero
    _rescale_all(tracks)
    # Wherever the baseline left a channel is normal.
    for usual, now, feature in (
        ("mid", "fast", SHIFT),
        ("slow", "smooth", LEVEL),
        ("usually_apart", "apart", PEER),
    ):
        reach = 3 * tracks["scale"][:, feature] / (tracks["unit"] * tracks["gain"] if feature == PEER else 1)
        tracks[usual] = np.clip(tracks[usual], tracks[now] - reach, tracks[now] + reach)
    scaled = np.nan_to_num(raw / tracks["scale"])
    scaled[:, :, TONE] = 0
    return mixing, scaled
