"""From a record's values to signals that stand still on a healthy grid, with unusable values removed."""

import math
from collections.abc import Sequence

import numpy as np

from stream_ad.compiled import Row, Table, compiled
from stream_ad.features.clock import STAT
from stream_ad.records import Floats, Ints
from stream_ad.telemetry.roles import RADIAN_REACH, Channel, phasor_name

# What a channel becomes. Off nominal every angle turns, so angles count only against other angles.
PLAIN, FREQUENCY, LEAD_ANGLE, LONE_ANGLE, OWN_ANGLE = range(5)
# Why a value is in doubt. A flagged value is still scored. A whole PMU is FROZEN, one channel STUCK.
FINE, FLAGGED, MISSING, REJECTED, FROZEN, STUCK, RESCALED = range(7)

LIVELY_MOVES = 30  # a channel can freeze only after it has been seen to move
LARGEST_VALUE = 1e18  # above this a number is a fill value, and its square leaves single precision

SIGNAL = np.dtype(
    [
        ("column", "i4"),
        ("other_part", "i4"),  # column of the rest of a rectangular phasor, or -1
        ("stat_column", "i4"),
        ("pmu", "i4"),
        ("form", "i4"),
        ("lead", "i4"),  # the angle that an OWN_ANGLE counts against
        ("can_freeze", "i4"),  # the fewest equal values in a row that count as frozen, or 0
        ("guessed_radians", "i4"),
        ("to_degrees", "f8"),
        ("reading", "f8"),
        ("last_usable", "f8"),
        ("value", "f8"),
        ("previous", "f8"),  # of an angle: its last signal, or its last value if it is a lone one
        ("repeats", "i4"),
        ("longest_repeat", "i4"),
        ("moves", "i4"),
        ("doubt", "i4"),
    ]
)


def is_angle(channel: Channel) -> bool:
    return channel.role in ("angle", "imaginary")


def is_measured(channel: Channel) -> bool:
    return channel.role not in ("status", "identifier")


def wire_signals(channels: Sequence[Channel], step_s: float) -> Table:
    """One row for each measured channel."""
    columns = [column for column, channel in enumerate(channels) if is_measured(channel)]
    measured = [channels[column] for column in columns]
    pmus = {pmu: index for index, pmu in enumerate(dict.fromkeys(channel.pmu for channel in measured))}
    stats = {
        channel.pmu: column
        for column, channel in enumerate(channels)
        if channel.role == "status" and channel.name.lower().endswith(("stat", "status"))
    }
    parts: dict[tuple[str, str], int] = {
        (it.role, phasor_name(it.name)): column for column, it in enumerate(channels)
    }
    angles = sorted(
        (index for index, channel in enumerate(measured) if is_angle(channel)),
        key=lambda index: ("voltage", "", "current").index(measured[index].quantity),
    )
    leads = {measured[index].pmu: index for index in reversed(angles)}

    signals = np.zeros(len(measured), SIGNAL)
    signals["column"] = columns
    signals["reading"] = signals["previous"] = np.nan
    for index, (signal, channel) in enumerate(zip(signals, measured, strict=True)):
        other_role = {"real": "imaginary", "imaginary": "real"}.get(channel.role)
        signal["other_part"] = parts.get((other_role, phasor_name(channel.name)), -1) if other_role else -1
        signal["stat_column"] = stats.get(channel.pmu, -1)
        signal["pmu"] = pmus[channel.pmu]
        radians = channel.role == "angle" and channel.unit.lower().startswith("rad")
        signal["to_degrees"] = 180 / math.pi if radians else 1.0
        signal["guessed_radians"] = radians and "rad" not in channel.name.lower()
        if channel.role == "frequency" or channel.quantity == "voltage":
            signal["can_freeze"] = max(20, round(10 / step_s))
        if channel.role == "frequency":
            signal["form"] = FREQUENCY
        elif is_angle(channel):
            signal["lead"] = lead = leads[channel.pmu]
            signal["form"] = OWN_ANGLE if lead != index else LEAD_ANGLE if len(leads) > 1 else LONE_ANGLE
    return signals


@compiled
def wrap(degrees: float) -> float:
    return degrees - 360.0 * math.floor(degrees / 360.0 + 0.5) if abs(degrees) > 180.0 else degrees


@compiled
def _doubt_by_status(word: float) -> int:
    if not 0x2000 <= word <= 0xFFFF:
        return FINE
    return REJECTED if word >= 0x8000 else FLAGGED


