"""Data-quality episodes: gaps, clock faults, changed layouts and channels that have become unusable."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from stream_ad.detect.context import Context
from stream_ad.detect.explain import MOST_CHANNELS, evidence
from stream_ad.features.clock import STRAY_S, Break
from stream_ad.features.extractor import LOST_S, LOST_WINDOWS, Extractor
from stream_ad.features.signals import FLAGGED, FROZEN, MISSING, REJECTED, STUCK
from stream_ad.features.tape import KEPT
from stream_ad.features.windows import SEEN
from stream_ad.records import Episode, State, episode_id

MOST_OPEN = 8
_DOUBTS = {
    FLAGGED: "flagged by the status word (PMU error or no time lock), and still scored",
    MISSING: "missing",
    REJECTED: "marked unusable by the status word",
    FROZEN: "frozen",
    STUCK: "stuck at one value",
}


def duration(seconds: float) -> str:
    for size, unit in ((86400, "days"), (3600, "hours"), (60, "minutes")):
        if seconds >= 2 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"


def listing(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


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
    )


def longest_pause_s(step_s: float) -> float:
    return max(LOST_S, LOST_WINDOWS * step_s) + step_s / 2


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


class Loss(Struct):
    episode: Episode
    channels: list[int]


class Losses(Struct):
    """The channels of one source that have been in doubt for long."""

    source: str
    open: list[Loss] = []

    def inspect(self, extractor: Extractor, context: Context) -> None:
        tracks = extractor.tracks
        lost = set(np.flatnonzero(tracks["lost"] >= extractor.watch["lost_windows"][0]).tolist())
        for loss in list(self.open):
            if lost.isdisjoint(loss.channels):
                self.close(loss, extractor, context)
            lost -= set(loss.channels)
        if not lost:
            return
        channels = sorted(lost)
        names = [extractor.channels[channel].name for channel in channels]
        if len(self.open) == MOST_OPEN:
            loss = self.open[-1]
            loss.channels += channels
            self._send(
                loss,
                replace(loss.episode, channels=(names + loss.episode.channels)[:MOST_CHANNELS]),
                extractor,
                context,
            )
            return
        which = "every channel" if len(names) == len(tracks) > 1 else listing(names)
        verb = "are" if 1 < len(names) < len(tracks) else "is"
        summary = f"{which} {verb} {_DOUBTS[int(tracks['doubt'][channels].max())]}"
        seen = float(extractor.tape.marks[extractor.tape.end - 1, SEEN])
        times = (
            float(tracks["lost_from"][channels].min()),
            seen,
            float(tracks["lost_until"][channels].max()),
        )
        episode = quality_episode(context, self.source, f"lost {names[0]}", summary, times, "open", names)
        shown = slice(extractor.tape.end - KEPT // 2, extractor.tape.end)
        episode = replace(
            episode, evidence=evidence(self.source, extractor, channels, shown, 1.0, detailed=True)[0]
        )
        self.open.append(Loss(episode, channels))
        context.output.episodes.append(episode)

    def close(self, loss: Loss, extractor: Extractor, context: Context) -> None:
        self.open = [other for other in self.open if other is not loss]
        self._send(loss, replace(loss.episode, state="closed"), extractor, context)

    def report_open(self, extractor: Extractor, context: Context) -> None:
        for loss in self.open:
            self._send(loss, loss.episode, extractor, context)

    def _send(self, loss: Loss, episode: Episode, extractor: Extractor, context: Context) -> None:
        end = float(extractor.tracks["lost_until"][loss.channels].max())
        loss.episode = replace(episode, revision=episode.revision + 1, end=end)
        context.output.episodes.append(loss.episode)
