"""What the wall clock adds: a source that has stopped sending is reported, and its tail is scored."""

from collections import Counter

from msgspec.structs import replace

from stream_ad.detect.context import Context, Work
from stream_ad.detect.quality import longest_pause_s, quality_episode
from stream_ad.detect.series import Series
from stream_ad.packing import copied


def has_fallen_silent(series: Series, now: float) -> bool:
    clock = series.intake.clock
    if clock is None or series.heard is None or series.provisional:
        return False
    excused = max(0.0, series.shelved.seconds, series.shelved.rows * clock.step_s)
    return now - series.heard > excused + longest_pause_s(clock.stamp_s)


def report_silence(series: Series, context: Context) -> Work:
    """The tail is scored on a copy, so that records which were only delayed change nothing."""
    ending = copied(series)
    aside = Context(context.settings, context.bundle, Counter())
    yield from ending.work(aside, final=True)
    assert ending.intake.clock
    if ending.intake.clock.last is None:
        return
    known = [alert.episode for alert in series.alerts.open] + [loss.episode for loss in series.losses.open]
    sent = {episode.id: episode.revision for episode in known}
    last = ending.intake.clock.last.time
    silence = quality_episode(
        context, series.name, "gap", "no records are arriving", (last, last, last), "open"
    )
    for episode in {it.id: it for it in (*aside.output.episodes, silence)}.values():
        episode = replace(episode, revision=sent.get(episode.id, -1) + 1)
        context.output.episodes.append(episode)
        if episode.state == "open" and episode.id not in sent:
            series.provisional.append(episode)


def end_silence(series: Series, context: Context) -> None:
    """Close what was opened on the copy. What the records bear out is sent again, under the same id."""
    *tail, silence = series.provisional
    silence = replace(silence, summary=f"{series.name}: records stopped arriving, and have resumed.")
    context.output.episodes += [replace(episode, state="closed") for episode in (*tail, silence)]
    series.provisional = []
