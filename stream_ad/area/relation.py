"""How a neighbourhood's columns move together: a Gaussian model of their changes, learnt from their history.

Its precision matrix holds the ridge regression of every column on all the others.
"""

from functools import cached_property

import numpy as np
from msgspec import Struct

from stream_ad.area.changes import ANGLE, Columns, changes
from stream_ad.area.history import LEAST_BLOCKS, Member
from stream_ad.features.tick_means import BLOCK_TICKS
from stream_ad.records import Flags, Floats, Singles

# The blocks over which a change is taken. The first shows steps, and the last slow ramps.
LAGS = np.array([2, 4, 8, 13, 60])
# By measure, the noise that even a perfect simulation is taken to have: about a tenth of the best PMUs'.
_LEAST_NOISE = np.array([2e-5, 4e-6, 2e-4, 5e-5, 3e-3])
_RIDGES = np.array([1e-4, 1e-3, 1e-2, 0.1, 1.0])  # shares of each column's variance; held-out data choose
_FOLDS = 3
# Tuned on the ieee39 and wecc test grids:
_LEARNT_LAG_TICKS = 12
_EVENT_Z = 7.0  # a change this far out is left out of what is learnt
_EVENT_TICKS = 8  # and so are those that follow it
_LEAST_SCATTER = 0.07
_RECENT_TICKS = 20
_LEAST_PRESENT = 0.7  # of the ticks that the best columns have


class Relation(Struct, dict=True):
    members: list[Member]
    precision: np.ndarray  # (columns, columns); zero for those that were not learnt
    spread: np.ndarray  # (patterns,) the standard deviation of each one's own change
    scales: np.ndarray  # (lags, patterns) of the standardised residuals, on held-out data
    usual: np.ndarray  # (lags,) the squared Mahalanobis distance for each column, on held-out data
    jolts: tuple[
        float, float
    ]  # the median of that distance's cube root over a second, and its relative scatter
    levels: np.ndarray  # (columns,) their last values
    ticks: int  # that it was learnt from

    @cached_property
    def columns(self) -> Columns:
        return Columns.of(self.members)

    @cached_property
    def learnt(self) -> Flags:
        learnt: Flags = self.precision.diagonal() > 0
        return learnt

    @cached_property
    def weights(self) -> Floats:
        return residual_weights(self.precision, self.columns.patterns)


def residual_weights(precision: Floats, patterns: Floats) -> Floats:
    """(columns, patterns): from a change to how far each pattern is from its prediction, standardised."""
    pulls = precision @ patterns
    weights: Floats = pulls / np.sqrt(np.maximum((pulls * patterns).sum(axis=0), 1e-3))
    return weights


def freed(precision: Floats, directions: Floats) -> Floats:
    """The precision if the columns may also move by any amount along `directions` (columns, count)."""
    if not directions.size:
        return precision
    pulls = precision @ directions
    inner = directions.T @ pulls
    inner += np.diag(inner.diagonal() * 1e-11 + 1e-6)  # directions may repeat, or be free already
    return precision - pulls @ np.linalg.solve(inner, pulls.T)


def without(precision: Floats, columns: Flags) -> Floats:
    """The precision of the other columns alone."""
    if not columns.any():
        return precision
    rest: Floats = freed(precision, np.eye(len(columns))[:, columns]) * np.outer(~columns, ~columns)
    return rest


