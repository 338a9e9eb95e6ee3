"""What each channel measures and which PMU it belongs to, from its name, its unit and its values."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, cast, get_args

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from stream_ad.errors import UserError
from stream_ad.records import Floats

Role = Literal[
    "frequency", "rocof", "magnitude", "angle", "real", "imaginary", "power", "status", "identifier", "other"
]
Quantity = Literal["voltage", "current", ""]

NOMINAL_HZ = (50.0, 60.0)
# Exports write angles from -pi to pi or from 0 to 2 pi, and overshoot a little.
RADIAN_REACH = 6.5


class Channel(Struct, frozen=True):
    name: str
    role: Role
    quantity: Quantity = ""
    pmu: str = ""
    unit: str = ""


_WORD = re.compile(
    r"(?i:d_?f[/_ ]?dt)|[kKM](?:V(?![a-z])|W|A(?![a-z]))[A-Z]*|[A-Z]+\d*(?![a-z])|[A-Z]?[a-z]+\d*|\d+"
)
_UNIT = re.compile(r"\s*[\[(]([^\])]*)[\])]\s*$")
_PHASE = r"(?:[abcnry012]|ab|bc|ca|[abc]n|l[123]|pos|neg|zero)"
_OF = rf"(?:[vui]{_PHASE}?\d*)?"

# In order of precedence: "Real Power" is a power, and "VoltageAng" an angle.
_ROLE_WORDS: dict[Role, re.Pattern[str]] = {
    role: re.compile(pattern)
    for role, pattern in cast(
        dict[Role, str],
        {
            "rocof": r"(rocof|d_?f[/_ ]?dt|dfreq|df)\d*",
            "frequency": r"(freq|frequency|frq|hz)\d*",
            "angle": rf"{_OF}(ang|angle|angles|theta|deg|degrees?|rad|radians?)\d*|[vi]pha|[vi]h|zh|pa\d+",
            "magnitude": rf"{_OF}(mag|magnitude|amplitude|rms)\d*|[vi](ph)?m\d*|pm\d+",
            "power": r"power|[km]?(w|var|vars)|[km]va|watts?",
            "imaginary": rf"{_OF}(imag|imaginary)\d*",
            "real": rf"{_OF}(real|re)\d*",
        },
    ).items()
}
_QUANTITY_WORDS: dict[Quantity, re.Pattern[str]] = {
    "voltage": re.compile(
        rf"volt(s|age)?\d*|kv|[vu]{_PHASE}?\d*([a-z]?pm|m|h|ph[am]?|mag|ang|rms|real|imag)?\d*"
    ),
    "current": re.compile(
        rf"curr?(ent)?\d*|ka|amps?|arms|i{_PHASE}?\d*([a-z]?pm|m|h|ph[am]?|mag|ang|rms|real|imag)?\d*"
    ),
}
_LAST_WORDS: dict[Role, re.Pattern[str]] = {
    "status": re.compile(r"(stat|status|digitals?|dig|flags?|quality)\d*"),
    "identifier": re.compile(r"id|idcode|timecode|index|counter|seq|sequence|soc|fracsec|frame|sample|row"),
}
_UNIT_WORDS = {"hz/s": "rocof", "a": "amps", "va": "power", "pu": "mag", "p.u.": "mag", "°": "deg"}
_FILLER = re.compile(r"phase|phasor|l[123]|pa|[a-z]pm|active|reactive|apparent|pos|neg|zero|seq|sequence|pu")
_PART = re.compile(r"(real|re|imaginary|imag|im|magnitude|mag|angle|ang)$")
_PHASE_LETTER = re.compile(r"[abcnry]")
# These mean something only beside better evidence: F_PU1 is a pump's flow.
_WEAK_WORDS: dict[str, Role] = {"f": "frequency", "p": "power", "q": "power", "s": "status"}

_remembered = lru_cache(maxsize=16_384)  # a fleet's sources share their channel names


def _words(name: str) -> list[re.Match[str]]:
    return list(_WORD.finditer(_UNIT.sub("", name)))


@_remembered
def _telling(word: str) -> bool:
    patterns = (*_ROLE_WORDS.values(), *_QUANTITY_WORDS.values(), *_LAST_WORDS.values())
    return word in _WEAK_WORDS or any(pattern.fullmatch(word) for pattern in patterns)


@_remembered
def _split(name: str) -> tuple[str, list[str]]:
    """A name's PMU, and the last run of words that say what is measured."""
    matches = _words(name)
    words = [match[0].lower() for match in matches]
    telling = [position for position, word in enumerate(words) if _telling(word)]
    if not telling:
        return _UNIT.sub("", name), []
    first, after = telling[-1], telling[-1] + 1
    while first and (
        first - 1 in telling
        or _FILLER.fullmatch(words[first - 1])
        or (
            first > 1
            and _PHASE_LETTER.fullmatch(words[first - 1])
            and words[first - 2] in ("phase", "v", "i")
        )
    ):
        first -= 1
    while after < len(words) and (_FILLER.fullmatch(words[after]) or _PHASE_LETTER.fullmatch(words[after])):
        after += 1
    before = name[: matches[first].start()].strip(" _-:./|")
    behind = name[matches[after].start() : matches[-1].end()] if after < len(words) else ""
    return before or behind, words[first:after]


