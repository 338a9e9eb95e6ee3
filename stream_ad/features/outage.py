"""For how long each channel's values have been unusable or in doubt."""

import math

from stream_ad.compiled import Row, compiled, table_type
from stream_ad.features.quality import FINE, RESCALED, STUCK
from stream_ad.features.summary import END, START
from stream_ad.records import Floats

OUTAGE_S = 10.0  # the public recordings all have shorter dropouts, which nobody would act on
OUTAGE_WINDOWS = 3  # so that one missing row of an hourly source is no alert

CHANNEL_OUTAGE = table_type(
    windows="i4",  # in a row with a quality flag, up to the number that makes an outage
    flag="i4",
    start="f8",
    end="f8",
)


def outage_windows(window_s: float) -> int:
    return max(OUTAGE_WINDOWS, math.ceil(OUTAGE_S / window_s - 1e-6))


@compiled
def update_outage(outage: Row, flag: int, times: Floats, enough_windows: int) -> bool:
    """Returns whether an outage has just begun or ended."""
    was_out = outage.windows >= enough_windows
    if flag in (FINE, RESCALED):
        outage.windows = 0
    else:
        if not outage.windows:
            outage.start = times[START]
        # A channel that froze by itself had already stood still for long when that was noticed.
        outage.windows = enough_windows if flag == STUCK else min(outage.windows + 1, enough_windows)
        outage.flag, outage.end = flag, times[END]
    return bool(was_out != (outage.windows >= enough_windows))
