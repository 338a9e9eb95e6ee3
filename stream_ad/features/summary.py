"""What is kept of each window."""

from typing import NamedTuple

from stream_ad.records import Floats

# Rows of a window's summary. The samples follow them. JUMP is that of a PMU's lead angle, in degrees.
MEAN, ROUGHNESS, SHARE, TURN, FLAG, LOW, HIGH, JUMP = range(8)
# What screening knew by the window's end. It runs ahead of the windows, so nothing else may ask it.
NOTICE, NOTICED, RECORD_NOISE, HIGHEST_LEVEL, SCALE, FIRST_SAMPLE = range(8, 14)
# A window's times: its first record, its last, and the newest that had been read by then.
# With them goes the highest place in the input of any record so far.
# Last come the samples of the angle, in degrees and not wrapped, that the source's lead angles count against.
START, END, SEEN, PLACE, REFERENCE = range(5)
SAMPLES = 5  # a fast source's window keeps this many averages: ten a second, for modes up to 5 Hz
TIMES_SIZE = REFERENCE + SAMPLES


class Windows(NamedTuple):
    summaries: Floats  # (windows, FIRST_SAMPLE + samples, channels)
    times: Floats  # (windows, TIMES_SIZE)

    def take(self, windows: slice) -> "Windows":
        return Windows(self.summaries[windows], self.times[windows])