def learn(members: list[Member], means: Singles) -> Relation | None:
    """None if fewer than two PMUs have enough usable history."""
    columns = Columns.of(members)
    steps = changes(means, np.arange(len(means) - 1), np.arange(1, len(means)), columns.measures, ticks=1)
    last = means[len(means) - 1 - np.argmax(np.isfinite(means[::-1]), axis=0), np.arange(means.shape[1])]
    steps[columns.switched(means[1:], last)] = np.nan
    _carry_currents(steps, means[1:], last, columns)
    counts = np.isfinite(steps).sum(axis=0)
    # A column that is held at one value says nothing of its noise, and one that has gone need not be learnt.
    counts[2 * (np.diff(means, axis=0) == 0).sum(axis=0) > counts] = 0
    recent = np.isfinite(steps[-_RECENT_TICKS:]).sum(axis=0)
    counts[2 * recent < np.median(recent)] = 0
    kept = counts >= max(1, _LEAST_PRESENT * np.quantile(counts, 0.75))
    # One column's gaps cost all of them those ticks, so the worst go until half of the ticks are left.
    for worst in np.argsort(counts, kind="stable"):
        if 2 * np.isfinite(steps[:, kept]).all(axis=1).sum() >= counts.max():
            break
        kept[worst] = False
    if len(set(columns.owners[kept])) < 2:
        return None
    noise = _LEAST_NOISE[columns.measures[kept]]
    levels = _quiet_levels(steps[:, kept], noise)
    if len(levels) < (LEAST_BLOCKS - 1) * BLOCK_TICKS:
        return None
    lag = min(_LEARNT_LAG_TICKS, len(levels) // 8)
    samples, common, patterns = levels[lag:] - levels[:-lag], columns.common()[kept], columns.patterns[kept]
    variance = (samples**2).mean(axis=0) + noise**2
    folds = np.arange(len(levels)) * _FOLDS // len(levels)
    fits = [
        _Fit(samples[(folds[lag:] != it) & (folds[:-lag] != it)], variance, noise) for it in range(_FOLDS)
    ]
    ridge = _RIDGES[np.argmin(sum(fit.losses(samples[folds[lag:] == it]) for it, fit in enumerate(fits)))]
    held_out = [freed(fit.precision(ridge), common) for fit in fits]
    scales, usual = _calibrate(levels, folds, held_out, patterns)
    precision = np.zeros((len(kept), len(kept)))
    precision[np.ix_(kept, kept)] = freed(_Fit(samples, variance, noise).precision(ridge), common)
    spread = np.sqrt(((samples @ patterns) ** 2).mean(axis=0)) / np.maximum(patterns.sum(axis=0), 1)
    return Relation(
        members, precision, spread, scales, usual, _jolts(levels, folds, held_out), last, len(levels)
    )


def _carry_currents(steps: Floats, means: Singles, last: Singles, columns: Columns) -> None:
    """Turn each current's past steps into those that the same amperes would make of it today.

    Switching changes what a line carries far more than how that follows the loads.
    """
    for angle in np.flatnonzero(columns.magnitudes != np.arange(len(last))):
        magnitude = columns.magnitudes[angle]
        for voltage in np.flatnonzero(
            (columns.owners == columns.owners[angle]) & (columns.measures == ANGLE)
        )[:1]:
            turned = means[:, angle] - means[:, voltage] - (last[angle] - last[voltage])
            ratios = means[:, magnitude] / max(last[magnitude], 1e-30) * np.exp(1j * np.radians(turned))
            carried = (steps[:, magnitude] + 1j * np.radians(steps[:, angle])) * ratios
            known = np.isfinite(carried)
            steps[known, magnitude], steps[known, angle] = (
                carried[known].real,
                np.degrees(carried[known].imag),
            )


def _quiet_levels(steps: Floats, noise: Floats) -> Floats:
    """The columns' course with gaps and events cut out, so that switching teaches it nothing."""
    steps = steps[np.isfinite(steps).all(axis=1)]
    if len(steps) <= _EVENT_TICKS:
        return steps
    sizes = np.abs(steps)
    loud = (sizes > _EVENT_Z * (np.quantile(sizes, 0.68, axis=0) + noise)).any(axis=1)
    near = np.convolve(loud, np.ones(_EVENT_TICKS + 1))[1 : len(loud) + 1] > 0
    levels: Floats = steps[~near if 2 * near.sum() < len(near) else ~loud].cumsum(axis=0)
    return levels


class _Fit:
    def __init__(self, samples: Floats, variance: Floats, noise: Floats) -> None:
        scale = np.sqrt(variance)
        covariance = samples.T @ samples / len(samples) + np.diag(noise**2)
        self._values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
        self._vectors = vectors / scale[:, None]

    def losses(self, held_out: Floats) -> Floats:
        """The negative log likelihood under each of the ridges."""
        variances = self._values + _RIDGES[:, None]
        losses: Floats = (((held_out @ self._vectors) ** 2).mean(axis=0) / variances + np.log(variances)).sum(
            1
        )
        return losses

    def precision(self, ridge: float) -> Floats:
        precision: Floats = self._vectors / (self._values + ridge) @ self._vectors.T
        return precision


def _jolts(levels: Floats, folds: np.ndarray, precisions: list[Floats]) -> tuple[float, float]:
    """The cube root of a sum of squares is close to normal (Wilson and Hilferty, 1931)."""
    parts = [(levels[2:] - levels[:-2])[folds[2:] == it] for it in range(_FOLDS)]
    roots = [np.cbrt((part @ it * part).sum(axis=1)) for part, it in zip(parts, precisions, strict=True)]
    usual = max(float(np.median(np.hstack(roots))), 1e-6)
    scatter = np.quantile(np.hstack([it / max(np.median(it), 1e-6) for it in roots]), 0.84) - 1
    return usual, max(float(scatter), _LEAST_SCATTER)


def _calibrate(
    levels: Floats, folds: np.ndarray, precisions: list[Floats], patterns: Floats
) -> tuple[Floats, Floats]:
    """Each block is judged by the fit that has not seen it."""
    count = len(levels) // BLOCK_TICKS
    blocks = levels[: count * BLOCK_TICKS].reshape(count, BLOCK_TICKS, -1).mean(axis=1)
    fold = folds[BLOCK_TICKS // 2 :: BLOCK_TICKS][:count]
    weights = [residual_weights(precision, patterns) for precision in precisions]
    scales, usual = np.empty((len(LAGS), patterns.shape[1])), np.empty(len(LAGS))
    for row, lag in enumerate(LAGS):
        if row and count < 2 * lag:
            # Too long to measure: taken to grow like a random walk.
            growth = lag / LAGS[row - 1]
            scales[row], usual[row] = scales[row - 1] * np.sqrt(growth), usual[row - 1]
            continue
        moved = blocks[lag:] - blocks[:-lag]
        parts = [moved[fold[lag:] == it] for it in range(_FOLDS)]
        residuals = np.vstack([part @ it for part, it in zip(parts, weights, strict=True)])
        distances = np.hstack(
            [(part @ it * part).sum(axis=1) for part, it in zip(parts, precisions, strict=True)]
        )
        squares = (residuals**2).mean(axis=0)
        # Few samples may be calm by chance, so the other patterns' count as some more.
        samples = len(moved) / np.sqrt(lag)
        squares = np.maximum(squares, (samples * squares + 4 * np.median(squares)) / (samples + 4))
        scales[row] = np.maximum(np.sqrt(squares), scales[row - 1] if row else 0.3)
        usual[row] = max(np.median(distances) / levels.shape[1], usual[row - 1] if row else 0.1)
    return scales, usual
