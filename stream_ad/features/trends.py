"""Where each grid channel has just been and how much it moves by itself, from which an onset is told.

This learns within seconds and uses no baseline, so that an event within the baseline is seen like any other.
"""

import math
from collections.abc import Sequence

import numpy as np

from stream_ad.compiled import Row, Table, compiled, table_type
from stream_ad.features.power import (
    is_angle,
    is_unbalance_part,
    line_units,
    lines,
    main_voltages,
    power_to_mw,
)
from stream_ad.features.signals import OWN_ANGLE
from stream_ad.features.summary import HIGH, HIGHEST_LEVEL, JUMP, LOW, MEAN, RECORD_NOISE, SCALE
from stream_ad.records import Floats, Ints
from stream_ad.telemetry.channel import Channel

# What a channel tells of an event. A lead angle counts by its jump.
IGNORED, FREQUENCY, VOLTAGE, CURRENT, ACTIVE, REACTIVE, LEAD_ANGLE, PHASE_ANGLE, CURRENT_ANGLE = range(9)
# The least change that begins an event, for each of those: hertz, shares of the level, and degrees. The
# voltage's is a third of the smallest usual tap, so that a step in the middle of a window still shows.
_LEAST_CHANGE = (math.inf, 0.005, 0.002, 0.03, 0.03, 0.03, 0.2, 0.25, 3.0)

ONSET_NOISES = 6  # normal noise passes this about once in a week of windows
_RECENT_WINDOWS = 4  # 2 s of a PMU, over which a lost generator pulls the frequency well down
_NOISE_WINDOWS = 120  # long enough to hold some swells of the slowest modes
_SWING_WINDOWS, _SWING_SHARE = 12, 0.5  # a sinusoid peaks at 1.6 times its mean size, and an onset at 3
_WARM_UP_WINDOWS = 8
_OUTLIER_NOISES = 3  # a larger change counts as this much in the noise
_PEAK_FADING = 0.9  # a window; a ring-down with 5% damping at 0.7 Hz fades as fast
_RECORD_NOISES = 5  # an extreme that lies less than this from its window's mean is noise
_LONGEST_GAP_WINDOWS = 120  # after a minute unseen, a change is no onset
LIGHT_SHARE = 0.2  # a channel is judged against this share of its highest level at least

CHANNEL_TREND = table_type(
    # What the channel is:
    quantity="i4",
    pmu="i4",
    base_channel="i4",  # the channel whose level its changes are shares of, or -1
    line=("i4", 3),  # of a current: its voltage, its own angle and the voltage's. -1 is none, or the lead
    has_angles="i4",
    units=("f8", 2),  # of a current: `line_units`. Of a power: the factor to MW
    # What it did:
    windows="f8",  # behind `noise`
    missed_windows="f8",
    highest_level="f8",
    scale="f8",  # what undoes its changes of scale
    recent="f8",
    earlier="f8",  # `recent`, a window ago
    noise="f8",  # the mean size of `change`
    swing="f8",  # the same of the last seconds, which a growing oscillation raises first
    peak="f8",  # the largest size of `change`, fading
    change="f8",  # of this window from `recent`
    least="f8",  # the change that makes an onset now
)


def _quantity(channel: Channel, form: int, has_jumps: bool) -> int:
    if channel.role == "frequency":
        return FREQUENCY
    if channel.role == "power":
        return REACTIVE if channel.power == "reactive" else ACTIVE
    if not is_angle(channel):
        return {"voltage": VOLTAGE, "current": CURRENT}.get(channel.quantity, IGNORED)
    if is_unbalance_part(channel):
        return IGNORED
    if form == OWN_ANGLE:
        return PHASE_ANGLE if channel.quantity == "voltage" else CURRENT_ANGLE
    return LEAD_ANGLE if has_jumps and channel.quantity != "current" else IGNORED


