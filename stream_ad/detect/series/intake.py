"""Settles a time series' channels and rate, and then brings its frames into that layout and into order."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from stream_ad.detect.context import Context
from stream_ad.detect.series.quality import quality_episode
from stream_ad.detect.source import Countdown
from stream_ad.detect.wording import listing
from stream_ad.features.fitting import LEAST_WINDOWS
from stream_ad.features.ordering import NUMBER, STAT, Break, Run, Sequencer, measure_rhythm
from stream_ad.features.windows import Shape
from stream_ad.features.wiring import is_measured
from stream_ad.frames import aligned
from stream_ad.records import Floats, Frame, Ints
from stream_ad.telemetry.channel import Channel

FIRST_RECORDS = 48  # roles and the rate are told from these
FIRST_STAMPS = 4  # or from more, where many records share a stamp
MOST_FIRST_RECORDS = 2000
MOST_LATE_CHANNELS = 10_000  # these two bound a snapshot
MOST_LAYOUT_EPISODES = 16


def _first_records(times: Floats, baseline: Countdown) -> int | None:
    """How many of the first records tell the rate, or None if more must come."""
    count = np.arange(1, len(times) + 1)
    stamps = np.cumsum(np.diff(times, prepend=np.inf) != 0)
    baseline_over = (count >= max(LEAST_WINDOWS, baseline.rows)) & (times - times[0] >= baseline.seconds)
    enough = ((count >= FIRST_RECORDS) | baseline_over) & (stamps >= FIRST_STAMPS) | (
        count >= MOST_FIRST_RECORDS
    )
    return int(np.argmax(enough)) + 1 if enough.any() else None


def _status_words(frame: Frame) -> Ints:
    return np.zeros(len(frame), np.int64) if frame.stat is None else frame.stat


class Intake(Struct):
    source: str
    names: tuple[str, ...] = ()
    channels: list[Channel] = []
    sequencer: Sequencer | None = None
    window_records: int | None = None
    latest_names: tuple[str, ...] = ()
    in_order: bool = False  # they are `names`
    late_channels: set[str] = set()  # channels that came later, and have been reported
    layout_episodes: list[str] = []

    @property
    def shape(self) -> Shape:
        assert self.sequencer
        return Shape.for_rate(self.sequencer.step_s, self.window_records)

    def is_unsettled(self) -> bool:
        return bool(self.sequencer and self.sequencer.waiting)

    def has_new_layout(self) -> bool:
        return set(self.latest_names) != set(self.names)

    def settle(
        self, frames: Sequence[Frame], baseline: Countdown, context: Context, final: bool
    ) -> list[Channel] | None:
        """The source's channels, once `frames` hold enough to tell."""
        if not frames:
            return None
        times = np.concatenate([frame.times for frame in frames])
        count = _first_records(times[:MOST_FIRST_RECORDS], baseline) or (len(times) if final else None)
        if count is None:
            return None
        first = frames[: int(np.searchsorted(np.cumsum([len(frame) for frame in frames]), count)) + 1]
        self.names = tuple(dict.fromkeys(name for frame in first for name in frame.layout.channels))
        sample = np.concatenate([aligned(frame.take(slice(count)), self.names) for frame in first])[:count]
        self.channels = context.settings.channels(self.source, self.names, sample)
        if not any(map(is_measured, self.channels)):
            context.output.refused[self.source] = (
                "it has no numeric channel other than status words and identifiers"
            )
            return None
        # A record that was sent twice is not a sign of coarse stamps.
        distinct = {(time, row.tobytes()) for time, row in zip(times, sample, strict=False)}
        self.sequencer = Sequencer(
            *measure_rhythm(np.array([time for time, _ in distinct])), context.settings.grace_s
        )
        self.window_records = context.bundle.window_records
        return self.channels

    def order(
        self, frames: Sequence[Frame], records: int, context: Context, final: bool, quiet: bool
    ) -> list[Run | Break]:
        """`frames` end with the source's record number `records` - 1."""
        assert self.sequencer
        if not frames:
            return self.sequencer.drain(self.window_records, context.counts) if final else []
        times, columns, has_stat = np.concatenate([frame.times for frame in frames]), [], False
        for frame in frames:
            # Frames of one layout share its tuple of names, which makes the usual case a matter of identity.
            if frame.layout.channels is not self.latest_names:
                self._note_layout(frame, context, quiet)
            columns.append(frame.values if self.in_order else aligned(frame, self.names))
            has_stat |= frame.stat is not None
        values = np.empty((len(times), len(self.names) + 2))
        np.concatenate(columns, out=values[:, :STAT])
        values[:, NUMBER] = np.arange(records - len(times), records)
        values[:, STAT] = np.concatenate([*map(_status_words, frames)]) if has_stat else 0
        parts = self.sequencer.push(times, values, self.window_records, context.counts)
        return parts + self.sequencer.drain(self.window_records, context.counts) if final else parts

    def _note_layout(self, frame: Frame, context: Context, quiet: bool) -> None:
        self.latest_names = frame.layout.channels
        self.in_order = self.latest_names == self.names
        if self.in_order:
            return
        known = {*self.names, *self.late_channels}
        new = [name for name in self.latest_names if name not in known]
        if not new or quiet or len(self.late_channels) > MOST_LATE_CHANNELS:
            return
        self.late_channels |= set(new)
        gone = sorted(set(self.names) - set(self.latest_names))
        change = f"added {listing(new)}" + (f" and dropped {listing(gone)}" if gone else "")
        summary = f"the channel layout changed: it {change}; accept this item to learn the new layout"
        time = float(frame.times[0])
        episode = quality_episode(
            context, self.source, "layout", summary, (time, time, time), channels=new + gone
        )
        self.layout_episodes = [*self.layout_episodes[1 - MOST_LAYOUT_EPISODES :], episode.id]
        context.output.episodes.append(episode)
