"""Holds a channel's baseline still while an alert is open on it, and tells when the channel is back."""

from collections.abc import Sequence

import numpy as np

from stream_ad.compiled import Row, Table, compiled, table_type
from stream_ad.features.kinds import JOIN_Z, RELEASE_Z

# Tuned on SKAB and the injected faults.
_CALM_WINDOWS = 4  # in a row, before a channel is back
_BACK_SHARE = 6  # after a large move, a channel that is within a sixth of it is back
_SLACK_SHARE = 0.5  # of the z at which it came back: it seldom settles exactly where it was
_LONGEST_COUNT = 1 << 30

CHANNEL_HOLD = table_type(
    held_windows="i4",  # 0 if no alert holds it
    calm_windows="i4",
    peak_z="f8",
    slack_z="f8",  # taken off its level and peer features, and fading
    distance="f8",  # from its recent level, in the last window
    last_abnormal="f8",  # the time when it was last above RELEASE_Z
)


def hold(holds: Table, channels: Sequence[int]) -> None:
    holds["held_windows"][channels] = np.maximum(holds["held_windows"][channels], 1)
    holds["calm_windows"][channels] = 0


def release(holds: Table, channels: Sequence[int]) -> None:
    holds["held_windows"][channels] = 0


@compiled
def update_hold(state: Row, z: float, missed: bool) -> bool:
    """Returns whether the channel has just joined or left the open alerts."""
    if not state.held_windows:
        state.held_windows, state.calm_windows, state.peak_z = z >= JOIN_Z, 0, 0.0
        return bool(state.held_windows)
    state.held_windows = min(state.held_windows + 1, _LONGEST_COUNT)
    state.peak_z = max(state.peak_z, z)
    back = z < min(JOIN_Z - 1, max(RELEASE_Z, state.peak_z / _BACK_SHARE))
    state.calm_windows = state.calm_windows + (not missed) if back else 0
    if state.calm_windows >= _CALM_WINDOWS:
        state.held_windows, state.peak_z, state.slack_z = 0, 0.0, z * _SLACK_SHARE
    return not state.held_windows
