"""Fits the channels' baselines to the windows that were taken as normal."""

import warnings
from typing import NamedTuple

import numpy as np

from stream_ad.compiled import Table, compiled
from stream_ad.features.baseline import SMOOTH_WINDOWS, VARIANCE_WINDOWS, follow, rescale
from stream_ad.features.deviation import Workspace, measure
from stream_ad.features.hold import CHANNEL_HOLD
from stream_ad.features.kinds import (
    ANGLE,
    FEATURE_COUNT,
    FLOW,
    LEVEL,
    OTHER,
    PEER,
    ROUGH,
    SHIFT,
    TONE,
    VOLTAGE,
)
from stream_ad.features.summary import MEAN, ROUGHNESS
from stream_ad.records import Floats, Ints

LEAST_WINDOWS = 8
_MOST_REGRESSED = 128  # channels; the cost of a window grows with the square
_WINDOWS_A_REGRESSOR = 20
_MAD_TO_SIGMA = 1.4826  # of a normal distribution
_START_UP_WINDOWS = 4  # the contest recordings begin with a transient

# Tuned on SKAB, BATADAL and the public recordings:
_TAIL_SHARE, _MOST_TAILS = 0.95, 3  # a value counts as three times this quantile at most
_RARE_SHARE, _RARE_Z = 0.99, 4  # and a spread is wide enough to put this quantile at this z
_NOISE_EXCESS = 12  # averages that vary this many times more than noise would make them begin to be a walk
_LEAST_LASTING, _LASTING_RANGE = 0.1, 0.3  # shares of the variance that survive long averaging
_MINOR_VOLTAGE = 0.1  # of a PMU's highest: a sequence or neutral voltage
_LIGHT_FLOW, _MOST_RAISING = 0.5, 10  # of the median flow, and of its own
_DIGIT_SHARE, _STILL_SHARE, _STILL_ZERO = 0.25, 2e-3, 1e-2  # the noise of a value that has hardly moved
_LIVE_NOISE = 0.01  # a voltage noisier than this share of its level is no peer
_RIDGE = 1e-3
_MOST_SIGMAS = 10  # a grid channel's spread, over its robust one
_NORMAL_Z = 3  # where the baseline leaves a channel is within this z of normal


class Fit(NamedTuple):
    regression: Floats  # (regressed channels, regressed channels)
    z: Floats  # (windows, channels, features) of the baseline itself


def quantile(values: Floats, share: float) -> Floats:
    """Down the first axis, past NaN. np.nanquantile loops in Python over the other axes."""
    rank = np.round(share * np.maximum(np.isfinite(values).sum(axis=0) - 1, 0)).astype(int)
    return np.take_along_axis(np.sort(values, axis=0), rank[None], axis=0).reshape(values.shape[1:])


def _robust_sigma(deviations: Floats) -> Floats:
    return _MAD_TO_SIGMA * quantile(np.abs(deviations), 0.5)


def _spread(values: Floats) -> Floats:
    """Root mean square down the first axis. An event in the baseline counts as no more than an outlier."""
    sizes = np.abs(values)
    clipped = np.minimum(sizes, _MOST_TAILS * quantile(sizes, _TAIL_SHARE))
    rare = quantile(sizes, _RARE_SHARE) / _RARE_Z
    return np.nan_to_num(np.maximum(np.sqrt(np.nanmean(clipped**2, axis=0)), rare))


