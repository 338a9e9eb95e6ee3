"""What is remembered of each channel, and the least change that matters for each kind of channel."""

from collections.abc import Sequence

import numpy as np

from stream_ad.compiled import Table
from stream_ad.features.signals import LEAD_ANGLE, LONE_ANGLE, OWN_ANGLE
from stream_ad.telemetry.roles import Channel

FEATURES = ("step", "shift", "level", "peer", "roughness", "tone")
STEP, SHIFT, LEVEL, PEER, ROUGH, TONE = range(len(FEATURES))
GROUPS = ("frequency", "voltage", "angle", "flow", "other")
FREQUENCY, VOLTAGE, ANGLE, FLOW, OTHER = range(len(GROUPS))
VECTOR_SIZE = len(GROUPS) * len(FEATURES)

# Memories, in windows.
FAST, SMOOTH, MID, NEIGHBOURLY, SLOW, SPREAD = 4.0, 12.0, 40.0, 240.0, 1200.0, 3600.0

# A short baseline is often calmer than the grid ever is for long. So a feature's scale never falls below
# these floors, one for each of FEATURES; an alert takes about eight times as much.
_FLOORS = {
    "frequency": (1.5e-3, 4e-3, 15e-3, 4e-4, 1e-3, 1.5e-4),  # Hz
    "turn": (2e-3, 6e-3, 20e-3, 4e-4, 4e-3, 3e-4),  # Hz, as a lone PMU's angle shows it
    "rocof": (5e-3, 5e-3, 5e-3, 5e-3, 1e-2, np.inf),  # Hz/s
    "voltage": (5e-4, 7e-4, 2e-3, 2e-4, 2e-4, 3e-5),  # of its level
    "flow": (1e-2, 1.5e-2, 4e-2, 4e-2, 4e-3, 7e-4),  # of its level
    "angle": (0.06, 0.12, 0.6, 0.12, 0.03, 0.006),  # degrees
    "flow angle": (0.8, 1.2, 3.0, 3.0, 0.4, 0.06),  # degrees
    "other": (1e-3, 1e-3, 1e-3, 1e-3, 1e-3, 1e-4),  # of its level
}

TRACK = np.dtype(
    [
        ("group", "i4"),
        ("peers", "i4"),  # the group within which it is compared with other PMUs, or -1
        ("mixed", "i4"),  # its row among the channels that are predicted from each other, or -1
        ("wraps", "i4"),
        ("relative", "i4"),  # its floors are shares of its level
        ("least_level", "f8"),
        ("unit", "f8"),  # what makes it comparable with its peers
        ("gain", "f8"),  # one of two peers lies only half their difference from their middle
        ("aside", "f8"),  # what was taken off its last mean before it was compared
        ("wander", "f8"),  # 0 for noise about a fixed level, 1 for a walk
        ("floor", "f8", (len(FEATURES),)),
        ("variance", "f8", (len(FEATURES),)),
        ("scale", "f8", (len(FEATURES),)),
        ("learnt", "f8"),  # windows behind `variance`
        ("noted", "f8"),  # windows of the present lesson and of the last, not yet learnt
        ("noted_squares", "f8", (len(FEATURES),)),
        ("ripe", "f8"),
        ("ripe_squares", "f8", (len(FEATURES),)),
        ("in_baseline", "i4"),
        ("fast", "f8"),
        ("smooth", "f8"),
        ("mid", "f8"),
        ("slow", "f8"),
        ("apart", "f8"),  # from its peers, now and usually
        ("usually_apart", "f8"),
        ("rough", "f8"),
        ("usually_rough", "f8"),
        ("turn", "f8"),
        ("squares", "f8"),
        ("missed", "f8"),  # windows since its last value
        ("intact", "i4"),  # windows since its last hole
        ("spectra", "i4"),
        ("tone", "f8"),
        ("held", "i4"),  # windows for which an alert has kept its baseline from following it
        ("calm", "i4"),
        ("loudest", "f8"),
        ("slack", "f8"),  # fading, in scales: it seldom settles exactly where it was
        ("away", "f8"),
        ("last_abnormal", "f8"),
        ("lost", "i4"),  # windows in a row in doubt, why, and from when to when
        ("doubt", "i4"),
        ("lost_from", "f8"),
        ("lost_until", "f8"),
    ]
)


def _kind(channel: Channel, form: int) -> tuple[str, int]:
    """The channel's floors and its group."""
    if channel.role == "frequency":
        return "frequency", FREQUENCY
    if form == LONE_ANGLE:
        return "turn", FREQUENCY
    if channel.role == "rocof":
        return "rocof", FREQUENCY
    if form in (LEAD_ANGLE, OWN_ANGLE):
        is_voltage = channel.quantity == "voltage" or (form == LEAD_ANGLE and not channel.quantity)
        return ("angle", ANGLE) if is_voltage else ("flow angle", FLOW)
    if channel.quantity == "voltage":
        return "voltage", VOLTAGE
    return ("flow", FLOW) if channel.quantity or channel.role == "power" else ("other", OTHER)


def create_tracks(channels: Sequence[Channel], signals: Table) -> Table:
    """One blank track for each measured channel."""
    tracks = np.zeros(len(channels), TRACK)
    for track, channel, form in zip(tracks, channels, signals["form"], strict=True):
        kind, group = _kind(channel, form)
        track["group"], track["floor"] = group, _FLOORS[kind]
        track["relative"] = kind in ("voltage", "flow", "other")
        track["wraps"] = form in (LEAD_ANGLE, OWN_ANGLE)
        comparable = (
            channel.role == "frequency" or kind == "voltage" or (kind == "angle" and form == LEAD_ANGLE)
        )
        track["peers"] = group if comparable else -1
    tracks["mixed"], tracks["unit"], tracks["wander"], tracks["least_level"] = -1, 1.0, 1.0, 1e-9
    tracks["fast"], tracks["gain"] = np.nan, 1.0
    return tracks
