"""Limits in engineering units. They need no baseline, and never move with it."""

import cmath
import math
from collections.abc import Sequence

import numpy as np

from stream_ad.compiled import Row, Table, compiled, table_type
from stream_ad.features.power import is_angle, is_unbalance_part, phase_sets
from stream_ad.features.signals import OWN_ANGLE
from stream_ad.features.summary import END, HIGH, LOW, MEAN, RECORD_NOISE, START
from stream_ad.records import Floats, Ints
from stream_ad.telemetry.channel import Channel

FREQUENCY_BAND_HZ = 0.2  # the largest steady-state deviation in Continental Europe: EU 2017/1485, annex III
VOLTAGE_BAND = 0.10  # EN 50160
ROCOF_HZ_PER_S = 1.0  # over half a second, at which British generators may trip: ENA G99
UNBALANCE = 0.02  # negative over positive sequence: EN 50160
NOMINAL_HZ = (50.0, 60.0)
WORSE = 1.2  # an open alert is revised when it has grown by this much

_NEAR_NOMINAL_HZ = 5.0
_DELAY_S = 1.0  # protection has cleared a fault by then, and what is left is a state
_RESET_S, _RESET_SHARE = 5.0, 0.9  # back within this much of the band for this long, as a relay drops out
STEADY_NOISE = 0.015  # no grid's voltage changes by this share from one record to the next, all the time
_NO_ANGLE = -2
_TURN = cmath.exp(2j * math.pi / 3)

# What a limit watches.
FREQUENCY_LIMIT, VOLTAGE_LIMIT, ROCOF_LIMIT, UNBALANCE_LIMIT, MAP_LIMIT = range(5)

LIMIT = table_type(
    # What it is:
    quantity="i4",
    channels=("i4", 3),  # the watched one; or the three phases; or the positive and the negative sequence
    angles=("i4", 3),  # of the phases. -1 is the PMU's lead
    reference="f8",  # nominal, or else the first level seen; NaN until then
    low="f8",  # NaN until the reference sets it
    high="f8",
    delay_windows="i4",
    reset_windows="i4",
    # What it found:
    side="i4",  # -1 or 1 while passed
    windows="i4",  # in a row beyond it, or back within it
    before="f8",
    extreme="f8",
    start="f8",
    end="f8",
    severity="f8",
    told_severity="f8",
)


def _quantity(channel: Channel) -> int | None:
    if channel.role in ("frequency", "rocof"):
        return FREQUENCY_LIMIT if channel.role == "frequency" else ROCOF_LIMIT
    if is_angle(channel):
        return None
    if channel.quantity == "voltage" and not is_unbalance_part(channel):
        return VOLTAGE_LIMIT
    return None if channel.low is None and channel.high is None else MAP_LIMIT


def _channel_limit(place: int, channel: Channel, quantity: int) -> dict[str, object]:
    given = {"reference": channel.nominal, "low": channel.low, "high": channel.high}
    defaults: dict[str, object] = {}
    if quantity == ROCOF_LIMIT:
        defaults = {"reference": 0.0, "low": -ROCOF_HZ_PER_S, "high": ROCOF_HZ_PER_S, "delay_windows": 1}
    elif quantity == MAP_LIMIT:
        both = channel.low is not None and channel.high is not None
        middle = ((channel.low or 0.0) + (channel.high or 0.0)) / 2 if both else 0.0
        defaults = {"reference": middle, "low": -np.inf, "high": np.inf}
    stated = {field: value for field, value in given.items() if value is not None}
    return {"quantity": quantity, "channels": (place, -1, -1)} | defaults | stated


def _unbalance_limits(channels: Sequence[Channel], forms: Ints) -> list[dict[str, object]]:
    limits = []
    for phases in phase_sets(channels):
        limit: dict[str, object] = {
            "quantity": UNBALANCE_LIMIT,
            "reference": 0.0,
            "low": -np.inf,
            "high": UNBALANCE,
        }
        if {"a", "b", "c"} <= phases.keys():
            three = [phases[phase] for phase in "abc"]
            angles = [
                _NO_ANGLE if it.angle < 0 else it.angle if forms[it.angle] == OWN_ANGLE else -1
                for it in three
            ]
            limits.append(limit | {"channels": [it.magnitude for it in three], "angles": angles})
        elif {"positive", "negative"} <= phases.keys():
            limits.append(
                limit | {"channels": (phases["positive"].magnitude, phases["negative"].magnitude, -1)}
            )
    return limits


