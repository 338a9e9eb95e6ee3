"""How much an event matters. A channel's size is its change over the least that alerts.

A tap or a capacitor moves the voltage and the reactive power. A trip moves the active power and the angles at
once, and a loss of generation or load then moves the frequency. The sizes lie between the largest routine
operations and the smallest real events on the ANDES grids, except where a standard is named.
"""

import math

import numpy as np

from stream_ad.compiled import Row, Table, compiled, table_type
from stream_ad.features.power import line_to_mw
from stream_ad.features.trends import (
    ACTIVE,
    CURRENT,
    FREQUENCY,
    LEAD_ANGLE,
    PHASE_ANGLE,
    VOLTAGE,
)
from stream_ad.records import Floats

VOLTAGE_STEP = 0.035  # just above the 3% that IEC 61000-3-7 allows a planned switching
FREQUENCY_HZ, FREQUENCY_S = 0.025, 3.0  # within this time, and more with the root of a longer one
ANGLE_JUMP_DEG = 0.35
PHASE_STEP_DEG = 2.0  # of one phase against another, which is an unbalance of over 1%
POWER_STEP_MW, POWER_STEP_S = 100.0, 10.0  # over a longer time, no plant ramps at this pace
CURRENT_TURN_DEG = 15.0  # while all else stands still, which no switching does
ALERT_NOISES = 12  # whatever its size, a change must stand this far out of the channel's own movement
FREQUENCY_NOISES = 18  # a small grid's frequency moves more with each switching, and more by itself too
# Loads follow the voltage, so a step of it moves the angle and the frequency by up to this much for each 1%.
_DEG_PER_PERCENT, _HZ_PER_PERCENT = 0.2, 0.12
_LOST_SHARE = 0.05  # of a flow, at which it is lost
_LOST_SIZE = 2.0
_LEAST_POWER_FACTOR = 0.3  # below this a flow is a capacitor's or a reactor's own, which is switched daily
_ROUTINE_FLOW_SIZE = 0.5  # that a flow's change approaches, where its megawatts are not known

CHANNEL_CHANGE = table_type(
    before="f8",
    extreme="f8",
    after="f8",
    severity="f8",  # 0 if it did not move
    mw="f8",  # the change of a line's active power; NaN if unknown
    lost="i4",
    scale="f8",  # `trends.base_level` and `trends.noise_of`, at the onset
    noise="f8",
)


@compiled
def _power(trend: Row, current: float, levels: Floats) -> tuple[float, float]:
    """A line's active and apparent power, in its channels' units. Without angles they are the same."""
    voltage, own, voltages = trend.line[0], trend.line[1], trend.line[2]
    apparent = current * levels[voltage] if voltage >= 0 else current
    if not trend.has_angles:
        return apparent, apparent
    lag = (levels[own] if own >= 0 else 0.0) - (levels[voltages] if voltages >= 0 else 0.0)
    return apparent * math.cos(math.radians(lag)), apparent


@compiled
def _flow_size(trend: Row, change: Row, changes: Table, least_mw: float) -> float:
    was, is_now, was_apparent, to_mw = change.before, change.after, change.before, trend.units[0]
    if trend.quantity == CURRENT:
        was, was_apparent = _power(trend, change.before, changes["before"])
        is_now, apparent = _power(trend, change.after, changes["after"])
        if math.isnan(was + is_now):  # a dead phasor has no angle
            was, is_now = (was_apparent, apparent) if math.isnan(was) else (was, math.copysign(apparent, was))
        known = trend.line[0] >= 0
        to_mw = line_to_mw(trend.units[0], trend.units[1], changes[trend.line[0]].before) if known else np.nan
    share = abs(change.extreme - change.before) / max(change.scale, abs(change.extreme))
    size: float = _ROUTINE_FLOW_SIZE * min(share, 1.0)
    if (
        trend.quantity in (CURRENT, ACTIVE)
        and abs(change.after - change.before) > ALERT_NOISES * change.noise
    ):
        gone = abs(is_now) < _LOST_SHARE * abs(was) and abs(change.after) < abs(change.before) / 2
        if gone and abs(was) >= _LEAST_POWER_FACTOR * abs(was_apparent):
            change.lost, size = 1, _LOST_SIZE
        mw = (is_now - was) * to_mw
        if not math.isnan(mw):
            change.mw, size = mw, max(size, abs(mw) / least_mw)
    return size


@compiled
def _frequency_size(change: Row, event: Row, strictness: float) -> float:
    moved = change.after - change.before
    against = max(0.0, -math.copysign(1.0, moved) * event.voltage_step)
    least = strictness * FREQUENCY_HZ + 100 * against * _HZ_PER_PERCENT
    lasting = math.sqrt(max(1.0, event.lasted_s / FREQUENCY_S))
    return float(abs(moved) / (lasting * max(least, FREQUENCY_NOISES * change.noise)))


@compiled
def size_of(trend: Row, changes: Table, channel: int, event: Row, strictness: float) -> float:
    """`strictness` multiplies the sizes that alert."""
    change = changes[channel]
    moved, noise = abs(change.extreme - change.before), ALERT_NOISES * change.noise
    if trend.quantity == FREQUENCY:
        return _frequency_size(change, event, strictness)
    if trend.quantity == VOLTAGE:
        return float(moved / max(strictness * VOLTAGE_STEP * max(change.scale, change.extreme / 2), noise))
    if trend.quantity == LEAD_ANGLE:
        return float(
            moved
            / max(strictness * ANGLE_JUMP_DEG + 100 * abs(event.voltage_step) * _DEG_PER_PERCENT, noise / 2)
        )
    if trend.quantity == PHASE_ANGLE:
        return float(moved / max(strictness * PHASE_STEP_DEG, noise))
    if trend.base_channel >= 0:
        least_mw = strictness * POWER_STEP_MW * max(1.0, event.lasted_s / POWER_STEP_S)
        return _flow_size(trend, change, changes, least_mw)
    if event.moved_channels == 1:
        return float(moved / max(strictness * CURRENT_TURN_DEG, noise))
    return float(_ROUTINE_FLOW_SIZE * min(moved, 180.0) / 360)
