"""Each PMU's event: it begins with an onset, grows, and ends when the PMU's signals have settled."""

import math
from typing import NamedTuple

import numpy as np

from stream_ad.compiled import Row, Table, compiled, table_type
from stream_ad.features.importance import size_of
from stream_ad.features.limits import WORSE
from stream_ad.features.summary import END, JUMP, MEAN, START
from stream_ad.features.trends import LEAD_ANGLE, VOLTAGE, base_level, furthest, noise_of
from stream_ad.records import Floats

OPEN, FINISHED = range(2)  # a PMU's rows: its present event, and one that ended in this window

# In windows, and tuned on the ANDES grids:
_SETTLED = 6  # without a change of half an onset's size
_LONGEST = 60  # what still moves after half a minute is noise, or an oscillation
_STEP = 2  # in which the voltage has made its step
_SAME_ROUTINE, _SAME_ALERT = 3, 6  # in which a further jolt is part of it, like a fault's clearing
_RECOVERY = 240  # in which a return to the level before an alert is its end, and no new alert
_JOLT_PEAKS = 2.5  # a change that stands this far above the ring-down is a new onset
_MOVED_NOISES = 4

PMU_EVENT = table_type(
    active="i4",
    onset="i8",  # the window's number
    start="f8",
    end="f8",
    lasted_s="f8",
    settled_windows="i4",
    voltage_step="f8",  # as a share
    severity="f8",
    told_severity="f8",
    moved_channels="i4",
    # Of the present window:
    began="i4",
    jolted="i4",
    moving="i4",
    witnessed="i4",  # it has a channel besides its lead angle, and 2 if one of those moved
)
CHANNEL_ORIGIN = table_type(
    former="f8",  # its level before its last alert, and the window until which that counts
    former_until="i8",
    jumped="f8",  # a lead angle's jump in the last window, should a witness come a window late
)


class EventState(NamedTuple):
    trends: Table
    origins: Table
    events: Table  # (2, PMUs)
    changes: Table  # (2, channels)


@compiled
def _note_movement(state: EventState, summary: Floats) -> None:
    events = state.events[OPEN]
    for event in events:
        event.began = event.jolted = event.moving = event.witnessed = 0
    for channel in range(len(state.trends)):
        trend = state.trends[channel]
        event, size = events[trend.pmu], abs(trend.change)
        if not trend.quantity or math.isnan(size):
            continue
        if size > trend.least / 2:
            event.moving = 1
            event.began |= size > trend.least
            event.jolted |= size > max(trend.least, _JOLT_PEAKS * trend.peak)
        if trend.quantity != LEAD_ANGLE:
            reach = abs(furthest(summary[:, channel], trend.recent) - trend.recent)
            event.witnessed = max(event.witnessed, 1 + (reach > _MOVED_NOISES * noise_of(trend)))


@compiled
def _finish(state: EventState, pmu: int, window: int) -> None:
    event = state.events[OPEN, pmu]
    state.events[FINISHED, pmu] = event
    event.active = 0
    for channel in range(len(state.trends)):
        trend, change, origin = state.trends[channel], state.changes[OPEN, channel], state.origins[channel]
        if trend.pmu == pmu:
            state.changes[FINISHED, channel] = change
            if event.severity >= 1:
                origin.former, origin.former_until = change.before, window + _RECOVERY


@compiled
def _begin(state: EventState, pmu: int, window: int, start: float) -> None:
    event = state.events[OPEN, pmu]
    event.active, event.onset, event.start, event.end = 1, window, start, start
    event.voltage_step = event.severity = event.told_severity = event.lasted_s = 0.0
    for channel in range(len(state.trends)):
        trend, change = state.trends[channel], state.changes[OPEN, channel]
        if trend.pmu == pmu:
            # The window before may hold the first records of the change, unless that was an earlier event's.
            before = trend.recent if state.events[FINISHED, pmu].active else trend.earlier
            change.before = change.extreme = change.after = before
            change.severity, change.mw, change.lost = 0.0, np.nan, 0
            change.scale, change.noise = base_level(state.trends, channel), noise_of(trend)