def wire_limits(channels: Sequence[Channel], forms: Ints, window_s: float) -> Table:
    rows = [
        _channel_limit(place, channel, quantity)
        for place, channel in enumerate(channels)
        if (quantity := _quantity(channel)) is not None
    ] + _unbalance_limits(channels, forms)
    limits = np.zeros(len(rows), LIMIT)
    limits["reference"] = limits["low"] = limits["high"] = limits["before"] = np.nan
    limits["delay_windows"] = math.ceil(_DELAY_S / window_s - 1e-6)
    limits["reset_windows"] = math.ceil(_RESET_S / window_s - 1e-6)
    for limit, row in zip(limits, rows, strict=True):
        for field, value in row.items():
            limit[field] = value
    return limits


@compiled
def _unbalance(limit: Row, means: Floats) -> float:
    """Without angles, the phases are taken to lie 120 degrees apart."""
    if limit.channels[2] < 0:
        return float(means[limit.channels[1]] / means[limit.channels[0]])
    forward = backward = 0j
    for phase in range(3):
        angle = limit.angles[phase]
        degrees = means[angle] if angle >= 0 else 0.0
        if min(limit.angles[0], limit.angles[1], limit.angles[2]) == _NO_ANGLE:
            degrees = -120.0 * phase
        voltage = means[limit.channels[phase]] * cmath.exp(1j * math.radians(degrees))
        forward, backward = forward * _TURN + voltage, backward / _TURN + voltage
    # Either order of the phases may be the positive sequence.
    return min(abs(forward), abs(backward)) / max(abs(forward), abs(backward), 1e-30)


@compiled
def _is_steady(summary: Floats) -> bool:
    """Whether a voltage is that of a live bus, and measured well enough for a limit."""
    return bool(
        summary[RECORD_NOISE] < STEADY_NOISE * summary[MEAN]
        and summary[LOW] > (1 - VOLTAGE_BAND) * summary[HIGH]
    )


@compiled
def _settle(limit: Row, value: float, summary: Floats) -> None:
    """Set what the map left open from the first usable value."""
    if math.isnan(limit.reference):
        if limit.quantity == VOLTAGE_LIMIT and _is_steady(summary):
            limit.reference = value
        for nominal in NOMINAL_HZ:
            if limit.quantity == FREQUENCY_LIMIT and abs(value - nominal) < _NEAR_NOMINAL_HZ:
                limit.reference = nominal
    band = FREQUENCY_BAND_HZ if limit.quantity == FREQUENCY_LIMIT else VOLTAGE_BAND * limit.reference
    limit.low = limit.reference - band if math.isnan(limit.low) else limit.low
    limit.high = limit.reference + band if math.isnan(limit.high) else limit.high


@compiled
def _severity(limit: Row, value: float, side: int) -> float:
    """The distance from the reference, over that of the limit."""
    edge = limit.high if side > 0 else limit.low
    band = (
        abs(edge - limit.reference)
        if edge != limit.reference and not math.isnan(limit.reference)
        else abs(edge)
    )
    return float(1 + side * (value - edge) / (band if band else 1.0))


@compiled
def _update(limit: Row, value: float, times: Floats) -> bool:
    side = -1 if value < limit.low else 1 if value > limit.high else 0
    if limit.side and side == -limit.side:  # through the whole band at once
        limit.side = limit.windows = 0
    if not limit.side:
        if not side:
            limit.windows, limit.before = 0, value
            return False
        if not limit.windows or side * (limit.extreme - value) < 0:
            limit.extreme = value
        limit.start = limit.start if limit.windows else times[START]
        limit.windows += 1
        if limit.windows < limit.delay_windows:
            return False
        limit.side, limit.windows, limit.told_severity = side, 0, 0.0
    if side:
        limit.end = times[END]
        limit.extreme = value if side * (value - limit.extreme) > 0 else limit.extreme
        limit.severity = _severity(limit, limit.extreme, side)
    limit.windows = limit.windows + 1 if _severity(limit, value, limit.side) < _RESET_SHARE else 0
    if limit.windows >= limit.reset_windows:
        limit.side, limit.windows, limit.before = 0, 0, value
        return True
    if limit.severity > WORSE * limit.told_severity:
        limit.told_severity = limit.severity
        return True
    return False


@compiled
def update_limits(limits: Table, summary: Floats, times: Floats) -> bool:
    """Returns whether a limit has been passed, has been passed much further, or holds again."""
    changed, means = False, summary[MEAN]
    for limit in limits:
        first = summary[:, limit.channels[0]]
        if limit.quantity == UNBALANCE_LIMIT:
            value = _unbalance(limit, means) if _is_steady(first) else np.nan
        elif limit.quantity == ROCOF_LIMIT and not first[RECORD_NOISE] < limit.high - limit.low:
            value = np.nan  # a second derivative of a poor signal is all noise
        else:
            value = means[limit.channels[0]]
        if not math.isnan(value):
            if math.isnan(limit.low + limit.reference) or math.isnan(limit.high):
                _settle(limit, value, first)
            changed |= _update(limit, value, times)
    return changed
