"""Tells of each PMU's events: all of them to the event log, and those that matter as alerts at once."""

import math
from typing import Any, NamedTuple

import numpy as np

from stream_ad.detect.series import wording
from stream_ad.detect.series.tracking import Look, Monitor, Tracked
from stream_ad.diagnosis.event_type import event_type
from stream_ad.diagnosis.history import pmu_samples
from stream_ad.diagnosis.steps import LEAD_IN_S, READ_AFTER_S, read_event
from stream_ad.features import trends
from stream_ad.features.acceptance import settle_levels
from stream_ad.features.events import FINISHED, OPEN
from stream_ad.features.extractor import NEVER, Extractor
from stream_ad.features.limits import WORSE
from stream_ad.findings import EventReading
from stream_ad.records import Accept, Event, Measured, episode_id

_ANGLES = (trends.LEAD_ANGLE, trends.CURRENT_ANGLE)
_CAUSES = {trends.FREQUENCY: "frequency", trends.VOLTAGE: "voltage", trends.PHASE_ANGLE: "voltage"}
_PLAIN_SHARE = 0.05  # of an angle's size, from which a channel that says it more plainly leads instead
_LOST_VOLTAGE = 0.05  # EN 50160 calls this an interruption
_TOLD_MW = 1.0


class Account(NamedTuple):
    """What one PMU's event did."""

    channels: list[int]  # those that moved, the leading one first
    measured: Measured
    cause: str
    summary: str


def _ranked(extractor: Extractor, row: int, pmu: int) -> list[int]:
    sizes, quantities = extractor.grid.changes["severity"][row], extractor.grid.trends["quantity"]
    moved = np.flatnonzero((extractor.grid.trends["pmu"] == pmu) & (sizes > 0)).tolist()
    moved.sort(key=lambda channel: (-sizes[channel], extractor.channels[channel].name))
    plain = (
        it for it in moved if quantities[it] not in _ANGLES and sizes[it] >= _PLAIN_SHARE * sizes[moved[0]]
    )
    lead = next(plain, None)
    return moved if lead is None else [lead, *(channel for channel in moved if channel != lead)]


def account(look: Look, row: int, pmu: int) -> Account | None:
    """None if nothing but a clock moved. `row` is OPEN or FINISHED."""
    extractor = look.extractor
    channels, changes = _ranked(extractor, row, pmu), extractor.grid.changes[row]
    if not channels:
        return None
    lead, quantities = channels[0], extractor.grid.trends["quantity"]
    measured = wording.measured(extractor, lead, changes["before"][lead], changes["extreme"][lead])
    dead = (
        quantities[lead] == trends.VOLTAGE
        and changes["after"][lead] < _LOST_VOLTAGE * changes["before"][lead]
    )
    if quantities[lead] == trends.LEAD_ANGLE:
        measured = Measured(measured.channel, "deg", 0.0, measured.extreme)
        clauses = [f"{measured.channel} jumped by {measured.extreme:.3g} deg"]
    elif dead or changes["lost"][lead]:
        clauses = [f"{measured.channel} was lost: it fell {wording.from_to(measured)}"]
    else:
        clauses = [f"{measured.channel} {wording.moved(extractor, lead, measured)}"]
    jumps = [changes["extreme"][it] for it in channels[1:] if quantities[it] == trends.LEAD_ANGLE]
    clauses += [
        f"the voltage angle jumped by {jump:.2g} deg"
        for jump in jumps
        if changes["severity"][channels].max() >= 1
    ]
    line = max(channels, key=lambda it: abs(np.nan_to_num(changes["mw"][it])))
    if abs(mw := float(changes["mw"][line])) >= _TOLD_MW and quantities[line] == trends.CURRENT:
        clauses.append(
            f"the power on {extractor.channels[line].name} changed by {wording.figure(abs(mw))} MW"
        )
    return Account(
        channels, measured, _CAUSES.get(quantities[lead], "flow"), f"{look.source}: {'; '.join(clauses)}."
    )


class EventAlert(Tracked, kw_only=True):
    pmu: int
    read_at: list[int] = []  # the windows at which it is still to be read for the diagnosis


