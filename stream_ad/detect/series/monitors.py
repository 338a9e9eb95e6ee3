"""All that watches one time series. Each monitor owns its episodes, so none can take in another's."""

from msgspec import Struct, field

from stream_ad.detect.series.bad_data import BadValues, Outages
from stream_ad.detect.series.daily_shape import DailyShape
from stream_ad.detect.series.deviations import Deviations
from stream_ad.detect.series.events import Events
from stream_ad.detect.series.limits import Limits
from stream_ad.detect.series.oscillations import Oscillations
from stream_ad.detect.series.tracking import Look, Monitor
from stream_ad.features import loop
from stream_ad.features.extractor import Extractor
from stream_ad.records import Episode, Floats


class Monitors(Struct):
    bad_values: BadValues = field(default_factory=BadValues)
    outages: Outages = field(default_factory=Outages)
    events: Events = field(default_factory=Events)
    limits: Limits = field(default_factory=Limits)
    oscillations: Oscillations = field(default_factory=Oscillations)
    deviations: Deviations = field(default_factory=Deviations)
    daily_shape: DailyShape = field(default_factory=DailyShape)

    def each(self) -> tuple[Monitor, ...]:
        return (
            self.outages,
            self.events,
            self.limits,
            self.oscillations,
            self.deviations,
            self.daily_shape,
        )

    def episodes(self) -> list[Episode]:
        """The open ones."""
        return [tracked.episode for monitor in self.each() for tracked in monitor.open]

    @property
    def learning(self) -> bool:
        """A limit may stay passed for months, and does not stop that."""
        return not (self.events.open or self.oscillations.open or self.deviations.open)

    @property
    def alerting(self) -> bool:
        return bool(self.limits.open or self.daily_shape.open) or not self.learning

    def inspect(self, look: Look, reasons: int, summary: Floats) -> None:
        """`reasons` are the loop's for stopping, at the window that `summary` sums up."""
        window = look.extractor.window
        if reasons & loop.BAD_DATA:
            self.bad_values.tell(look, summary)
        for monitor, reason in (
            (self.outages, loop.BAD_DATA),
            (self.events, loop.EVENT),
            (self.limits, loop.LIMIT),
            (self.oscillations, loop.SWING),
            (self.daily_shape, 0),
        ):
            if reasons & reason or window >= monitor.due:
                monitor.inspect(look)
        if reasons & loop.DEVIATION or window >= self.deviations.due:
            self.deviations.inspect(look, self.daily_shape.expected_changes(look.extractor))
        self.steer(look.extractor)

    def steer(self, extractor: Extractor) -> None:
        stop_at = min(monitor.due for monitor in self.each())
        extractor.steer(self.learning, bool(self.deviations.open), self.oscillations.next_look, stop_at)
