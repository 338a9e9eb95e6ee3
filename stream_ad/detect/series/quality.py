"""Data-quality episodes, and those of gaps and clock faults."""

from collections.abc import Sequence

from stream_ad.detect.context import Context
from stream_ad.detect.leading import MOST_CHANNELS
from stream_ad.detect.wording import duration
from stream_ad.features.ordering import STRAY_S, Break
from stream_ad.features.outage import OUTAGE_S, OUTAGE_WINDOWS
from stream_ad.records import Episode, State, episode_id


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
