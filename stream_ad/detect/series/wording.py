"""What a channel did, in the words that an engineer would use."""

from stream_ad.features.extractor import Extractor
from stream_ad.features.kinds import LEVEL, OTHER, PEER, ROUGH, SHIFT, STEP, TONE
from stream_ad.features.signals import LEAD_ANGLE, LONE_ANGLE, OWN_ANGLE
from stream_ad.records import Floats

_SWING_RATIO = 1.5  # of the swing's z to the move's, above which the swing is the news


def is_unexplained(extractor: Extractor, channel: int) -> bool:
    return bool(extractor.baselines["group"][channel] == OTHER)


def is_turning(extractor: Extractor, channel: int) -> bool:
    """A lone angle is judged by how fast it turns."""
    return bool(extractor.forms[channel] == LONE_ANGLE)


def _unit(extractor: Extractor, channel: int) -> tuple[str, str]:
    """The signal's unit, which for an angle is not that of the input, and what a chart adds to it."""
    form, described = extractor.forms[channel], extractor.channels[channel]
    if form in (LEAD_ANGLE, OWN_ANGLE):
        return "deg", ", relative"
    if form == LONE_ANGLE:
        return "Hz", " off nominal"
    return {"frequency": "Hz", "rocof": "Hz/s"}.get(described.role, described.unit), ""


def unit_of(extractor: Extractor, channel: int) -> str:
    return "".join(_unit(extractor, channel))


def amount(extractor: Extractor, channel: int, change: float, level: float | None) -> str:
    """The size of a change from `level`."""
    unit = _unit(extractor, channel)[0]
    relative = extractor.baselines["relative"][channel] and not is_unexplained(extractor, channel)
    if relative and level and abs(change) <= 2 * abs(level):
        return f"{100 * abs(change / level):.3g}%"
    if unit == "Hz" and abs(change) < 1:
        return f"{1000 * abs(change):.3g} mHz"
    return f"{abs(change):.3g} {unit}".strip()


def movement(extractor: Extractor, channel: int, peak_z: Floats, change: float) -> str:
    """What a channel did, as the predicate of a sentence."""
    if max(peak_z[ROUGH], peak_z[TONE]) > _SWING_RATIO * peak_z[[STEP, SHIFT, LEVEL, PEER]].max():
        return "swung far more than usual"
    verb = ("turned slower", "turned faster") if is_turning(extractor, channel) else ("fell", "rose")
    level = extractor.baselines["recent_level"][channel]
    return f"{verb[change > 0]} by {amount(extractor, channel, change, level)}"