@_remembered
def phasor_name(name: str) -> str:
    """A name without the word for its part, which the two halves of a phasor then share."""
    return " ".join(_PART.sub("", match[0].lower()) for match in _words(name))


@_remembered
def describe(name: str) -> Channel:
    """What a name tells by itself, with any unit in brackets at its end."""
    unit = match[1].strip() if (match := _UNIT.search(name)) else ""
    pmu, words = _split(name)
    for role, pattern in _LAST_WORDS.items():
        if words and pattern.fullmatch(words[-1]) and len(words) == 1:
            return Channel(name, role, "", pmu)
    words = [*words, _UNIT_WORDS.get(unit.lower(), unit.lower())]
    quantity = next(
        (key for word in words[::-1] for key, it in _QUANTITY_WORDS.items() if it.fullmatch(word)), ""
    )
    for role, pattern in _ROLE_WORDS.items():
        if any(map(pattern.fullmatch, words)):
            is_phasor = role not in ("frequency", "rocof", "power")
            return Channel(name, role, cast(Quantity, quantity if is_phasor else ""), pmu, unit)
    if quantity and words[0] not in _WEAK_WORDS:
        return Channel(name, "magnitude", cast(Quantity, quantity), pmu, unit)
    return Channel(name, "other", "", pmu, unit)


def _by_values(channel: Channel, values: Floats, among_phasors: bool) -> Channel:
    """Settle what the name left open. Zeros are dropouts, and say nothing."""
    values = values[(np.abs(values) < 1e18) & (values != 0)]
    if channel.role == "other":
        weak = next((_WEAK_WORDS[word] for word in _split(channel.name)[1] if word in _WEAK_WORDS), None)
        level = float(np.median(values)) if len(values) else np.nan
        spread = float(np.median(np.abs(values - level))) if len(values) else np.nan
        near_nominal = any(abs(level - nominal) < 0.6 for nominal in NOMINAL_HZ)
        if near_nominal and (0 < spread < 0.03 or (weak == "frequency" and (among_phasors or spread < 0.06))):
            return replace(channel, role="frequency")
        if weak and among_phasors:
            return replace(channel, role=weak)
        if not weak and abs(level - 1) < 0.15 and 0 < spread < 0.01:
            return replace(channel, role="magnitude", quantity="voltage", unit=channel.unit or "pu")
    if channel.role == "angle" and not channel.unit:
        named_degrees = any(word.startswith("deg") for word in _split(channel.name)[1])
        small = len(values) > 0 and np.abs(values).max() <= RADIAN_REACH
        return replace(channel, unit="rad" if small and not named_degrees else "deg")
    return channel


