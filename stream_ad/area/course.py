"""A suspect's change tick by tick, which tells more than its two ends do.

Switching jolts the neighbours at the same instant, however faintly, and regulators then pull it back.
A falsified step does neither.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from stream_ad.area.blame import LEAST_SIZES, STRICT, Comparison, Suspect
from stream_ad.area.changes import CURRENT, changes
from stream_ad.area.history import Histories, gather
from stream_ad.area.relation import Relation
from stream_ad.features.summaries import BLOCK_TICKS
from stream_ad.records import Flags, Floats, Singles

Judgement = Literal["falsified", "real", "unclear"]

_STEP_TICKS = 3  # from the last before a step to the first after it, even at one record a second
_BLOCKS_BEFORE = 6  # of calm, to measure a jolt against
_MOST_MISSING = 0.25  # of a column's ticks
# Tuned on the ieee39 and wecc test grids and the public recordings. The z are by measure:
_STEP_Z = np.array([20.0, 10.0, 15.0, 12.0])
_GRADUAL_Z = np.array([20.0, 12.0, 15.0, np.inf])  # plants ramp their currents all day
_SLOW_FACTOR = 2.0  # over the longest lag
_TOGETHER_FACTOR = 1.5  # a tap between two PMUs moves little but their voltages
_PLAIN_Z = 18.0  # a real step of this size always jolts
_SETTLING_FACTOR = 2.0  # times the least size, soon after a real event
_STEP_SHARE = 0.7  # of the whole change
_STEP_JOLT, _GRADUAL_JOLT = 2.1, 3.0  # times the usual squared distance, among many columns
_RELAXATION = 0.12  # of a step


def from_origin(relation: Relation, means: Singles, origin: int) -> Floats:
    """(ticks, columns): each tick's change since the block `origin` of `means`."""
    ticks, columns = np.arange(len(means)), relation.columns
    start = origin * BLOCK_TICKS
    start += int(np.argmax(np.isfinite(means[start : start + BLOCK_TICKS]).sum(axis=1)))
    moved = changes(means, np.full_like(ticks, start), ticks, columns.measures, ticks=1)
    moved[:, columns.switched(means[start : start + 1], relation.levels)[0]] = np.nan
    own = moved[origin * BLOCK_TICKS : (origin + 1) * BLOCK_TICKS]
    centred: Floats = moved - np.nansum(own, axis=0) / np.maximum(np.isfinite(own).sum(axis=0), 1)
    return centred


class Course:
    def __init__(self, relation: Relation, first: int, block: int, ignored: Flags, histories: Histories) -> None:
        """From the block `first`, which is before the onset, to `block`."""
        means = gather(histories, relation.members, first - _BLOCKS_BEFORE, block + 1)
        moved, start = from_origin(relation, means, _BLOCKS_BEFORE), _BLOCKS_BEFORE * BLOCK_TICKS
        present = relation.learnt & ~ignored & (np.isnan(moved[start:]).mean(axis=0) <= _MOST_MISSING)
        whole = np.isfinite(moved[:, present]).all(axis=1)
        self._relation, self._ignored, self._start = relation, ~present, int(whole[:start].sum())
        self._levels = np.where(present, moved[whole], 0.0)

    def judge(self, suspect: Suspect, patterns: Sequence[int], is_current: bool, is_settling: bool) -> Judgement:
        """`patterns` are those of all suspects, and `is_current` says that this block bears the suspect out."""
        levels, start, pattern = self._levels, self._start, suspect.pattern
        if len(levels) - start < 3 * BLOCK_TICKS:
            return "unclear"
        others = [it for it in patterns if it != pattern]
        change = levels[-BLOCK_TICKS:].mean(axis=0) - levels[start : start + BLOCK_TICKS].mean(axis=0)
        whole = Comparison(self._relation, change, suspect.lag, self._ignored)
        offsets, size = levels @ whole.regression(pattern, others), whole.size(pattern, others)
        columns = self._relation.columns
        measure = columns.measures[columns.leads[pattern]]
        if not size * np.sign(suspect.size) >= LEAST_SIZES[measure] * (_SETTLING_FACTOR if is_settling else 1):
            return "unclear"
        distances = whole.distances(levels[2:] - levels[:-2], list(patterns))
        # A sum over few columns scatters more.
        scatter = max(1.0, np.sqrt(40 / (~self._ignored).sum()))
        jolts = 1 + (distances / max(np.median(distances), 1e-12) - 1) / scatter
        rises = (offsets[_STEP_TICKS:] - offsets[:-_STEP_TICKS]) / size
        last = start + int(np.argmax(rises[start:]))
        factor = _TOGETHER_FACTOR if others else 1.0
        if rises[last] < _STEP_SHARE:
            least = _GRADUAL_Z[measure] * factor * (_SLOW_FACTOR if suspect.is_slow else 1)
            is_smooth = jolts[start:].max() < _GRADUAL_JOLT * (1 + suspect.is_slow / 3)
            is_plain = is_current and suspect.z >= least and suspect.is_strictly_alone
            return "falsified" if is_smooth and is_plain else "unclear"
        after = last + _STEP_TICKS
        if len(levels) - after < 3 * BLOCK_TICKS:
            return "unclear"
        before = slice(max(last + 1 - BLOCK_TICKS, 0), last + 1)
        step = Comparison(
            self._relation, levels[after : after + BLOCK_TICKS].mean(axis=0) - levels[before].mean(axis=0), 0, self._ignored
        )
        z, height = abs(step.z(others)[pattern]), step.size(pattern, others)
        if jolts[last:after].max() >= _STEP_JOLT or not step.is_calm(list(patterns), STRICT if z < _PLAIN_Z else 1):
            return "real"
        later = (offsets[after:] - offsets[before].mean()) / height
        blocks = np.convolve(later, np.ones(BLOCK_TICKS) / BLOCK_TICKS, "valid")
        slack = _RELAXATION + 1 / max(z, 1)
        is_held = blocks.min() > 1 - slack and (measure != CURRENT or blocks.max() < 1 + slack)
        return "falsified" if z >= _STEP_Z[measure] * factor and is_held else "unclear"
