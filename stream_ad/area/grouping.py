"""Which PMUs are on one synchronous grid, and which of those are neighbours."""

from collections.abc import Sequence

import numpy as np

from stream_ad.area.history import LEARNT_BLOCKS, LEAST_BLOCKS, Histories, Member, gather
from stream_ad.features.tick_means import BLOCK_TICKS, TICK_S
from stream_ad.records import Flags, Floats, Ints

MOST_PMUS, _MOST_COLUMNS = 24, 144  # in a neighbourhood; its cost grows with the square of its columns
# Between two PMUs of one grid. The public recordings and the test grids lie far inside these:
_LEVEL_CORRELATION, _CHANGE_CORRELATION, _MOST_OFFSET_HZ = 0.9, 0.7, 0.003
_CHANCE = 0.01  # that any two unrelated PMUs are linked, before the levels are looked at
_PAIRS_A_PASS = 1 << 20


class Courses:
    """What some PMUs did over the blocks before `end`, as far as grouping needs it."""

    def __init__(self, members: Sequence[Member], end: int, histories: Histories, blocks: int) -> None:
        self.members, first = members, end - min(blocks, LEARNT_BLOCKS)
        ticks = (end - first) * BLOCK_TICKS
        self._hz, self._volts = np.full((2, len(members), ticks), np.nan)
        for row, member in enumerate(members):
            means = gather(histories, [member], first, end).astype(float)
            usable = np.isfinite(means).sum(axis=0) >= min(LEAST_BLOCKS - 1, blocks) * BLOCK_TICKS
            own = {
                it.measure: means[:, at] for at, it in reversed(list(enumerate(member.columns))) if usable[at]
            }
            if "frequency" in own and 45 < (level := np.nanmedian(own["frequency"])) < 65:
                self._hz[row] = own["frequency"] - (50 if level < 55 else 60)
            elif "voltage-angle" in own:
                turns = (np.diff(own["voltage-angle"]) + 180) % 360 - 180
                self._hz[row, 1:-1] = (turns[1:] + turns[:-1]) / (2 * 360 * TICK_S)
            if "voltage" in own:
                self._volts[row] = own["voltage"]
        self._has_hz = np.isfinite(self._hz).any(axis=1)
        self._sources = np.unique([member.pmu.source for member in members], return_inverse=True)[1]

    def links(self, rows: Ints) -> Flags:
        """(rows, members): whether they are on one grid and one clock."""
        parts = np.array_split(rows, 1 + len(rows) * len(self.members) // _PAIRS_A_PASS)
        return np.vstack([self._links(part) for part in parts])

    def _links(self, rows: Ints) -> Flags:
        hz, changes = self._hz, _changes(self._hz)
        level, offset = _correlation(hz[rows], hz)
        change = _correlation(changes[rows], changes)[0]
        linked: Flags = (level > _LEVEL_CORRELATION) & (
            change > self._beyond_chance(changes, rows, _CHANGE_CORRELATION)
        )
        linked &= np.abs(offset) < _MOST_OFFSET_HZ
        # A clock that is off by a second or more matches the other's earlier or later course better.
        for shift in (-3, 3):
            linked &= ~(_correlation(changes[rows], np.roll(changes, shift, axis=1))[0] > change)
        # Without a frequency, only the voltages or a shared source can tell.
        blind = ~(self._has_hz[rows, None] & self._has_hz)
        if blind.any():
            volts = _changes(self._volts)
            alike = _correlation(volts[rows], volts)[0] > self._beyond_chance(volts, rows, _LEVEL_CORRELATION)
            linked |= blind & (alike | (self._sources[rows, None] == self._sources))
        return linked

    def _beyond_chance(self, changes: Floats, rows: Ints, least: float) -> Floats:
        """Among many pairs of short courses some match by chance, so it takes more (Fisher's z)."""
        blocks = np.isfinite(changes).sum(axis=1) / BLOCK_TICKS
        freedom = np.maximum(np.minimum(blocks[rows, None], blocks) - 3, 0.5)
        z = np.sqrt(2 * np.log(len(blocks) ** 2 / 2 / _CHANCE))
        correlations: Floats = np.maximum(np.tanh(z / np.sqrt(freedom)), least)
        return correlations

    def shapes(self) -> Floats:
        """(members, features) of unit length, and alike for PMUs that are electrically close."""
        shapes = np.nan_to_num(np.hstack([_unit(_changes(self._volts)), _unit(_local(self._hz))]))
        return _unit(shapes)


def _changes(courses: Floats) -> Floats:
    """Of means over a block, which leave out most of the swings between a grid's regions."""
    means = np.mean([courses[:, tick : tick - BLOCK_TICKS] for tick in range(BLOCK_TICKS)], axis=0)
    changes: Floats = means[:, BLOCK_TICKS:] - means[:, :-BLOCK_TICKS]
    return changes


def _local(hz: Floats) -> Floats:
    known = np.isfinite(hz)
    local: Floats = hz - np.nansum(hz, axis=0) / np.maximum(known.sum(axis=0), 1)
    return local


def _unit(rows: Floats) -> Floats:
    unit: Floats = rows / np.maximum(np.sqrt(np.nansum(rows**2, axis=1, keepdims=True)), 1e-30)
    return unit


def _correlation(some: Floats, others: Floats) -> tuple[Floats, Floats]:
    """Of each pair of rows where both have values, and the difference of their means; NaN for too few."""
    here, there = np.isfinite(some) * 1.0, np.isfinite(others).T * 1.0
    x, y = np.nan_to_num(some), np.nan_to_num(others).T
    count = here @ there
    count[count < 2 * BLOCK_TICKS] = np.nan
    mean_x, mean_y = x @ there / count, here @ y / count
    variances = (x**2 @ there / count - mean_x**2) * (here @ y**2 / count - mean_y**2)
    spread = np.sqrt(np.where(variances > 1e-30, variances, np.nan))
    return (x @ y / count - mean_x * mean_y) / spread, mean_x - mean_y


def components(links: Flags) -> list[Ints]:
    """The sets that are linked, directly or through others."""
    left, sets = np.ones(len(links), bool), []
    for first in range(len(links)):
        found = frontier = np.flatnonzero(left[first : first + 1]) + first
        while len(frontier):
            left[frontier] = False
            frontier = np.flatnonzero(links[frontier].any(axis=0) & left)
            found = np.concatenate([found, frontier])
        sets += [np.sort(found)] if len(found) else []
    return sets


def divided(rows: Ints, members: Sequence[Member], shapes: Floats) -> list[Ints]:
    """Halved along the way in which they differ most, until each part is small enough."""
    columns = sum(len(members[row].columns) for row in rows)
    if len(rows) < 6 or (len(rows) <= MOST_PMUS and columns <= _MOST_COLUMNS):
        return [rows]
    centred = shapes[rows] - shapes[rows].mean(axis=0)
    places = centred @ centred[np.argmax((centred**2).sum(axis=1))]
    for _ in range(12):  # power iteration, since only the first principal component is wanted
        places = centred @ (places @ centred)
        places /= max(np.abs(places).max(), 1e-30)
    order = np.argsort(places, kind="stable")
    # At the widest gap near the middle, so that the PMUs of one station stay together.
    least = max(3, len(rows) // 3)
    cut = least + int(np.argmax(np.diff(places[order])[least - 1 : len(rows) - least]))
    return [
        part for half in (order[:cut], order[cut:]) for part in divided(np.sort(rows[half]), members, shapes)
    ]