def _by_siblings(channels: list[Channel]) -> list[Channel]:
    """Beside VM, VA is an angle and not phase A. Beside a real part, Imag is not a current's magnitude."""
    leads = ["".join(_split(channel.name)[1][:1]) for channel in channels]
    spelled = {(channel.pmu, lead) for channel, lead in zip(channels, leads, strict=True)}
    first_halves = {phasor_name(it.name): it for it in channels[::-1] if it.role == "magnitude"}
    first_halves |= {phasor_name(it.name): it for it in channels if it.role == "real"}
    settled = []
    for channel, lead in zip(channels, leads, strict=True):
        half = first_halves.get(phasor_name(channel.name), channel)
        if re.fullmatch(r"[vi]a\d*", lead) and (channel.pmu, lead.replace("a", "m")) in spelled:
            channel = replace(channel, role="angle")
        elif half.role == "real" and half is not channel:
            channel = replace(half, name=channel.name, role="imaginary")
        elif channel.role == "angle" and not channel.quantity:
            channel = replace(channel, quantity=half.quantity)
        settled.append(channel)
    return settled


def _by_stations(channels: list[Channel]) -> list[Channel]:
    """A PMU has one frequency, so that channel's prefix claims the phasors, however they are named."""
    stations = {channel.pmu for channel in channels if channel.role == "frequency" and channel.pmu}

    def station(channel: Channel) -> str:
        prefixes = (channel.name[: match.end()] for match in _words(channel.name)[::-1])
        return next((prefix for prefix in prefixes if prefix in stations), channel.pmu)

    return [replace(channel, pmu=station(channel)) for channel in channels]


def parse_override(override: str) -> tuple[str, dict[str, str]]:
    """`PATTERN=ROLE[@PMU]` as a pattern and the fields that it sets."""
    pattern, _, assignment = override.rpartition("=")
    role, _, pmu = assignment.partition("@")
    roles: dict[str, dict[str, str]] = {name: {"role": name} for name in get_args(Role)} | {"": {}}
    for quantity in ("voltage", "current"):
        roles[quantity] = {"role": "magnitude", "quantity": quantity}
        roles[f"{quantity}-angle"] = {"role": "angle", "quantity": quantity}
    if not pattern or not assignment or role not in roles:
        names = ", ".join(filter(None, roles))
        raise UserError(f"--channel {override!r}: write PATTERN=ROLE[@PMU], with ROLE among {names}")
    return pattern, roles[role] | ({"pmu": pmu} if pmu else {})


def _overridden(channels: list[Channel], overrides: Sequence[str]) -> list[Channel]:
    for pattern, fields in map(parse_override, overrides):
        channels = [
            replace(channel, **fields)
            if channel.name == pattern or fnmatchcase(channel.name, pattern)
            else channel
            for channel in channels
        ]
    return channels


def channel_roles(
    names: Sequence[str], sample: Floats | None, overrides: Sequence[str] = ()
) -> list[Channel]:
    """Roles for a source's channels. `sample` holds its first records, (records, channels)."""
    channels = _overridden(_by_siblings([describe(name) for name in names]), overrides)
    among_phasors = any(channel.role in ("angle", "frequency") for channel in channels)
    columns = np.empty((len(names), 0)) if sample is None else sample.T
    channels = [_by_values(*pair, among_phasors) for pair in zip(channels, columns, strict=True)]
    # A source's angles share a unit, and one of them may simply sit near zero.
    if any(channel.role == "angle" and channel.unit == "deg" for channel in channels):
        channels = [
            replace(channel, unit="deg")
            if channel.unit == "rad" and "rad" not in channel.name.lower()
            else channel
            for channel in channels
        ]
    return _overridden(_by_stations(channels), overrides)
