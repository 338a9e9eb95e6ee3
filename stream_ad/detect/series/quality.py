"""Data-quality episodes: gaps, clock faults, changed layouts and channels that have become unusable."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from stream_ad.detect.context import Context
from stream_ad.detect.leading import MOST_CHANNELS
from stream_ad.detect.series.evidence import traces
from stream_ad.detect.wording import duration, listing
from stream_ad.features.extractor import Extractor
from stream_ad.features.history import KEPT_WINDOWS
from stream_ad.features.ordering import STRAY_S, Break
from stream_ad.features.outage import OUTAGE_S, OUTAGE_WINDOWS
from stream_ad.features.quality import FLAGGED, FROZEN, MISSING, REJECTED, STUCK
from stream_ad.features.windows import SEEN
from stream_ad.records import Episode, State, episode_id

MOST_OPEN = 8
_CAUSES = {FLAGGED: "flagged", MISSING: "missing", REJECTED: "rejected", FROZEN: "frozen", STUCK: "stuck"}
_TROUBLES = {
    FLAGGED: "flagged by the status word (PMU error or no time lock), and still scored",
    MISSING: "missing",
    REJECTED: "marked unusable by the status word",
    FROZEN: "frozen",
    STUCK: "stuck at one value",
}


def quality_episode(
    context: Context,
    source: str,
    cause: str,
    summary: str,
    times: tuple[float, float, float],
    state: State = "closed",
    channels: Sequence[str] = (),
) -> Episode:
    """`times` are the start, when it was raised and the end."""
    return Episode(
        id=episode_id(source, times[0], cause),
        revision=int(state == "closed"),
        source=source,
        priority="alert",
        kind="data-quality",
        state=state,
        start=times[0],
        raised=times[1],
        end=times[2],
        channels=list(channels[:MOST_CHANNELS]),
        severity=1.0,
        summary=f"{source}: {summary}.",
        model=context.bundle.version,
        cause=cause,
        condition=state == "open",
    )


def longest_pause_s(step_s: float) -> float:
    return max(OUTAGE_S, OUTAGE_WINDOWS * step_s) + step_s / 2


def report_break(context: Context, source: str, pause: Break) -> None:
    length = pause.after - pause.before
    if pause.cause == "rate":
        summary, start = (
            f"the reporting rate changed to {1 / pause.step_s:.4g} records a second",
            pause.before,
        )
    elif pause.cause == "stray":
        way = "ahead" if length > 0 else "back"
        summary, start = f"the clock jumped {duration(abs(length))} {way} for a moment", pause.before
    elif pause.cause == "jump":
        summary, start = f"the clock jumped back by {duration(-length)}", pause.after
    elif length >= longest_pause_s(pause.step_s):
        doubt = ", or the clock jumped ahead" * (length > STRAY_S)
        summary, start = f"no records for {duration(length)}{doubt}", pause.before
    else:
        return
    times = (start, pause.seen, start if pause.cause == "stray" else pause.after)
    context.output.episodes.append(quality_episode(context, source, pause.cause, summary, times))


class Outage(Struct):
    episode: Episode
    channels: list[int]


class Outages(Struct):
    """The channels of one source that have been in doubt for long."""

    source: str
    open: list[Outage] = []

    def inspect(self, extractor: Extractor, context: Context) -> None:
        table, lost = extractor.outages, set(extractor.channels_out())
        for outage in list(self.open):
            if lost.isdisjoint(outage.channels):
                self.close(outage, extractor, context)
            lost -= set(outage.channels)
        if not lost:
            return
        channels = sorted(lost)
        names = [extractor.channels[channel].name for channel in channels]
        if len(self.open) == MOST_OPEN:
            outage = self.open[-1]
            outage.channels += channels
            self._send(
                outage,
                replace(outage.episode, channels=(names + outage.episode.channels)[:MOST_CHANNELS]),
                extractor,
                context,
            )
            return
        which = "every channel" if len(names) == len(table) > 1 else listing(names)
        verb = "are" if 1 < len(names) < len(table) else "is"
        flag = int(table["flag"][channels].max())
        summary = f"{which} {verb} {_TROUBLES[flag]}"
        seen = float(extractor.history.newest[SEEN])
        times = (
            float(table["start"][channels].min()),
            seen,
            float(table["end"][channels].max()),
        )
        episode = quality_episode(context, self.source, f"lost {names[0]}", summary, times, "open", names)
        shown = extractor.history.last(KEPT_WINDOWS // 2)
        episode = replace(
            episode,
            cause=_CAUSES[flag],
            evidence=traces(self.source, extractor, channels, shown, 1.0, detailed=True)[0],
        )
        self.open.append(Outage(episode, channels))
        context.output.episodes.append(episode)

    def close(self, outage: Outage, extractor: Extractor, context: Context) -> None:
        self.open = [other for other in self.open if other is not outage]
        self._send(outage, replace(outage.episode, state="closed"), extractor, context)

    def report_open(self, extractor: Extractor, context: Context) -> None:
        for outage in self.open:
            self._send(outage, outage.episode, extractor, context)

    def _send(self, outage: Outage, episode: Episode, extractor: Extractor, context: Context) -> None:
        end = float(extractor.outages["end"][outage.channels].max())
        outage.episode = replace(episode, revision=episode.revision + 1, end=end)
        context.output.episodes.append(outage.episode)