@compiled
def _read(signal: Row, record: Floats, doubt: int) -> None:
    """Take one channel's value from a record, and judge it by itself."""
    reading = record[signal.column]
    if signal.other_part >= 0:
        other = record[signal.other_part]
        reading = (
            math.hypot(reading, other) if signal.form == PLAIN else math.degrees(math.atan2(reading, other))
        )
    if signal.stat_column >= 0:
        doubt = max(doubt, _doubt_by_status(record[signal.stat_column]))
    # A PMU reports frequency 0 when it has none to report.
    if doubt != REJECTED and (
        not abs(reading) < LARGEST_VALUE or (signal.form == FREQUENCY and reading == 0)
    ):
        doubt = MISSING
    if doubt < MISSING:
        frozen = signal.repeats and signal.repeats > max(signal.can_freeze, 8 * signal.longest_repeat)
        if reading != signal.last_usable:
            if not frozen:
                signal.longest_repeat = max(signal.longest_repeat, signal.repeats)
            signal.repeats, signal.last_usable = 0, reading
            signal.moves = min(signal.moves + 1, LIVELY_MOVES)
        else:
            signal.repeats = min(signal.repeats + 1, 1 << 26)
            if frozen and signal.can_freeze and signal.moves == LIVELY_MOVES and reading != 0:
                doubt = STUCK
    signal.reading = reading
    signal.doubt = doubt


@compiled
def _doubt_whole_pmus(signals: Row, tally: Floats) -> None:
    """A PMU that repeats every value is frozen; one that sends only zeros has dropped out."""
    tally[:] = 0.0
    for signal in signals:
        tally[signal.pmu, 0] += 1
        tally[signal.pmu, 1] += signal.repeats > 0 and signal.doubt != MISSING
        tally[signal.pmu, 2] += signal.can_freeze > 0 and signal.moves == LIVELY_MOVES and signal.reading != 0
        tally[signal.pmu, 3] += signal.reading == 0
        tally[signal.pmu, 4] += signal.form == FREQUENCY
    for signal in signals:
        channels = tally[signal.pmu, 0]
        if tally[signal.pmu, 3] == channels and tally[signal.pmu, 4]:
            signal.doubt = max(signal.doubt, MISSING)
        elif tally[signal.pmu, 1] == channels and channels >= 3 and tally[signal.pmu, 2]:
            signal.doubt = max(signal.doubt, FROZEN)


@compiled
def _reference_angle(signals: Row, leads: Ints) -> float:
    """The turn that the PMUs share. It needs no one of them, and one that jumps does not drag it."""
    centre = np.nan
    for attempt in range(5):
        total, weights, furthest = 0.0, 0.0, 0.0
        for lead in leads:
            turn = signals[lead].value - signals[lead].previous
            if not math.isnan(turn):
                centre = turn if math.isnan(centre) else centre
                offset = wrap(turn - centre)
                weight = 1.0 if attempt == 0 else 1.0 / (1.0 + offset * offset)
                total += weight * offset
                weights += weight
                furthest = max(furthest, abs(offset))
        centre += total / weights
        if furthest < 1.0:
            break
    if math.isnan(centre):
        for lead in leads:
            centre = signals[lead].value if math.isnan(centre) else centre
    return centre


@compiled
def _forget_radians(signals: Row) -> None:
    """An angle has left the reach of radians, so all that were taken for radians are degrees."""
    for signal in signals:
        if signal.guessed_radians:
            signal.guessed_radians, signal.to_degrees, signal.previous = 0, 1.0, np.nan
            signal.doubt = RESCALED


@compiled
def read_record(signals: Row, record: Floats, leads: Ints, tally: Floats) -> float:
    """Judge one record's values, and leave each channel's doubt in `signals`. Returns the reference angle.

    `leads` are the rows of the lead angles, and `tally` is (PMUs, 5) of scratch.
    """
    suspects, too_wide = 0, False
    doubt = _doubt_by_status(record[STAT])
    for pmu in range(len(tally)):
        tally[pmu, 0] = 0.0
    for signal in signals:
        _read(signal, record, doubt)
        if signal.repeats > 0 or signal.reading == 0:
            suspects += 1
        else:
            tally[signal.pmu, 0] = 1.0
        if signal.guessed_radians and signal.doubt < MISSING and abs(signal.reading) > RADIAN_REACH:
            too_wide = True
    for pmu in range(len(tally) if suspects >= 2 else 0):
        if not tally[pmu, 0]:  # none of its channels has moved
            _doubt_whole_pmus(signals, tally)
            break
    if too_wide:
        _forget_radians(signals)
    for signal in signals:
        signal.value = signal.reading * signal.to_degrees if signal.doubt < MISSING else np.nan
    return _reference_angle(signals, leads) if len(leads) else 0.0


@compiled
def signal_value(signals: Row, signal: Row, reference: float, step_s: float) -> float:
    """One channel's signal in the record that was read last."""
    value: float = signal.value
    if signal.form == LONE_ANGLE:
        value, signal.previous = wrap(value - signal.previous) / (360.0 * step_s), value
    elif signal.form >= LEAD_ANGLE:
        value -= reference if signal.form == LEAD_ANGLE else signals[signal.lead].value
        if not math.isnan(value):
            start = 0.0 if math.isnan(signal.previous) else signal.previous
            value = signal.previous = start + wrap(value - start)
    return value


@compiled
def survey_signals(signals: Row, leads: Ints) -> tuple[int, int]:
    """List the lead angles, and count them and the PMUs."""
    count = pmus = 0
    for index in range(len(signals)):
        leads[count] = index
        count += signals[index].form == LEAD_ANGLE
        pmus = max(pmus, signals[index].pmu + 1)
    return count, pmus
