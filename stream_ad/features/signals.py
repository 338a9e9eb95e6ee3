"""From values to signals, which stand still on a healthy grid.

Off nominal frequency every angle turns, so an angle counts only against other angles.
"""

import math

import numpy as np

from stream_ad.compiled import Row, Table, compiled, table_type
from stream_ad.features.quality import RESCALED
from stream_ad.records import Ints

# A PMU's lead angle counts against the turn that the source's PMUs share, or by its rate of turn if the PMU
# is alone. Its other angles count against the lead.
LEVEL_FORM, LEAD_ANGLE, LONE_ANGLE, OWN_ANGLE = range(4)

_REFERENCE_PASSES = 5  # of a reweighted mean, which has converged by then
_AGREED_DEG = 1.0  # no healthy PMU turns this much more than the others from one record to the next

CHANNEL_SIGNAL = table_type(
    form="i4",
    lead="i4",  # the angle that an OWN_ANGLE counts against
    previous="f8",  # of an angle: its last signal, or its last value if it is a lone one
)


@compiled
def wrap(degrees: float) -> float:
    return degrees - 360.0 * math.floor(degrees / 360.0 + 0.5) if abs(degrees) > 180.0 else degrees


@compiled
def reference_angle(readings: Table, signals: Table, leads: Ints) -> float:
    """The turn that the PMUs share. It needs no one of them, and one that jumps does not drag it."""
    centre = np.nan
    for attempt in range(_REFERENCE_PASSES):
        total, weights, furthest = 0.0, 0.0, 0.0
        for lead in leads:
            turn = readings[lead].value - signals[lead].previous
            if not math.isnan(turn):
                centre = turn if math.isnan(centre) else centre
                offset = wrap(turn - centre)
                weight = 1.0 if attempt == 0 else 1.0 / (1.0 + offset * offset)
                total += weight * offset
                weights += weight
                furthest = max(furthest, abs(offset))
        if weights:
            centre += total / weights
        if furthest < _AGREED_DEG:
            break
    if math.isnan(centre):
        for lead in leads:
            centre = readings[lead].value if math.isnan(centre) else centre
    return centre


@compiled
def signal_value(readings: Table, reading: Row, signal: Row, reference: float, step_s: float) -> float:
    """One channel's signal in the record that was read last."""
    value: float = reading.value
    if signal.form == LEVEL_FORM:
        return value
    if reading.flag == RESCALED:
        signal.previous = np.nan
    if signal.form == LONE_ANGLE:
        value, signal.previous = wrap(value - signal.previous) / (360.0 * step_s), value
    else:
        value -= reference if signal.form == LEAD_ANGLE else readings[signal.lead].value
        if not math.isnan(value):
            start = 0.0 if math.isnan(signal.previous) else signal.previous
            value = signal.previous = start + wrap(value - start)
    return value
