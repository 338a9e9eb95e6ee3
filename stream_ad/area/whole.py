"""Falsifications of all of a PMU's channels at once: data of another time, and data of another PMU."""

from collections.abc import Iterable

import numpy as np

from stream_ad.area.changes import (
    ANGLE,
    CURRENT,
    CURRENT_ANGLE,
    FREQUENCY,
    VOLTAGE,
    Columns,
    change_between,
    changes,
)
from stream_ad.area.history import Histories, Member, Pmu, gather
from stream_ad.features.tick_means import BLOCK_TICKS
from stream_ad.records import Flags, Floats, Singles

# By measure: more than a calm grid moves in some seconds.
_AMBIENT = np.array([0.01, 0.003, 0.5, 0.06, 6.0])
_JUMP = 2.0  # times that
# Degrees in 4 s, which is 0.7 mHz. A replay is off by the grid's own wander, some millihertz.
_LEAST_SLIP_DEG = 1.0
_LEAST_TURN_DEG = 0.05  # in a tick
_LEAST_REACH_DEG, _LASTING_SHARE = 5.0, 0.7  # in all, and of its turning that is left in means over a block
_SLIP_RATIO = 10.0  # to the other PMUs' typical one
# By measure: a PMU that has moved further than this may really have been cut off from the grid.
_ISLANDED = np.array([0.1, 0.02, np.inf, 0.3, np.inf])


def _against_most(change: Floats, columns: Columns) -> Floats:
    """With the angles taken against their median, which one PMU cannot move."""
    angles = change[(columns.measures == ANGLE) & np.isfinite(change)]
    if len(angles) < 3:
        return change
    middle = np.sort(angles)[len(angles) // 2]
    turning = (columns.measures == ANGLE) | (columns.measures == CURRENT_ANGLE)
    return np.where(turning, (change - middle + 180) % 360 - 180, change)


def slips(change: Floats, columns: Columns) -> list[int]:
    """The members whose angles have turned against the others'."""
    angles = np.flatnonzero((columns.measures == ANGLE) & np.isfinite(change))
    owners, places = np.unique(columns.owners[angles], return_index=True)
    if len(owners) < 2:
        return []
    turned = _against_most(change, columns)[angles[places]]
    if len(owners) == 2:
        turned = np.array([turned[0] - turned[1], 0.0])
    least = max(_LEAST_SLIP_DEG, _SLIP_RATIO * np.sort(np.abs(turned))[(len(turned) - 1) // 2])
    slipping: list[int] = owners[np.abs(turned) > least].tolist()
    return slipping


def keeps_turning(means: Singles, columns: Columns, angle: int, onset: int) -> bool:
    """Whether an angle has moved in most ticks since `onset`, and did not before. A few steps may be real."""
    ticks = np.arange(len(means))
    steps = changes(means, ticks[:-1], ticks[1:], columns.measures, ticks=1)
    turns = np.nan_to_num([_against_most(step, columns)[angle] for step in steps])
    usual, now = np.median(np.abs(turns[:onset])), np.median(np.abs(turns[onset:]))
    # An oscillation moves it in every tick too, but takes it nowhere.
    lasting = np.median(np.abs(np.convolve(turns[onset:], np.ones(BLOCK_TICKS) / BLOCK_TICKS, "valid")))
    goes_far = np.ptp(turns[onset:].cumsum()) > _LEAST_REACH_DEG and lasting > _LASTING_SHARE * now
    return bool(goes_far and now > max(_LEAST_TURN_DEG, _SLIP_RATIO * usual))


def may_be_islanded(change: Floats, columns: Columns, own: Flags) -> bool:
    lost = np.isnan(change) & np.isin(columns.measures, (VOLTAGE, FREQUENCY))
    return bool((own & (lost | (np.abs(change) > _ISLANDED[columns.measures]))).any())


def is_ambient(change: Floats, columns: Columns, ignored: Flags) -> bool:
    """Whether the other columns have moved by less than half of what a calm grid may."""
    sizes = np.abs(_against_most(change, columns)) / _AMBIENT[columns.measures]
    return not (sizes[~ignored & (columns.measures != FREQUENCY)] > 0.5).any()


def jumps(change: Floats, columns: Columns) -> dict[int, int]:
    """The members that have moved far, each with the column that shows it best."""
    sizes = np.nan_to_num(np.abs(_against_most(change, columns)) / _AMBIENT[columns.measures])
    sizes[columns.measures == FREQUENCY] = 0
    far = np.flatnonzero(sizes > _JUMP)
    return {int(columns.owners[column]): int(column) for column in far[np.argsort(sizes[far], kind="stable")]}


def may_have_swapped(member: Member, before: int, after: int, histories: Histories) -> list[Member]:
    """The PMUs of each source that went from this one's new magnitudes to its old ones, for all it shows.

    Every lone trip asks this of the whole fleet, so all sources are compared at once.
    """
    sources = sorted(histories)
    old, new = (np.concatenate([histories[it].last_tick(at) for it in sources]) for at in (before, after))
    starts = np.cumsum([0, *(len(histories[it].columns) for it in sources[:-1])])
    own, possible = histories[member.pmu.source], np.ones(len(sources), bool)
    for place, measure in zip(member.places, Columns.of([member]).measures, strict=True):
        if measure in (VOLTAGE, CURRENT):
            was, now, share = own.last_tick(before)[place], own.last_tick(after)[place], _AMBIENT[measure]
            differs = np.abs(new - was) > _JUMP * share * np.abs(was)
            differs |= np.abs(old - now) > _JUMP * share * np.abs(now)
            possible &= np.logical_or.reduceat(~differs, starts)
    return [
        Member.of(Pmu(sources[it], name), histories[sources[it]])
        for it in np.flatnonzero(possible)
        for name in histories[sources[it]].pmus()
    ]


def swapped_with(
    member: Member, others: Iterable[Member], before: int, after: int, histories: Histories
) -> Member | None:
    """The PMU that now has this one's earlier values, while this one has its."""
    kinds, own = [column.measure for column in member.columns], Columns.of([member]).measures
    measures, sized = np.tile(own, 2), np.flatnonzero((own == VOLTAGE) | (own == CURRENT))
    earlier = gather(histories, [member], before, before + 1)[-1, sized]
    for other in others:
        if other.pmu == member.pmu or [column.measure for column in other.columns] != kinds:
            continue
        taken_over = gather(histories, [other], after, after + 1)[-1, sized]
        if (np.abs(taken_over - earlier) > _JUMP * _AMBIENT[own[sized]] * earlier).any():
            continue
        pair = [member, other]
        old, new = gather(histories, pair, before, before + 1), gather(histories, pair, after, after + 1)
        crossed = change_between(old, np.roll(new, len(kinds), axis=1), measures)
        known = np.isfinite(old + np.roll(new, len(kinds), axis=1)).all(axis=0)
        straight = np.abs(change_between(old, new, measures)) / _AMBIENT[measures]
        # Two lines of one bus can really hand their load over, so their currents' sizes prove nothing.
        apart = ~(straight <= _JUMP) & known
        proven = apart[np.isin(measures, (VOLTAGE, ANGLE, CURRENT_ANGLE))].any()
        if proven and 2 * known.sum() > len(known) and (np.abs(crossed) < _AMBIENT[measures])[known].all():
            return other
    return None
