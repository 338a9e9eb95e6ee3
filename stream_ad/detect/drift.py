"""Watches whether a source's typical score is moving, which means that its model is going stale."""

from stream_ad.detect.source import Source

RECENT_SPANS = 60  # a drift stays on the fleet view for about half an hour
# Page-Hinkley's settings, in alert limits, tuned on the simulated fleet: a lasting rise of a twentieth is let
# pass.
_LEAST_INSTANCES, _TOLERANCE, _THRESHOLD = 10, 0.05, 0.5


class DriftWatch:
    """Not part of a snapshot: a new one catches up from the source's own list of typical scores."""

    LEAST_SPANS = 20

    def __init__(self) -> None:
        from river.drift import PageHinkley  # slow to import, and only the fleet view needs it

        self._test = PageHinkley(
            min_instances=_LEAST_INSTANCES, delta=_TOLERANCE, threshold=_THRESHOLD, mode="up"
        )
        self._spans = 0
        self._found_at: int | None = None

    def catch_up(self, source: Source) -> int:
        """Returns how many drifts were found."""
        unseen, found = min(source.spans - self._spans, len(source.typical_scores)), 0
        for back in range(unseen, 0, -1):
            self._test.update(source.typical_scores[-back])
            if self._test.drift_detected:
                self._found_at, found = source.spans - back, found + 1
        self._spans = source.spans
        return found

    @property
    def drifting(self) -> bool:
        return self._found_at is not None and self._spans - self._found_at <= RECENT_SPANS
