"""Tells of the values that screening has set aside, and of channels that have been unusable for long."""

import numpy as np
from msgspec.structs import replace

from stream_ad.detect.series import wording
from stream_ad.detect.series.quality import quality_episode
from stream_ad.detect.series.tracking import Look, Monitor, Tracked
from stream_ad.detect.wording import listing
from stream_ad.features import quality, screening
from stream_ad.features.extractor import NEVER
from stream_ad.features.outage import OUTAGE_S
from stream_ad.features.power import is_angle
from stream_ad.features.summary import END, NOTICE, NOTICED, SEEN, START
from stream_ad.records import Floats, Measured

_REPORT_S = 600.0  # a channel's bad values are told of this often at most, and counted between

# By quality flag: the cause, and what the channels are.
_TROUBLES = {
    quality.FLAGGED: ("flagged", "flagged by the status word as a PMU error, and still scored"),
    quality.UNSYNCHRONISED: ("clock", ""),
    quality.MISSING: ("missing", "missing"),
    quality.IMPOSSIBLE: ("impossible", "sending impossible values"),
    quality.REJECTED: ("rejected", "marked unusable by the status word"),
    quality.FROZEN: ("frozen", "frozen"),
    quality.STUCK: ("stuck", "stuck at one value"),
}
_NOTICES = {screening.SPIKE: "spike", screening.IMPOSSIBLE_VALUE: "impossible", screening.NEW_SCALE: "scale"}


def _sentence(look: Look, channels: list[int], flag: int) -> str:
    described, names = look.extractor.channels, [look.extractor.channels[it].name for it in channels]
    if flag == quality.UNSYNCHRONISED:
        stations, aside = (
            look.location(channels),
            ", and angles are set aside" * any(is_angle(described[it]) for it in channels),
        )
        return f"the status word says that {listing(stations)} lost time synchronisation{aside}"
    which = "every channel" if len(names) == len(described) > 1 else listing(names)
    return f"{which} {'are' if 1 < len(names) < len(described) else 'is'} {_TROUBLES[flag][1]}"


class Outages(Monitor):
    """An outage holds the channels that fell into one trouble together, so there is at most one a channel."""

    open: list[Tracked] = []
    aside: list[Tracked] = []

    @property
    def due(self) -> int:
        return NEVER

    def inspect(self, look: Look) -> None:
        table, out = look.extractor.outages, set(look.extractor.channels_out())
        for outage in [*self.open, *self.accepted()]:
            if not out.isdisjoint(outage.channels):
                # A channel that is back has left it, so that its next outage is news.
                outage.channels = sorted(out & set(outage.channels))
                out -= set(outage.channels)
            elif outage.aside_for:
                self.drop_aside(outage)
            else:
                self.close(outage, look)
        for flag in sorted({int(table["flag"][channel]) for channel in out}):
            self._begin(look, sorted(channel for channel in out if table["flag"][channel] == flag), flag)

    def _begin(self, look: Look, channels: list[int], flag: int) -> None:
        extractor, table, names = look.extractor, look.extractor.outages, look.names(channels)
        start, seen = float(table["start"][channels].min()), float(extractor.history.newest[SEEN])
        episode = quality_episode(
            look.context,
            look.source,
            f"lost {names[0]}",
            _sentence(look, channels, flag),
            (start, seen, seen),
            "open",
            names,
        )
        episode = replace(episode, revision=-1, cause=_TROUBLES[flag][0], location=look.location(channels))
        age = round(OUTAGE_S / extractor.shape.window_s)
        self.open.append(Tracked(episode=episode, channels=channels, onset=extractor.window - age))
        self.open[-1].trace(look, channels)
        self.send(self.open[-1], look)

    def refresh(self, tracked: Tracked, look: Look) -> None:
        tracked.revise(end=float(look.extractor.outages["end"][tracked.channels].max()))


class BadValues(Monitor):
    """Its episodes are closed as they are sent."""

    reported: dict[
        int, tuple[float, int]
    ] = {}  # by channel: when it was last told of, and its bad values since

    def tell(self, look: Look, summary: Floats) -> None:
        """Of the notices in the newest window's `summary`."""
        extractor, newest = look.extractor, look.extractor.history.newest
        for channel in np.flatnonzero(summary[NOTICE]).tolist():
            notice, value, name = (
                int(summary[NOTICE, channel]),
                float(summary[NOTICED, channel]),
                extractor.channels[channel].name,
            )
            when, since = self.reported.get(channel, (-np.inf, 0))
            if notice != screening.NEW_SCALE and abs(newest[END] - when) < _REPORT_S:
                self.reported[channel] = when, since + 1
                continue
            level = wording.measured(extractor, channel, extractor.grid.trends["earlier"][channel], 0.0)
            measured = Measured(name, level.unit, level.before, value)
            if notice == screening.NEW_SCALE:
                now = level.before or 0.0
                measured = Measured(name, level.unit, now / value, now)
                sentence = (
                    f"{name} changed its scale: its values are {max(value, 1 / value):,.0f} times "
                    f"{'larger' if value > 1 else 'smaller'}, as with a new unit, and are scored as before"
                )
            else:
                self.reported[channel] = float(newest[END]), 0
                what = "a lone spike of" if notice == screening.SPIKE else "an impossible value,"
                sentence = f"{name} sent {what} {f'{value:.6g} {level.unit}'.strip()}, which was rejected"
                sentence += f" like {since:,} more since the last report" * bool(since)
            times = (float(newest[START]), float(newest[SEEN]), float(newest[END]))
            episode = quality_episode(
                look.context, look.source, f"{_NOTICES[notice]} {name}", sentence, times, channels=[name]
            )
            episode = replace(
                episode,
                revision=0,
                cause=_NOTICES[notice],
                measured=measured,
                location=look.location([channel]),
            )
            told = Tracked(episode=episode, channels=[channel], onset=extractor.window)
            told.trace(look, [channel])
            told.send(look)
