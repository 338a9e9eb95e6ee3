"""When a source that has stopped sending counts as silent."""

from stream_ad.detect.series.quality import longest_pause_s
from stream_ad.detect.source import Countdown
from stream_ad.features.ordering import Sequencer


def allowed_silence_s(sequencer: Sequencer, shelved: Countdown) -> float:
    excused = max(0.0, shelved.seconds, shelved.rows * sequencer.step_s)
    return excused + longest_pause_s(sequencer.stamp_s)
