"""How a neighbourhood's columns changed between two times, and the ways in which one PMU can be falsified."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np

from stream_ad.area.history import Member
from stream_ad.compiled import compiled
from stream_ad.features.tick_means import BLOCK_TICKS, Measure
from stream_ad.records import Flags, Floats, Ints, Singles

MEASURES: tuple[Measure, ...] = get_args(Measure)
FREQUENCY, VOLTAGE, ANGLE, CURRENT, CURRENT_ANGLE = range(len(MEASURES))
_MOST_RATIO = 5.0  # a magnitude that moves further has been switched on or off


class Columns(NamedTuple):
    """The columns of some PMUs side by side, and the patterns of falsification.

    A pattern is a set of one PMU's columns that are off by one amount. The first ones are the single columns.
    """

    measures: Ints
    owners: Ints
    patterns: Floats  # (columns, patterns) of 0 and 1
    leads: Ints  # each pattern's first column
    magnitudes: Ints  # for each column: that of its phasor's magnitude if it is a current's angle, or itself

    @classmethod
    def of(cls, members: Sequence[Member]) -> "Columns":
        columns = [column for member in members for column in member.columns]
        measures = np.array([MEASURES.index(column.measure) for column in columns])
        owners = np.repeat(np.arange(len(members)), [len(member.columns) for member in members])
        sets: dict[tuple[object, ...], list[int]] = {}
        for place in np.argsort(measures, kind="stable").tolist():
            owner, measure = owners[place], measures[place]
            sets.setdefault((owner, measure), []).append(place)
            if columns[place].phase_set:
                sets.setdefault((owner, measure, columns[place].phase_set), []).append(place)
            if measure in (ANGLE, CURRENT_ANGLE):
                sets.setdefault((owner, "clock"), []).append(place)
        singles = [(place,) for place in range(len(columns))]
        distinct = list(dict.fromkeys([*singles, *map(tuple, sets.values())]))
        patterns = np.zeros((len(columns), len(distinct)))
        for pattern, places in enumerate(distinct):
            patterns[places, pattern] = 1
        keys = [(owner, column.phasor) for owner, column in zip(owners.tolist(), columns, strict=True)]
        currents = {key: place for place, key in enumerate(keys) if measures[place] == CURRENT}
        magnitudes = [
            currents.get(key, at) if measures[at] == CURRENT_ANGLE else at for at, key in enumerate(keys)
        ]
        return cls(measures, owners, patterns, np.array([it[0] for it in distinct]), np.array(magnitudes))

    def switched(self, means: Singles, levels: Floats) -> Flags:
        """(ticks, columns): currents so far from `levels` that their line was opened or closed."""
        now, then = means[:, self.magnitudes], levels[self.magnitudes]
        far = (now * _MOST_RATIO < then) | (now > then * _MOST_RATIO)
        switched: Flags = far & (self.measures[self.magnitudes] == CURRENT)
        return switched

    def common(self) -> Floats:
        """(columns, 2): all angles turn together, and all frequencies move together, by any amount."""
        return (
            np.column_stack([np.isin(self.measures, (ANGLE, CURRENT_ANGLE)), self.measures == FREQUENCY])
            * 1.0
        )


@compiled
def _add_change(before: Singles, after: Singles, measures: Ints, weight: float, change: Floats) -> None:
    """Between two ticks: magnitudes as shares, and angles and frequencies less what they have in common."""
    across = along = common_hz = 0.0
    frequencies = 0
    for column in range(len(measures)):
        difference = float(after[column]) - float(before[column])
        if np.isfinite(difference):
            if measures[column] == ANGLE:
                across += np.sin(np.radians(difference))
                along += np.cos(np.radians(difference))
            elif measures[column] == FREQUENCY:
                common_hz += difference
                frequencies += 1
    turn = np.degrees(np.arctan2(across, along)) if across or along else np.nan
    for column in range(len(measures)):
        old, new = float(before[column]), float(after[column])
        if measures[column] == FREQUENCY:
            moved = new - old - common_hz / max(frequencies, 1)
        elif measures[column] == VOLTAGE or measures[column] == CURRENT:
            moved = np.log(new / old) if 0 < old < new * _MOST_RATIO < old * _MOST_RATIO**2 else np.nan
        else:
            moved = new - old - turn
            moved -= 360 * np.rint(moved / 360)
        change[column] += weight * moved


@compiled
def _mean_changes(
    means: Singles, befores: Ints, afters: Ints, ticks: int, measures: Ints, changes: Floats
) -> None:
    for row in range(len(changes)):
        for tick in range(ticks):
            _add_change(
                means[befores[row] + tick], means[afters[row] + tick], measures, 1 / ticks, changes[row]
            )


def changes(means: Singles, befores: Ints, afters: Ints, measures: Ints, ticks: int = BLOCK_TICKS) -> Floats:
    """(pairs, columns): from the `ticks` rows of `means` at each of `befores`, to those at `afters`."""
    moved = np.zeros((len(afters), len(measures)))
    _mean_changes(means, befores, afters, ticks, measures, moved)
    return moved


def change_between(before: Singles, after: Singles, measures: Ints) -> Floats:
    """From one block to another."""
    change: Floats = changes(np.vstack([before, after]), np.array([0]), np.array([BLOCK_TICKS]), measures)[0]
    return change
