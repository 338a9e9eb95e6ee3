"""What is kept of each window."""

from typing import NamedTuple

from stream_ad.records import Floats

# Rows of a window's summary. The samples follow them. JUMP is that of a PMU's lead angle, in degrees.
MEAN, ROUGHNESS, SHARE, TURN, FLAG, LOW, HIGH, JUMP = range(8)
# What screening knew by the window's end. It runs ahead of the windows, so nothing else may ask it.
NOTICE, NOTICED, RECORD_NOISE, HIGHEST_LEVEL, SCALE, FIRST_SAMPLE = range(8, 14)
# A window's times: its first record, its last, and the newest that had been read by then.
# With them goes the highest place in the input of any record so far.
START, END, SEEN, PLACE = range(4)


class Windows(NamedTuple):
    summaries: Floats  # (windows, FIRST_SAMPLE + samples, channels)
    times: Floats  # (windows, 4)

    def take(self, windows: slice) -> "Windows":
        return Windows(self.summaries[windows], self.times[windows])
