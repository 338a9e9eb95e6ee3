"""Reads each channel's value from a record, and flags those that cannot be trusted."""

import math

import numpy as np

from stream_ad.compiled import Row, Table, compiled, table_type
from stream_ad.features.ordering import STAT
from stream_ad.records import Floats
from stream_ad.telemetry.roles import RADIAN_REACH

# A value's quality flag. Below MISSING it is still scored. A whole PMU is FROZEN, one channel STUCK.
FINE, FLAGGED, UNSYNCHRONISED, MISSING, IMPOSSIBLE, REJECTED, FROZEN, STUCK, RESCALED = range(9)
# How a value is read from a record.
PLAIN, FREQUENCY, MODULUS, ARGUMENT = range(4)

_LARGEST_VALUE = 1e18  # above this a number is a fill value, and its square leaves single precision
# Bits of IEEE C37.118.2's STAT: unusable values, an error of the PMU, and a lost clock or stamps by arrival.
_STAT_UNUSABLE, _STAT_ERROR, _STAT_NO_CLOCK, _STAT_LARGEST = 0x8000, 0x4000, 0x3000, 0xFFFF
_LONGEST_COUNT = 1 << 26
# Tuned on the coarsely rounded public recordings:
_LIVELY_MOVES = 30  # a channel can freeze only after it has been seen to move
_STUCK_RATIO = 8  # times its longest run of equal values so far
_LEAST_FROZEN_CHANNELS = 3  # fewer may all repeat by chance

CHANNEL_READING = table_type(
    column="i4",
    other_part="i4",  # column of the rest of a rectangular phasor, or -1
    stat_column="i4",
    pmu="i4",
    form="i4",
    stuck_records="i4",  # the fewest equal values in a row that count as stuck, or 0
    guessed_radians="i4",
    gain="f8",  # from the input's unit to the signal's
    reading="f8",
    last_usable="f8",
    value="f8",  # the reading times the gain, or NaN if it is unusable
    repeats="i4",
    longest_repeat="i4",
    moves="i4",
    flag="i4",
)
# For one record, how many of a PMU's channels there are, and how many of them are so.
PMU_TALLY = table_type(channels="i4", moved="i4", repeated="i4", lively="i4", zero="i4", frequencies="i4")


@compiled
def _status_flag(word: float) -> int:
    if not 0 < word <= _STAT_LARGEST:
        return FINE
    if int(word) & _STAT_UNUSABLE:
        return REJECTED
    return UNSYNCHRONISED if int(word) & _STAT_NO_CLOCK else FLAGGED if int(word) & _STAT_ERROR else FINE


@compiled
def _can_freeze(channel: Row) -> bool:
    return bool(channel.stuck_records and channel.moves == _LIVELY_MOVES and channel.reading != 0)


@compiled
def _read(channel: Row, record: Floats, flag: int) -> None:
    """Take one channel's value from a record, and judge it by itself."""
    reading = record[channel.column]
    if channel.form == MODULUS:
        reading = math.hypot(reading, record[channel.other_part])
    elif channel.form == ARGUMENT:
        reading = math.degrees(math.atan2(reading, record[channel.other_part]))
    if channel.stat_column >= 0:
        flag = max(flag, _status_flag(record[channel.stat_column]))
    # A PMU reports frequency 0 when it has none to report.
    if flag != REJECTED and (
        not abs(reading) < _LARGEST_VALUE or (channel.form == FREQUENCY and reading == 0)
    ):
        flag = MISSING
    channel.reading = reading
    if flag < MISSING:
        longest = max(channel.stuck_records, _STUCK_RATIO * channel.longest_repeat)
        stuck = channel.repeats and channel.repeats > longest
        if reading != channel.last_usable:
            if not stuck:
                channel.longest_repeat = max(channel.longest_repeat, channel.repeats)
            channel.repeats, channel.last_usable = 0, reading
            channel.moves = min(channel.moves + 1, _LIVELY_MOVES)
        else:
            channel.repeats = min(channel.repeats + 1, _LONGEST_COUNT)
            if stuck and _can_freeze(channel):
                flag = STUCK
    channel.flag = flag


@compiled
def _flag_whole_pmus(channels: Table, tallies: Table) -> None:
    """A PMU that repeats every value is frozen; one that sends only zeros has dropped out."""
    for tally in tallies:
        tally.channels = tally.repeated = tally.lively = tally.zero = tally.frequencies = 0
    for channel in channels:
        tally = tallies[channel.pmu]
        tally.channels += 1
        tally.repeated += channel.repeats > 0 and channel.flag != MISSING
        tally.lively += _can_freeze(channel)
        tally.zero += channel.reading == 0
        tally.frequencies += channel.form == FREQUENCY
    for channel in channels:
        tally = tallies[channel.pmu]
        if tally.zero == tally.channels and tally.frequencies:
            channel.flag = max(channel.flag, MISSING)
        elif tally.repeated == tally.channels >= _LEAST_FROZEN_CHANNELS and tally.lively:
            channel.flag = max(channel.flag, FROZEN)


@compiled
def _forget_radians(channels: Table) -> None:
    """An angle has left the reach of radians, so all that were taken for radians are degrees."""
    for channel in channels:
        if channel.guessed_radians:
            channel.guessed_radians, channel.gain, channel.flag = 0, 1.0, RESCALED


@compiled
def read_record(channels: Table, record: Floats, tallies: Table) -> None:
    """Leave each channel's value and flag in `channels`. `tallies` is scratch, with a row for each PMU."""
    still, too_wide = 0, False
    flag = _status_flag(record[STAT])
    for tally in tallies:
        tally.moved = 0
    for channel in channels:
        _read(channel, record, flag)
        if channel.repeats > 0 or channel.reading == 0:
            still += 1
        else:
            tallies[channel.pmu].moved = 1
        if channel.guessed_radians and channel.flag < MISSING and abs(channel.reading) > RADIAN_REACH:
            too_wide = True
    for pmu in range(len(tallies) if still >= 2 else 0):
        if not tallies[pmu].moved:
            _flag_whole_pmus(channels, tallies)
            break
    if too_wide:
        _forget_radians(channels)
    for channel in channels:
        channel.value = channel.reading * channel.gain if channel.flag < MISSING else np.nan
