"""What channels' names tell: the role, the PMU, and the phasor and phase."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, cast

from stream_ad.telemetry.channel import Channel, Power, Quantity, Role

_WORD = re.compile(
    r"(?i:d_?f[/_ ]?dt)|[kKM](?:V(?![a-z])|W|A(?![a-z]))[A-Z]*|(?-i:Mvar|kvar|MVar|kVar)"
    r"|[A-Z]+\d*(?![a-z])|[A-Z]?[a-z]+\d*|\d+"
)
_UNIT = re.compile(r"\s*[\[(]([^\])]*)[\])]\s*$")
_SEPARATORS = " _-:./|"
_PHASE = r"(?:[abcnry012]|ab|bc|ca|[abc]n|l[123]|pos|neg|zero)"
_OF = rf"(?:[vui]{_PHASE}?\d*)?"
_SUFFIX = r"([a-z]?pm|m|h|ph[am]?|mag|ang|rms|real|imag)?\d*"

# In order of precedence: "Real Power" is a power, and "VoltageAng" an angle.
_ROLE_WORDS: dict[Role, re.Pattern[str]] = {
    "rocof": re.compile(r"(rocof|d_?f[/_ ]?dt|dfreq|df)\d*"),
    "frequency": re.compile(r"(freq|frequency|frq|hz)\d*"),
    "angle": re.compile(rf"{_OF}(ang|angles?|theta|deg|degrees?|rad|radians?)\d*|[vi]pha|[vi]h|zh|pa\d+"),
    "magnitude": re.compile(rf"{_OF}(mag|magnitude|amplitude|rms)\d*|[vi](ph)?m\d*|pm\d+"),
    "power": re.compile(r"power|[km]?(w|var|vars)|[km]va|watts?"),
    "imaginary": re.compile(rf"{_OF}(imag|imaginary)\d*"),
    "real": re.compile(rf"{_OF}(real|re)\d*"),
}
_QUANTITY_WORDS: dict[Quantity, re.Pattern[str]] = {
    "voltage": re.compile(rf"volt(s|age)?\d*|kv|[vu]{_PHASE}?\d*{_SUFFIX}"),
    "current": re.compile(rf"curr?(ent)?\d*|ka|amps?|arms|i{_PHASE}?\d*{_SUFFIX}"),
}
_POWER_WORDS: dict[Power, re.Pattern[str]] = {
    "reactive": re.compile(r"reactive|q|[km]?vars?"),
    "apparent": re.compile(r"apparent|s|[km]va"),
}
_LAST_WORDS: dict[Role, re.Pattern[str]] = {
    "status": re.compile(r"(stat|status|digitals?|dig|flags?|quality)\d*"),
    "identifier": re.compile(r"id|idcode|timecode|index|counter|seq|sequence|soc|fracsec|frame|sample|row"),
}
# After a quantity these name something else: a voltage's THD is no voltage.
_DERIVED = re.compile(r"thd|sag|swell|flicker|(un|im)balance|factor|harmonics?\d*|setpoint|alarm")
_UNIT_WORDS = {"hz/s": "rocof", "a": "amps", "va": "kva", "pu": "mag", "p.u.": "mag", "°": "deg"}
_FILLER = re.compile(
    r"phase|phasor|l[123]|pa|[a-z]pm|active|reactive|apparent|pos(itive)?|neg(ative)?|zero|seq|sequence|pu"
)
_PART = re.compile(r"(real|re|imaginary|imag|im|magnitude|mag|angle|ang)$")
_PHASE_LETTER = re.compile(r"[abcnry]|ab|bc|ca|[abc]n")
# These mean something only beside better evidence: F_PU1 is a pump's flow.
WEAK_WORDS: dict[str, Role] = {"f": "frequency", "p": "power", "q": "power", "s": "status"}

# A letter for the part, which only its sibling makes plain: VM and VA, VBM and VBA, MVa and AVa.
_PART_LETTERS = (
    re.compile(r"(?<![a-z])(?P<of>[vi][abc012p]?)(?P<part>[ma])(?P<number>\d*)(?![a-z])", re.IGNORECASE),
    re.compile(r"(?<![A-Za-z])(?P<part>[MA])(?P<of>[VIU][abc012]?)(?P<number>)(?![A-Za-z])"),
)
# Micro-PMUs call their voltages L1 to L3 and their currents C1 to C3.
_MICRO_PMU = re.compile(r"(?<![a-z\d])(?P<of>[lc])(?P<number>[123])(?=[ _-]?(mag|ang))", re.IGNORECASE)
_PHASOR_WORD = re.compile(
    r"(?:volt(?:s|age)?|curr?(?:ent)?|k[va]|amps?|arms|[vui](?P<phase>[abcnry]|ab|bc|ca|[abc]n|l[123]|pos|neg|zero)?)?"
    r"(?P<number>\d*)(?P<terminal>[a-z]?pm)??"
    r"(?:mag|magnitude|amplitude|rms|ang|angles?|theta|deg|degrees?|rad|radians?|real|re|imag|imaginary|im"
    r"|m|h|ph[am]?|p[am]|phase|phasor|pu|seq|sequence)?(?P<index>\d*)"
)
_PHASE_WORD = re.compile(rf"{_PHASE_LETTER.pattern}|l[123]|pos(itive)?|neg(ative)?|zero")

_remembered = lru_cache(maxsize=16_384)  # a fleet's sources share their channel names


class PhasorName(NamedTuple):
    """`north_IA2_mag` has the label `north`, the phase `a` and the rest `2`."""

    label: str
    phase: str  # as it is written: a, ab, l1, pos, 1
    rest: str


def _words(name: str) -> list[re.Match[str]]:
    return list(_WORD.finditer(_UNIT.sub("", name)))


def prefixes(name: str) -> list[str]:
    """Each start of a name that ends with a word, the longest first."""
    return [name[: match.end()] for match in _words(name)[::-1]]


@_remembered
def _telling(word: str) -> bool:
    patterns = (*_ROLE_WORDS.values(), *_QUANTITY_WORDS.values(), *_LAST_WORDS.values())
    return word in WEAK_WORDS or any(pattern.fullmatch(word) for pattern in patterns)


@_remembered
def _split(name: str) -> tuple[str, list[str], str]:
    """The last run of words that say what is measured, with the text before and behind it."""
    matches = _words(name)
    words = [match[0].lower() for match in matches]
    telling = [position for position, word in enumerate(words) if _telling(word)]
    if not telling:
        return _UNIT.sub("", name), [], ""
    first, after = telling[-1], telling[-1] + 1
    while first and (
        first - 1 in telling
        or _FILLER.fullmatch(words[first - 1])
        or (
            first > 1
            and (_PHASE_LETTER.fullmatch(words[first - 1]) or words[first - 1] in ("0", "1", "2", "3"))
            and words[first - 2] in ("phase", "v", "i", "voltage", "current")
        )
    ):
        first -= 1
    while after < len(words) and (_FILLER.fullmatch(words[after]) or _PHASE_LETTER.fullmatch(words[after])):
        after += 1
    behind = name[matches[after].start() : matches[-1].end()] if after < len(words) else ""
    return name[: matches[first].start()].strip(_SEPARATORS), words[first:after], behind


def telling_words(name: str) -> list[str]:
    return _split(name)[1]


@_remembered
def phasor_name(name: str) -> str:
    """A name without the word for its part, which the two halves of a phasor then share."""
    return " ".join(_PART.sub("", match[0].lower()) for match in _words(name))


@_remembered
def parse_phasor(name: str) -> PhasorName:
    before, words, behind = _split(name)
    phases, numbers, rest = list[str](), list[str](), list[str]()
    for word in words:
        if _PHASE_WORD.fullmatch(word):
            phases.append(word.removesuffix("itive").removesuffix("ative"))
        elif match := _PHASOR_WORD.fullmatch(word):
            phases += filter(None, [match["phase"]])
            numbers += filter(None, (match["number"], match["index"]))
            rest += filter(None, [match["terminal"]])
        else:
            rest.append(word.removesuffix("h") if word == "zh" else word)
    phase, *others = phases + numbers or [""]
    return PhasorName(f"{before} {behind}".strip(), phase, "".join((*others, *rest)))


def power_kind(name: str, unit: str) -> Power:
    words = [*telling_words(name), _UNIT_WORDS.get(unit.lower(), unit.lower())]
    return next((kind for word in words for kind, it in _POWER_WORDS.items() if it.fullmatch(word)), "active")


@_remembered
def describe(name: str, unit: str = "") -> Channel:
    """What a name tells by itself, with its unit: that given, or else any in brackets at its end."""
    unit = unit or (match[1].strip() if (match := _UNIT.search(name)) else "")
    before, words, behind = _split(name)
    pmu = before or behind
    for role, pattern in _LAST_WORDS.items():
        if len(words) == 1 and pattern.fullmatch(words[0]):
            return Channel(name, role, "", pmu)
    if any(_DERIVED.fullmatch(match[0].lower()) for match in _words(behind)[:1]):
        return Channel(name, "other", "", before, unit)
    words = [*words, _UNIT_WORDS.get(unit.lower(), unit.lower())]
    quantity = next(
        (key for word in words[::-1] for key, it in _QUANTITY_WORDS.items() if it.fullmatch(word)), ""
    )
    for role, pattern in _ROLE_WORDS.items():
        if any(map(pattern.fullmatch, words)):
            is_phasor = role not in ("frequency", "rocof", "power")
            return Channel(name, role, cast(Quantity, quantity if is_phasor else ""), pmu, unit)
    if quantity and words[0] not in WEAK_WORDS:
        return Channel(name, "magnitude", cast(Quantity, quantity), pmu, unit)
    return Channel(name, "other", "", pmu, unit)


def spelled_out(names: Sequence[str]) -> list[str]:
    """Names with their abbreviations written in full. Beside VM, VA is an angle and not phase A."""
    spelled = [
        name
        if describe(name).quantity and not _UNIT.search(name)
        else _MICRO_PMU.sub(lambda it: f"{'V' if it['of'] in 'lL' else 'I'}_L{it['number']}_", name)
        for name in names
    ]
    for pattern in _PART_LETTERS:
        found = [(at, match) for at, name in enumerate(spelled) for match in [*pattern.finditer(name)][-1:]]
        keys = [(it.string[: it.start()], it["of"].lower(), it["number"]) for _, it in found]
        parts = {(key, match["part"].lower()) for key, (_, match) in zip(keys, found, strict=True)}
        for key, (at, match) in zip(keys, found, strict=True):
            if {(key, "m"), (key, "a")} <= parts:
                part = "mag" if match["part"] in "mM" else "ang"
                word = f"{key[1].replace('p', 'pos')}_{part}{key[2]}"
                spelled[at] = key[0] + word + match.string[match.end() :]
    return spelled
