"""Which channels are the parts of one phasor, and which phasors the phases of one voltage or current."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from stream_ad.telemetry.channel import PHASOR_PARTS, Channel, Phase
from stream_ad.telemetry.names import PhasorName, parse_phasor

_LETTERS: dict[str, Phase] = {
    **dict.fromkeys(("a", "an", "l1"), "a"),
    **dict.fromkeys(("b", "bn", "l2"), "b"),
    **dict.fromkeys(("c", "cn", "l3"), "c"),
    "pos": "positive",
    "neg": "negative",
    "zero": "zero",
}
_COLOURS: dict[str, Phase] = {"r": "a", "y": "b", "b": "c"}
_LINE_TO_LINE: dict[str, Phase] = {"ab": "a", "bc": "b", "ca": "c"}
_NUMBERED_LINES: dict[str, Phase] = {"12": "a", "23": "b", "31": "c"}
_NUMBERED_PHASES: dict[str, Phase] = {"1": "a", "2": "b", "3": "c"}
_SEQUENCES: dict[str, Phase] = {"1": "positive", "2": "negative", "0": "zero"}
# A negative sequence is a few percent of the positive one; a second bus or feeder is of like size.
_MOST_NEGATIVE_SHARE = 0.3
_SYMBOLS = {"voltage": "v", "current": "i", "": ""}


def _phases(levels: Mapping[str, float], may_be_phases: bool) -> dict[str, Phase]:
    """The meaning of each phase as it is written in one set, given each one's level or NaN."""
    written = set(levels)
    numbers = {it for it in written if it.isdigit()}
    meanings = _LETTERS | _LINE_TO_LINE | (_COLOURS if "y" in written else {})
    if numbers >= set(_NUMBERED_LINES) and numbers <= {*_NUMBERED_LINES, *_NUMBERED_PHASES}:
        meanings, numbers = meanings | _NUMBERED_LINES, numbers - set(_NUMBERED_LINES)
    if numbers == set(_NUMBERED_PHASES):
        return meanings | (_NUMBERED_PHASES if may_be_phases else {})
    share = levels["2"] / (levels["1"] or float("nan")) if {"1", "2"} <= numbers else float("nan")
    is_plain = numbers == {"1"} or "0" in numbers or written != numbers
    if numbers <= set(_SEQUENCES) and (share < _MOST_NEGATIVE_SHARE or (is_plain and not share > 0.8)):
        return meanings | _SEQUENCES
    return meanings


def _title(name: PhasorName, channel: Channel, phase: str) -> str:
    return f"{name.label} {_SYMBOLS[channel.quantity]}{phase}{name.rest}".strip() or "phasor"


def paired(channels: Sequence[Channel], spelled: Sequence[str], levels: Sequence[float]) -> list[Channel]:
    """Fill in `phasor`, `phase` and `phase_set` from the names in `spelled`. Order plays no part."""
    parts = {at: parse_phasor(spelled[at]) for at, it in enumerate(channels) if it.role in PHASOR_PARTS}
    sets: defaultdict[tuple[str, str, str], dict[str, float]] = defaultdict(dict)
    for at, name in sorted(parts.items(), key=lambda it: (channels[it[0]].role == "magnitude", it[1])):
        level = levels[at] if channels[at].role == "magnitude" else float("nan")
        sets[name.label, channels[at].quantity, name.rest][name.phase] = level
    # Beside a single voltage, I1, I2 and I3 are three feeders.
    lone = {label for (label, quantity, _), it in sets.items() if quantity == "voltage" and len(it) == 1}
    meanings = {key: _phases(it, key[0] not in lone) for key, it in sets.items()}
    found = list(channels)
    for at, name in parts.items():
        channel = channels[at]
        phase = meanings[name.label, channel.quantity, name.rest].get(name.phase, "")
        between = "ll" if name.phase in (*_LINE_TO_LINE, *_NUMBERED_LINES) else ""
        phase_set = _title(name, channel, between) if phase else ""
        found[at] = replace(
            channel, phasor=_title(name, channel, name.phase), phase=phase, phase_set=phase_set
        )
    return found


def with_strays_paired(channels: Sequence[Channel], fixed: Sequence[bool]) -> list[Channel]:
    """A PMU's only magnitude without an angle and its only angle without a magnitude are one phasor.

    The channels marked in `fixed` were paired by the user.
    """
    phasors: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for at, channel in enumerate(channels):
        phasors[channel.pmu, channel.phasor].append(at)
    strays: defaultdict[tuple[str, str, str, str], list[int]] = defaultdict(list)
    for at, *others in phasors.values():
        if not others and not fixed[at]:
            strays[channels[at].pmu, channels[at].quantity, channels[at].phase, channels[at].role].append(at)
    found = list(channels)
    for (*kind, role), (at, *others) in strays.items():
        first_role = {"angle": "magnitude", "imaginary": "real"}.get(role, "")
        firsts = strays.get((kind[0], kind[1], kind[2], first_role), [])
        if len(firsts) == 1 and not others:
            first = channels[firsts[0]]
            found[at] = replace(channels[at], phasor=first.phasor, phase_set=first.phase_set)
    return found