class Events(Monitor):
    open: list[EventAlert] = []
    aside: list[EventAlert] = []
    unread: list[EventAlert] = []  # closed, but their ring-down is still to be read

    @property
    def due(self) -> int:
        """They settle by themselves, so only their readings are ever due."""
        return min((it.read_at[0] for it in (*self.open, *self.unread) if it.read_at), default=NEVER)

    def accept(self, act: Accept, look: Look) -> None:
        """An event's new level becomes the baseline anyway."""

    def shelve(self, look: Look) -> None:
        self.close_all(look)
        self._read_closed(look)
        look.extractor.grid.end_events()

    def inspect(self, look: Look) -> None:
        events = look.extractor.grid.events
        for pmu in np.flatnonzero(events["active"][FINISHED]).tolist():
            self._finish(look, pmu)
        for pmu in np.flatnonzero((events["active"][OPEN] > 0) & (events["severity"][OPEN] >= 1)).tolist():
            alert = self._alert_of(pmu)
            if alert is None or events["severity"][OPEN, pmu] >= WORSE * alert.episode.severity - 1e-3:
                self._tell(look, OPEN, pmu)
        for alert in (*self.open, *self.unread):
            if alert.read_at and alert.read_at[0] <= look.extractor.window:
                _read(look, alert)
                alert.send(look)
        self.unread = [alert for alert in self.unread if alert.read_at]

    def _read_closed(self, look: Look, pmu: int | None = None, until: float = math.inf) -> None:
        """Give them their last reading now, as what comes next is no part of them."""
        for alert in self.unread:
            if pmu in (None, alert.pmu) and alert.read_at:
                _read(look, alert, until)
                alert.read_at = []
                alert.send(look)

    def release(self, tracked: EventAlert, look: Look) -> None:
        self.unread += [tracked] if tracked.read_at else []

    def report_open(self, look: Look) -> None:
        self._read_closed(look)
        for alert in self.open:
            if alert.read_at:
                _read(look, alert)
        for pmu in np.flatnonzero(look.extractor.grid.events["active"][OPEN]).tolist():
            if self._alert_of(pmu):
                self._tell(look, OPEN, pmu)
            if told := account(look, OPEN, pmu):
                _log(look, look.extractor.grid.events[OPEN, pmu], told, pmu)

    def _alert_of(self, pmu: int) -> EventAlert | None:
        return next((alert for alert in self.open if alert.pmu == pmu), None)

    def _tell(self, look: Look, row: int, pmu: int) -> None:
        event, told, alert = (
            look.extractor.grid.events[row, pmu],
            account(look, row, pmu),
            self._alert_of(pmu),
        )
        assert told
        if alert is None:
            location = look.location(told.channels)
            episode = look.new_episode("disturbance", float(event["start"]), location[0], location=location)
            alert = EventAlert(episode=episode, channels=[], onset=int(event["onset"]), pmu=pmu)
            window_s = look.extractor.shape.window_s
            alert.read_at = sorted({alert.onset + math.ceil(it / window_s) for it in READ_AFTER_S})
            self._read_closed(look, pmu, episode.start)
            self.open.append(alert)
            alert.revise(cause=told.cause)  # it stays, or the desk would take a revision for another trouble
        alert.channels = told.channels
        alert.trace(look, told.channels)
        alert.revise(channels=look.names(told.channels), measured=told.measured, summary=told.summary)
        alert.revise(end=float(event["end"]), severity=float(event["severity"]))
        if row == FINISHED:
            self.close(alert, look)
        else:
            alert.send(look)

    def _finish(self, look: Look, pmu: int) -> None:
        extractor, event = look.extractor, look.extractor.grid.events[FINISHED, pmu]
        told = account(look, FINISHED, pmu)
        if told is None:
            return
        if event["severity"] >= 1:
            self._tell(look, FINISHED, pmu)
        _log(look, event, told, pmu)
        if extractor.fitted:
            settle_levels(extractor, told.channels)
        else:
            _unlearn(extractor, event, told.channels)


def _reading(look: Look, pmu: int, onset: int, start: float, until: float = math.inf) -> EventReading | None:
    extractor = look.extractor
    windows = extractor.window - onset + 3 + math.ceil(LEAD_IN_S / extractor.shape.window_s)
    (samples,) = pmu_samples(look.source, extractor, windows, [pmu])
    return read_event(samples.until(until), start)


def _read(look: Look, alert: EventAlert, until: float = math.inf) -> None:
    alert.read_at = [window for window in alert.read_at if window > look.extractor.window]
    if reading := _reading(look, alert.pmu, alert.onset, alert.episode.start, until):
        alert.revise(readings=[reading])


def _is_switching(look: Look, event: Any, told: Account, pmu: int) -> bool:
    """The type of an event that matters is its item's, as one PMU seldom tells it."""
    if event["severity"] >= 1 or told.cause != "voltage":
        return False
    reading = _reading(look, pmu, int(event["onset"]), float(event["start"]))
    return reading is not None and event_type([reading]) == "switching"


def _log(look: Look, event: Any, told: Account, pmu: int) -> None:
    location, start = look.location(told.channels), float(event["start"])
    look.context.counts["events"] += 1
    look.context.output.events.append(
        Event(
            id=episode_id(look.source, start, location[0]),
            source=look.source,
            start=start,
            end=float(event["end"]),
            alert=bool(event["severity"] >= 1),
            event="switching" if _is_switching(look, event, told, pmu) else None,
            location=location,
            channels=look.names(told.channels),
            measured=told.measured,
            severity=math.floor(1000 * event["severity"]) / 1000,
            summary=told.summary,
        )
    )


def _unlearn(extractor: Extractor, event: Any, channels: list[int]) -> None:
    """Take an event out of the baseline that it fell in."""
    age, changes = extractor.window - int(event["onset"]) + 1, extractor.grid.changes[FINISHED]
    if extractor.normal.paused:
        return
    levels = [it for it in channels if extractor.grid.trends["quantity"][it] != trends.LEAD_ANGLE]
    extractor.normal.shift(age, levels, np.nan_to_num(changes["after"] - changes["before"])[levels])
    if event["severity"] >= 1:
        extractor.normal.leave_out(age, slice(None))