def wire_trends(channels: Sequence[Channel], forms: Ints, pmus: Ints, has_jumps: bool) -> Table:
    trends, voltages = np.zeros(len(channels), CHANNEL_TREND), main_voltages(channels)
    trends["pmu"], trends["base_channel"], trends["line"], trends["units"] = pmus, -1, -1, np.nan
    trends["recent"], trends["earlier"], trends["scale"] = np.nan, np.nan, 1.0
    for place, (trend, channel) in enumerate(zip(trends, channels, strict=True)):
        trend["quantity"] = quantity = _quantity(channel, forms[place], has_jumps)
        if quantity in (VOLTAGE, CURRENT, ACTIVE, REACTIVE):
            trend["base_channel"], trend["units"] = place, power_to_mw(channel)
        if is_unbalance_part(channel):
            if quantity == VOLTAGE and channel.pmu in voltages:
                trend["base_channel"] = voltages[channel.pmu].magnitude
            else:
                trend["quantity"] = IGNORED
    for current, voltage in lines(channels):
        trend = trends[current.magnitude]
        angles = [it if it >= 0 and forms[it] == OWN_ANGLE else -1 for it in (current.angle, voltage.angle)]
        trend["line"], trend["has_angles"] = (
            (voltage.magnitude, *angles),
            min(current.angle, voltage.angle) >= 0,
        )
        trend["units"] = line_units(channels[voltage.magnitude], channels[current.magnitude])
    return trends


@compiled
def base_level(trends: Table, channel: int) -> float:
    """What a channel's changes are shares of, or 1 where they count in its own unit."""
    base = trends[channel].base_channel
    if base < 0:
        return 1.0
    return float(max(abs(trends[base].earlier), LIGHT_SHARE * trends[base].highest_level))


@compiled
def noise_of(trend: Row) -> float:
    """Widened while it rests on few windows, and for the way that it may have gone unseen."""
    unsure = 1 + _WARM_UP_WINDOWS / max(trend.windows, 1.0)
    return float(
        max(trend.noise * unsure, _SWING_SHARE * trend.swing)
        * math.sqrt(1 + trend.missed_windows / _RECENT_WINDOWS)
    )


@compiled
def furthest(summary: Floats, level: float) -> float:
    """The value in a channel's window that lies furthest from `level`, less the records' noise."""
    mean: float = summary[MEAN]
    extreme: float = summary[LOW] if level - summary[LOW] > summary[HIGH] - level else summary[HIGH]
    return extreme if abs(extreme - mean) > _RECORD_NOISES * summary[RECORD_NOISE] else mean


@compiled
def measure_changes(trends: Table, summary: Floats) -> None:
    for channel in range(len(trends)):
        trend = trends[channel]
        trend.highest_level, trend.scale = summary[HIGHEST_LEVEL, channel], summary[SCALE, channel]
        if trend.quantity == IGNORED:
            continue
        value = summary[JUMP if trend.quantity == LEAD_ANGLE else MEAN, channel]
        if trend.quantity == LEAD_ANGLE:
            trend.recent = trend.earlier = trend.missed_windows = 0.0
        elif not math.isnan(value) and (
            math.isnan(trend.recent) or trend.missed_windows > _LONGEST_GAP_WINDOWS
        ):
            trend.recent = trend.earlier = value
            value, trend.missed_windows = np.nan, -1.0
        trend.change, trend.least = value - trend.recent, np.inf
        if trend.windows >= _WARM_UP_WINDOWS:
            least = _LEAST_CHANGE[trend.quantity] * base_level(trends, channel)
            trend.least = max(least, ONSET_NOISES * noise_of(trend), 1e-30)


@compiled
def follow_trends(trends: Table) -> None:
    for trend in trends:
        size = abs(trend.change)
        if trend.quantity == IGNORED:
            continue
        if math.isnan(size):
            trend.missed_windows += 1
            continue
        # After a step the channel goes on from its new level.
        stepped = size > trend.least or trend.missed_windows >= _RECENT_WINDOWS
        trend.earlier = trend.recent
        trend.recent += trend.change if stepped else trend.change / _RECENT_WINDOWS
        trend.swing += (size - trend.swing) / _SWING_WINDOWS
        trend.peak = max(size, _PEAK_FADING * trend.peak)
        trend.windows, trend.missed_windows = trend.windows + 1, 0.0
        usual = min(size, _OUTLIER_NOISES * trend.least / ONSET_NOISES)
        trend.noise += (usual - trend.noise) / min(trend.windows, _NOISE_WINDOWS)
