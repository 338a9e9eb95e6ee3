"""The conditions of being past a limit: one for each PMU and each sort of limit."""

import math
from typing import Any

import numpy as np

from stream_ad.detect.series import wording
from stream_ad.detect.series.tracking import Look, Monitor, Tracked
from stream_ad.features.limits import (
    FREQUENCY_LIMIT,
    ROCOF_LIMIT,
    UNBALANCE_LIMIT,
    VOLTAGE_LIMIT,
    WORSE,
)
from stream_ad.features.summary import END, START
from stream_ad.records import Measured

_QUANTITIES = {FREQUENCY_LIMIT: "frequency", VOLTAGE_LIMIT: "voltage", ROCOF_LIMIT: "ROCOF"}


class PassedLimit(Tracked, kw_only=True):
    pmu: int
    rows: list[int]  # of the limits that it has passed, the worst first


def _cause(look: Look, limit: Any) -> str:
    if limit["quantity"] == UNBALANCE_LIMIT:
        return "unbalance"
    quantity = _QUANTITIES.get(limit["quantity"]) or look.extractor.channels[limit["channels"][0]].name
    return f"{'low' if limit['side'] < 0 else 'high'} {quantity}"


def _account(look: Look, limit: Any, side: int) -> tuple[Measured, str]:
    extractor, channel = look.extractor, int(limit["channels"][0])
    edge = limit["low"] if side < 0 else limit["high"]
    if limit["quantity"] == UNBALANCE_LIMIT:
        before = None if math.isnan(limit["before"]) else round(100 * float(limit["before"]), 3)
        measured = Measured(
            extractor.channels[channel].name, "% unbalance", before, round(100 * float(limit["extreme"]), 3)
        )
        where = look.location([channel])[0]
        return (
            measured,
            f"the unbalance at {where} reached {measured.extreme:.3g}%, above its limit of {100 * edge:g}%",
        )
    measured = wording.measured(extractor, channel, limit["before"], limit["extreme"])
    reached, bound = wording.pair(measured.extreme, extractor.as_in_input(channel, edge), measured.unit)
    verb, way = ("fell", "below") if side < 0 else ("rose", "above")
    sentence = f"{measured.channel} {verb} to {reached}, {way} its limit of {bound}"
    if limit["quantity"] == VOLTAGE_LIMIT and limit["reference"] > 0:
        against = "nominal" if extractor.channels[channel].nominal else "the first level seen"
        sentence += f" ({wording.figure(100 * limit['extreme'] / limit['reference'])}% of {against})"
    return measured, sentence


class Limits(Monitor):
    open: list[PassedLimit] = []
    aside: list[PassedLimit] = []

    def inspect(self, look: Look) -> None:
        extractor, table = look.extractor, look.extractor.grid.limits
        passed: dict[tuple[int, str], list[int]] = {}
        pmus, rows = extractor.pmus, np.flatnonzero(table["side"])
        for row in rows[np.argsort(-table["severity"][rows], kind="stable")].tolist():
            passed.setdefault((int(pmus[table["channels"][row, 0]]), _cause(look, table[row])), []).append(
                row
            )
        for accepted in self.accepted():
            key = accepted.pmu, accepted.episode.cause
            if key in passed and table["severity"][passed[key][0]] <= WORSE * accepted.episode.severity:
                del passed[key]
            else:
                self.drop_aside(accepted)
                table["start"][passed.get(key, [])] = extractor.history.newest[
                    START
                ]  # what is worse starts now
        for limit in self.open:
            now = passed.pop((limit.pmu, limit.episode.cause), [])
            news = bool(now) and (
                set(now) > set(limit.rows)
                or table["severity"][now[0]] >= WORSE * limit.episode.severity - 1e-3
            )
            if not now:
                self.close(limit, look)
            elif news or extractor.window >= limit.due:
                limit.rows = list(dict.fromkeys(now + limit.rows))
                self.send(limit, look)
        for (pmu, cause), rows_passed in passed.items():
            self._begin(look, pmu, cause, rows_passed)

    def _begin(self, look: Look, pmu: int, cause: str, rows: list[int]) -> None:
        extractor, table = look.extractor, look.extractor.grid.limits
        start, location = float(table["start"][rows].min()), look.location([table["channels"][rows[0], 0]])
        episode = look.new_episode(
            "disturbance",
            start,
            f"{location[0]} {cause}",
            cause=cause,
            condition=True,
            event="limit",
            location=location,
        )
        age = int((extractor.history.newest[END] - start) / extractor.shape.window_s)
        self.open.append(
            PassedLimit(
                episode=episode, channels=[], onset=extractor.window - min(max(age, 0), 2), pmu=pmu, rows=rows
            )
        )
        self.send(self.open[-1], look)

    def refresh(self, tracked: PassedLimit, look: Look) -> None:
        table = look.extractor.grid.limits[tracked.rows]
        worst, side = table[0], -1 if tracked.episode.cause.startswith("low") else 1
        tracked.channels = list(dict.fromkeys(table["channels"][table["channels"] >= 0].tolist()))
        tracked.trace(look, tracked.channels)
        tracked.revise(channels=look.names(tracked.channels))
        if worst["side"] == -side:  # its row now tells of the other limit
            return
        tracked.revise(end=float(table["end"].max()))
        if worst["severity"] > tracked.episode.severity or not tracked.episode.measured:
            measured, sentence = _account(look, worst, side)
            if tracked.episode.measured and tracked.episode.measured.channel == measured.channel:
                measured = Measured(
                    measured.channel, measured.unit, tracked.episode.measured.before, measured.extreme
                )
            tracked.revise(
                measured=measured, summary=f"{look.source}: {sentence}.", severity=float(worst["severity"])
            )
