"""The six features, the kinds of channel, and the least change that counts in each kind."""

import numpy as np

from stream_ad.features.signals import LEAD_ANGLE, LONE_ANGLE, OWN_ANGLE
from stream_ad.telemetry.channel import Channel

FEATURES = ("step", "shift", "level", "peer", "roughness", "tone")
STEP, SHIFT, LEVEL, PEER, ROUGH, TONE = range(len(FEATURES))
FEATURE_COUNT = len(FEATURES)
GROUPS = ("frequency", "voltage", "angle", "flow", "other")
FREQUENCY, VOLTAGE, ANGLE, FLOW, OTHER = range(len(GROUPS))
VECTOR_SIZE = len(GROUPS) * FEATURE_COUNT

# A feature over its scale is its z. A channel can open an alert at OPEN_Z, joins an open one at JOIN_Z and
# leaves it under RELEASE_Z. Tuned for no false alert in 2,000 simulated PMU-hours.
RELEASE_Z, OPEN_Z, JOIN_Z = 3.5, 6.0, 8.0

# A short baseline is often calmer than the grid ever is for long, so a feature's scale never falls below
# these floors, one for each of FEATURES. Tuned on the healthy stretches of the public recordings.
FLOORS = {
    "frequency": (1.5e-3, 4e-3, 15e-3, 4e-4, 1e-3, 1.5e-4),  # Hz
    "turn": (2e-3, 6e-3, 20e-3, 4e-4, 4e-3, 3e-4),  # Hz, as a lone PMU's angle shows it
    "rocof": (5e-3, 5e-3, 5e-3, 5e-3, 1e-2, np.inf),  # Hz/s
    "voltage": (5e-4, 7e-4, 2e-3, 2e-4, 2e-4, 3e-5),  # of its level
    "flow": (1e-2, 1.5e-2, 4e-2, 4e-2, 4e-3, 7e-4),  # of its level
    "angle": (0.06, 0.12, 0.6, 0.12, 0.03, 0.006),  # degrees
    "flow angle": (0.8, 1.2, 3.0, 3.0, 0.4, 0.06),  # degrees
    "other": (1e-3, 1e-3, 1e-3, 1e-3, 1e-3, 1e-4),  # of its level
}
GROUP_OF = {
    "frequency": FREQUENCY,
    "turn": FREQUENCY,
    "rocof": FREQUENCY,
    "voltage": VOLTAGE,
    "flow": FLOW,
    "angle": ANGLE,
    "flow angle": FLOW,
    "other": OTHER,
}


def kind_of(channel: Channel, form: int) -> str:
    """A key of FLOORS. `form` is that of the channel's signal."""
    if channel.role in ("frequency", "rocof"):
        return channel.role
    if form == LONE_ANGLE:
        return "turn"
    if form in (LEAD_ANGLE, OWN_ANGLE):
        is_voltage = channel.quantity == "voltage" or (form == LEAD_ANGLE and not channel.quantity)
        return "angle" if is_voltage else "flow angle"
    if channel.quantity == "voltage":
        return "voltage"
    return "flow" if channel.quantity or channel.role == "power" else "other"
