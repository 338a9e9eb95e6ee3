"""Which channels caused an alert, and whether one PMU stands alone."""

import numpy as np

from stream_ad.features.extractor import Extractor
from stream_ad.features.kinds import FLOW, FREQUENCY, LEVEL, OPEN_Z, PEER, RELEASE_Z, SHIFT, STEP
from stream_ad.features.signals import LONE_ANGLE
from stream_ad.records import Floats

# Tuned on the injected faults:
_SAME_EVENT_WINDOWS = 20  # a channel that has been held for longer belongs to an earlier event
_LONE_ANGLE_DISCOUNT = 3
_JOLT_SHARE, _MOVE_SHARE = 0.1, 0.25  # of the suspect's z, which would show in others if it were real


def responsibility(extractor: Extractor, peak_z: Floats) -> Floats:
    """From each channel's peak features (channels, features). Leaving its peers counts the most."""
    own, pmus = np.sqrt((peak_z**2).sum(axis=1) + peak_z[:, PEER] ** 2), extractor.pmus
    # A difference between two PMUs shows in both. The one whose other channels moved too has caused it.
    company = np.bincount(pmus, np.log1p(own)) / np.bincount(pmus)
    # A lone angle mostly repeats what the frequency says, and says it less plainly.
    own[extractor.forms == LONE_ANGLE] /= _LONE_ANGLE_DISCOUNT
    return own * (1 + company[pmus]) ** 0.5  # type: ignore[no-any-return]


def stands_alone(extractor: Extractor, peak_z: Floats, lead: int) -> bool | None:
    """Whether one PMU has left its neighbours while nothing that a real event would move has moved.

    None if the PMU is not far enough from anything to tell.
    """
    pmus, baselines, z, held = (
        extractor.pmus,
        extractor.baselines,
        extractor.z,
        extractor.holds["held_windows"],
    )
    own, has_peers = pmus == pmus[lead], baselines["peer_group"] >= 0
    if len(set(pmus[has_peers])) < 3 or not (own & has_peers).any():
        return False
    apart = z[own & has_peers, PEER].max()
    others = ~own & (held <= held[own].max() + _SAME_EVENT_WINDOWS)
    flows = own & (baselines["group"] == FLOW) & (baselines["relative"] == 1)
    # A real event jolts the PMU's own flows or everyone's frequency, if only for a moment.
    jolted = peak_z[flows | (others & (baselines["group"] == FREQUENCY))][:, [STEP, SHIFT]].max(initial=0)
    moved = z[others | flows][:, [SHIFT, LEVEL, PEER]].max(initial=0)
    if jolted >= max(RELEASE_Z + 1, _JOLT_SHARE * apart) or moved >= max(OPEN_Z, _MOVE_SHARE * apart):
        return False
    return True if apart >= RELEASE_Z else None
