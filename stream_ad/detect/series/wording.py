"""What a channel did, in the words that an engineer would use."""

import math

from stream_ad.features.extractor import Extractor
from stream_ad.features.kinds import LEVEL, PEER, ROUGH, SHIFT, STEP, TONE
from stream_ad.features.signals import LEAD_ANGLE, LONE_ANGLE, OWN_ANGLE
from stream_ad.records import Floats, Measured

_SWING_RATIO = 1.5  # of the swing's z to the move's, above which the swing is the news
_ALIASING_S = 0.25  # between samples, from which an electromechanical mode can show at a false frequency
_DIGITS = 7  # that single precision holds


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


def measured(extractor: Extractor, channel: int, before: float, extreme: float) -> Measured:
    """From levels of the channel's signal. `before` may be NaN."""
    before, extreme = (float(f"{extractor.as_in_input(channel, it):.{_DIGITS}g}") for it in (before, extreme))
    name = extractor.channels[channel].name
    return Measured(name, _unit(extractor, channel)[0], None if math.isnan(before) else before, extreme)


def size(change: Measured) -> float:
    return abs(change.extreme - (change.before or 0.0))


def figure(value: float, resolution: float | None = None) -> str:
    """With three digits of `resolution`, or else of the value itself."""
    decimals = max(0, min(12, 2 - math.floor(math.log10(abs(resolution or value) or 1))))
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def pair(first: float, second: float, unit: str) -> tuple[str, str]:
    """Two levels, each with the digits that tell them apart."""
    one, other = (f"{figure(it, 10 * (first - second))} {unit}".strip() for it in (first, second))
    return one, other


def from_to(change: Measured) -> str:
    before, extreme = pair(change.before or 0.0, change.extreme, "")
    return f"from {before} to {extreme} {change.unit}".strip()


def amount(extractor: Extractor, channel: int, change: float, level: float | None) -> str:
    """The size of a change from `level`."""
    unit, is_power = _unit(extractor, channel)[0], extractor.channels[channel].role == "power"
    relative = (
        extractor.baselines["relative"][channel]
        and not extractor.unknown[channel]
        and not (is_power and unit)
    )
    if relative and level and abs(change) <= 2 * abs(level):
        return f"{figure(100 * abs(change / level))}%"
    if unit == "Hz" and abs(change) < 1:
        return f"{figure(1000 * abs(change))} mHz"
    return f"{figure(abs(change))} {unit}".strip()


def moved(extractor: Extractor, channel: int, change: Measured) -> str:
    """As the predicate of a sentence."""
    step = change.extreme - (change.before or 0.0)
    verb = "rose" if step > 0 else "fell"
    return f"{verb} by {amount(extractor, channel, step, change.before)}, {from_to(change)}"


def movement(extractor: Extractor, channel: int, peak_z: Floats, change: Measured) -> str:
    if max(peak_z[ROUGH], peak_z[TONE]) > _SWING_RATIO * peak_z[[STEP, SHIFT, LEVEL, PEER]].max():
        return "swung far more than usual"
    return moved(extractor, channel, change)


def swing(extractor: Extractor, name: str, amplitude: str, frequency_hz: float | None) -> str:
    if frequency_hz is None:
        return f"{name} keeps swinging, with an amplitude of {amplitude}"
    caveat = "" if extractor.shape.sample_s < _ALIASING_S else " (or a faster one that this rate cannot show)"
    return (
        f"a sustained {frequency_hz:.2f} Hz oscillation{caveat}, with an amplitude of {amplitude} in {name}"
    )