@compiled
def _follow_levels(state: EventState, summary: Floats, window: int) -> None:
    for channel in range(len(state.trends)):
        trend, change, origin = state.trends[channel], state.changes[OPEN, channel], state.origins[channel]
        event = state.events[OPEN, trend.pmu]
        if trend.quantity == LEAD_ANGLE:
            # An angle that jumps while all else stands still is a clock that has jumped.
            jump = summary[JUMP, channel] if summary[JUMP, channel] > trend.least else 0.0
            if event.active and event.witnessed != 1:
                change.extreme = max(change.extreme, jump, origin.jumped)
            origin.jumped = jump if event.witnessed == 1 else 0.0
        elif event.active and trend.quantity:
            change.after = summary[MEAN, channel]
            extreme = furthest(summary[:, channel], change.before)
            if abs(extreme - change.before) > abs(change.extreme - change.before):
                change.extreme = extreme
            if trend.quantity == VOLTAGE and window - event.onset < _STEP:
                step = (change.after - change.before) / change.scale
                event.voltage_step = step if abs(step) > abs(event.voltage_step) else event.voltage_step


@compiled
def _is_recovery(change: Row, origin: Row, window: int) -> bool:
    """Whether a channel is on its way back to where it was before its last alert."""
    way = origin.former - change.before
    return bool(window < origin.former_until and way and 0 < (change.extreme - change.before) / way < WORSE)


@compiled
def _has_moved(trend: Row, change: Row) -> bool:
    return bool(
        trend.quantity
        and trend.least < np.inf
        and abs(change.extreme - change.before) > _MOVED_NOISES * change.noise
    )


@compiled
def _weigh(state: EventState, window: int, strictness: float) -> None:
    changes, events = state.changes[OPEN], state.events[OPEN]
    for event in events:
        event.moved_channels = 0
    for channel in range(len(state.trends)):
        events[state.trends[channel].pmu].moved_channels += _has_moved(
            state.trends[channel], changes[channel]
        )
    for channel in range(len(state.trends)):
        trend, change, origin = state.trends[channel], changes[channel], state.origins[channel]
        event = events[trend.pmu]
        if event.active and _has_moved(trend, change) and not math.isnan(change.after):
            size = size_of(trend, changes, channel, event, strictness)
            if _is_recovery(change, origin, window):
                size = min(size, 1 / WORSE)
            change.severity = max(change.severity, size)
            event.severity = max(event.severity, size)


@compiled
def update_events(state: EventState, summary: Floats, times: Floats, source: Row) -> bool:
    """Returns whether an event has ended, has come to matter, or has grown much."""
    window = source.windows
    _note_movement(state, summary)
    stop = active = False
    for pmu in range(state.events.shape[1]):
        event = state.events[OPEN, pmu]
        state.events[FINISHED, pmu].active = 0
        if event.active:
            event.settled_windows = 0 if event.moving else event.settled_windows + 1
            age = window - event.onset
            event.began = event.jolted and age > (_SAME_ALERT if event.severity >= 1 else _SAME_ROUTINE)
            if event.began or event.settled_windows >= _SETTLED or age >= _LONGEST:
                _finish(state, pmu, window)
                stop = True
        if event.began:
            _begin(state, pmu, window, times[START])
        if event.active:
            active, event.lasted_s = True, (window - event.onset + 1) * source.window_s
            if event.moving:
                event.end, event.settled_windows = times[END], 0
    _follow_levels(state, summary, window)
    if active:
        _weigh(state, window, source.strictness)
        for event in state.events[OPEN]:
            if event.active and event.severity >= max(1.0, WORSE * event.told_severity):
                event.told_severity, stop = event.severity, True
    return stop