def _wander(means: Floats) -> Floats:
    """From how much more a channel's averages vary than its noise would make them. A cycle is no walk."""

    def variance_of_averages(block: int) -> Floats:
        blocks = means[: len(means) // block * block].reshape(-1, block, means.shape[1])
        return np.asarray(np.nanvar(np.nanmean(blocks, axis=1), axis=0))

    block = int(min(SMOOTH_WINDOWS, len(means) // 4))
    excess = variance_of_averages(block) / (np.nanmean(np.diff(means, axis=0) ** 2, axis=0) / 2 / block)
    lasting = variance_of_averages(max(1, len(means) // LEAST_WINDOWS)) / np.nanvar(means, axis=0)
    wander: Floats = np.minimum(np.log10(excess / _NOISE_EXCESS), (lasting - _LEAST_LASTING) / _LASTING_RANGE)
    return np.nan_to_num(wander).clip(0, 1)


def _set_levels(baselines: Table, summaries: Floats, fast: bool) -> None:
    means, roughness = summaries[:, MEAN], summaries[:, ROUGHNESS]
    median, early = quantile(means, 0.5), quantile(means[:LEAST_WINDOWS], 0.5)
    early = np.where(np.isnan(early), median, early)
    # Grid quantities wander, however still a baseline finds them, and only those are sampled fast.
    baselines["wander"] = np.where((baselines["group"] == OTHER) & (not fast), _wander(means), 1.0)
    wanders = baselines["wander"] > 0
    baselines["long_level"] = np.where(wanders, median, np.nanmean(means, axis=0))
    for field in ("fast_mean", "smooth_mean", "recent_level"):
        baselines[field] = np.where(wanders, early, baselines["long_level"])
    baselines["roughness"] = baselines["usual_roughness"] = np.nan_to_num(
        np.nanmean(np.minimum(roughness, 2 * quantile(roughness, _TAIL_SHARE)), axis=0)
    )
    baselines["learnt_windows"] = np.minimum(np.isfinite(means).sum(axis=0), VARIANCE_WINDOWS)
    baselines["in_baseline"] = np.isfinite(median)


def _set_floors(baselines: Table, means: Floats, pmus: Ints) -> None:
    """A lightly loaded line or a sequence voltage changes by large shares of very little."""
    levels, least_level = np.nan_to_num(np.abs(baselines["long_level"])), baselines["least_level"]
    voltages = baselines["group"] == VOLTAGE
    highest = np.zeros(pmus.max() + 1)
    np.maximum.at(highest, pmus[voltages], levels[voltages])
    least_level[voltages] = np.where(levels < _MINOR_VOLTAGE * highest[pmus], highest[pmus], 0)[voltages]
    flows = (baselines["group"] == FLOW) & (baselines["relative"] == 1)
    if flows.any():
        least_level[flows] = np.clip(_LIGHT_FLOW * np.median(levels[flows]), 0, _MOST_RAISING * levels[flows])
    # The angle of a small current swings widely for the same reason.
    weakest = np.ones(len(highest))
    np.maximum.at(weakest, pmus[flows], (least_level / np.maximum(levels, 1e-30))[flows])
    flow_angles = (baselines["group"] == FLOW) & ~flows
    baselines["floor"][flow_angles] *= weakest[pmus[flow_angles], None]
    # A value that flickers by its last digit, or has never moved, has a noise that the baseline cannot show.
    moves = np.abs(np.diff(means, axis=0))
    smallest = np.nan_to_num(np.nanmin(np.where(moves > 0, moves, np.nan), axis=0))
    still = np.where(levels > 0, _STILL_SHARE * levels, _STILL_ZERO)
    noise = np.where(smallest > 0, _DIGIT_SHARE * smallest, still)
    guessed = (baselines["group"] == OTHER) | (levels == 0)
    least_level[:] = np.maximum(least_level, np.where(guessed, noise / baselines["floor"][:, 0], 0))


def _choose_peers(baselines: Table, noise: Floats, pmus: Ints) -> None:
    groups, unit = baselines["peer_group"], baselines["peer_unit"]
    voltages = groups == VOLTAGE
    unit[voltages] = np.maximum(np.abs(baselines["long_level"][voltages]), 1e-30)
    dead = voltages & ~((noise < _LIVE_NOISE * unit) & (baselines["least_level"] < unit))
    groups[dead | np.isnan(baselines["long_level"])] = -1
    for group in range(ANGLE + 1):
        members = groups == group
        if len(set(pmus[members])) < 2:
            groups[members] = -1
        elif len(set(pmus[members])) == 2:
            baselines["peer_gain"][members] = 2
    baselines["usual_peer_offset"] = np.where(groups >= 0, baselines["fast_mean"] / unit, 0)


def _fit_regression(baselines: Table, means: Floats) -> Floats:
    """Channels of unknown physics have no peers, so each is set against its regression on the rest."""
    spread = np.nan_to_num(np.nanstd(means, axis=0))
    chosen = np.flatnonzero((baselines["group"] == OTHER) & (baselines["wander"] < 0.5) & (spread > 0))
    values = means[:, chosen][np.isfinite(means[:, chosen]).all(axis=1)]
    if not 2 <= len(chosen) <= min(_MOST_REGRESSED, len(values) / _WINDOWS_A_REGRESSOR):
        return np.zeros((0, 0))
    scaled = (values - values.mean(axis=0)) / spread[chosen]
    # No instrument is trusted below its floor, or a change of rounding would break the relations.
    levels = np.maximum(np.abs(baselines["long_level"]), baselines["least_level"])[chosen]
    errors = baselines["floor"][chosen, PEER] * levels
    ridge = np.diag(_RIDGE + (errors / spread[chosen]) ** 2)
    precision = np.linalg.inv(scaled.T @ scaled / len(scaled) + ridge)
    regression: Floats = precision / np.diag(precision)[:, None] * spread[chosen, None] / spread[chosen]
    baselines["floor"][chosen, PEER] = np.sqrt(regression**2 @ errors**2) / levels
    baselines["regression_row"][chosen] = np.arange(len(chosen))
    baselines["usual_peer_offset"][chosen] = regression @ values.mean(axis=0)
    return regression


@compiled
def rescale_all(baselines: Table) -> None:
    for baseline in baselines:
        rescale(baseline)


@compiled
def _replay(
    baselines: Table, holds: Table, regression: Floats, summaries: Floats, work: Workspace, out: Floats
) -> None:
    """Measure the baseline's own windows, as later ones will be measured."""
    for window in range(len(summaries)):
        measure(
            baselines,
            holds,
            regression,
            summaries[window],
            Workspace(out[window], work.levels, work.sorted_levels),
        )
        for baseline in baselines:
            if not baseline.missed_windows:
                follow(baseline)


def _set_scales(baselines: Table, deviations: Floats) -> None:
    # Grid channels have floors to cover their tails, so a trip in the baseline need not blind them.
    most = np.where(baselines["group"][:, None] == OTHER, np.inf, _MOST_SIGMAS * _robust_sigma(deviations))
    most[:, ROUGH] = np.inf
    baselines["variance"] = np.fmin(_spread(deviations), most) ** 2
    baselines["variance"][:, ROUGH] *= 2  # it is cut off at zero
    rescale_all(baselines)
    for usual, now, feature in (
        ("recent_level", "fast_mean", SHIFT),
        ("long_level", "smooth_mean", LEVEL),
        ("usual_peer_offset", "peer_offset", PEER),
    ):
        unit = baselines["peer_unit"] * baselines["peer_gain"] if feature == PEER else 1
        reach = _NORMAL_Z * baselines["scale"][:, feature] / unit
        baselines[usual] = np.clip(baselines[usual], baselines[now] - reach, baselines[now] + reach)


def fit_baselines(baselines: Table, pmus: Ints, summaries: Floats, fast: bool) -> Fit:
    """Fit `baselines` in place to `summaries` (windows, rows up to SHARE, channels)."""
    channels = len(baselines)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)  # a channel may have no values at all
        means = summaries[:, MEAN]
        means[:, np.isfinite(means).sum(axis=0) < max(LEAST_WINDOWS / 2, len(means) / 10)] = np.nan
        _set_levels(baselines, summaries, fast)
        _set_floors(baselines, means, pmus)
        _choose_peers(baselines, _robust_sigma(np.diff(means, axis=0)), pmus)
        regression = _fit_regression(baselines, means)
        baselines["peer_offset"] = baselines["usual_peer_offset"]
        rescale_all(baselines)

        summaries = summaries[min(_START_UP_WINDOWS, len(summaries) // LEAST_WINDOWS) :]
        deviations = np.zeros((len(summaries), channels, FEATURE_COUNT))
        _replay(
            baselines,
            np.zeros(channels, CHANNEL_HOLD),
            regression,
            summaries,
            Workspace.create(channels),
            deviations,
        )
        deviations[np.isnan(summaries[:, MEAN])] = np.nan
        _set_scales(baselines, deviations)
    z = np.nan_to_num(deviations / baselines["scale"])
    z[:, :, TONE] = 0
    return Fit(regression, z)
