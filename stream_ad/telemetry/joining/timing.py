"""How a source's channels report, as its first measurements show."""

import math

import numpy as np
from msgspec import Struct

from stream_ad.records import Floats, Ints

# Measurements of the busiest channel, and seconds, that show the timing. Telegraf sends 10 s at once.
_PROBE_COUNT = 32
_PROBE_S = 12.0
_MOST_PROBED = 1 << 18
# A channel is regular if this share of its steps lie within a quarter of the usual one.
_REGULAR_SHARE = 0.7
# A slow channel has stopped once it has missed this many of its own reports.
_MISSED_REPORTS = 3
_COARSE_SAMPLE = 4096
_ROUND_STEPS = np.array([1, 2, 5, 10])


class Timing(Struct):
    """The channels that report with every record *lead*. The others keep their value between reports."""

    step_s: float
    hold_s: list[float]  # by channel: 0 for one that leads, and else how long its value lasts
    skew_s: float = 0.0  # stamps this close are one instant
    is_coarse: bool = False  # several records share a stamp

    @property
    def is_grid(self) -> bool:
        """With no channel to lead, a record is made at every multiple of the step."""
        return all(self.hold_s)


def probe_length(times: Floats, codes: Ints) -> int | None:
    """How many of the first measurements show the timing, wherever polls cut them. None if it takes more."""
    order = np.argsort(codes, kind="stable")
    ranks = np.empty(len(codes), np.int64)
    ranks[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    spans = np.maximum.accumulate(times) - np.minimum.accumulate(times)
    enough = (np.maximum.accumulate(ranks) >= _PROBE_COUNT) & (spans >= _PROBE_S)
    enough[_MOST_PROBED:] = True
    return int(enough.argmax()) + 1 if enough.any() else None


def _round_step(step_s: float) -> float:
    """The 1, 2 or 5 times a power of ten that is next below."""
    scale = 10.0 ** math.floor(math.log10(step_s))
    return float(scale * _ROUND_STEPS[_ROUND_STEPS * scale <= 1.01 * step_s][-1])


def measure_timing(times: Floats, codes: Ints, values: Floats, channels: int) -> Timing:
    order = np.lexsort((times, codes))
    own = np.split(times[order], np.searchsorted(codes[order], np.arange(1, channels)))
    steps = [it[it > 0] for it in map(np.diff, own)]
    usual = np.array([np.median(it) if len(it) else math.inf for it in steps])
    if np.isinf(usual).all():
        return Timing(1.0, [0.0] * channels, is_coarse=True)
    is_regular = np.array(
        [
            len(it) > 1 and np.mean(np.abs(it - step) < step / 4) >= _REGULAR_SHARE
            for it, step in zip(steps, usual, strict=True)
        ]
    )
    busiest = int(np.argmax([len(it) for it in steps]))
    step_s, count = float(usual[busiest]), len(steps[busiest]) + 1
    # A channel that has not reported yet may as well lead: it is not waited for until it does.
    leads = np.where(is_regular, usual < 1.5 * step_s, [len(it) >= 0.6 * count for it in own])
    leads |= np.array([not len(it) for it in own]) & is_regular[busiest]
    hold_s = np.where(is_regular, _MISSED_REPORTS * usual, math.inf)

    stamps = np.unique(times[leads[codes]])
    is_first = np.diff(stamps, prepend=-math.inf) > step_s / 4
    if is_regular[busiest] and 0.8 * count <= is_first.sum() <= 1.25 * count + 1:
        skew_s = float((stamps - stamps[is_first][np.cumsum(is_first) - 1]).max())
    elif len(stamps) <= 1.25 * count and (leads.all() or count <= 2):
        skew_s = 0.0
    else:
        # Changes that come close together must still fall into different records.
        changes_s = float(np.quantile(np.diff(np.unique(times)), 0.1))
        grid_s = step_s if is_regular[busiest] else _round_step(max(changes_s, step_s / 30))
        return Timing(grid_s, hold_s.tolist())
    # A measurement that was sent twice is no sign of coarse stamps.
    stamped = np.column_stack([times, codes, np.nan_to_num(values)])[:_COARSE_SAMPLE]
    is_coarse = len(np.unique(stamped, axis=0)) > 1.2 * len(np.unique(stamped[:, :2], axis=0))
    return Timing(step_s, np.where(leads, 0.0, hold_s).tolist(), min(2 * skew_s, step_s / 4), is_coarse)
