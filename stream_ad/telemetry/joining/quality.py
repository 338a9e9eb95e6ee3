"""Quality columns and flags, applied to the values that they are about."""

import re
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from stream_ad.records import Flags, Floats, Frame, Layout
from stream_ad.telemetry.joining.measurements import is_long

_NAME = r"(?:data[\W_]*)?qual(?:ity)?(?:[\W_]*(?:flags?|code))?|qc|q[\W_]*flags?|flags?"
_QUALITY = re.compile(
    rf"(?i)(?:(?P<of>.*?)[\W_]*)(?:{_NAME}|(?P<words_only>status))|(?:{_NAME})[\W_]+(?P<behind>.+)"
)
_BAD_WORDS = re.compile(
    r"(?i)[\W_]*(bad|uncertain|questionable|suspect|invalid|stale|fail|error|comm|no.?data|not|false|missing"
    r"|i/o|timeout|offline|out.?of|[bu]$)"
)
_OPC_GOOD = 192  # OPC DA: bits 7 and 6 are 11 for good, 01 for uncertain and 00 for bad
_OPC_UA_NOT_GOOD = 1 << 30  # bits 31 and 30 are 00 for good
_GOOD_CODES = (0.0, 1.0, 100.0)  # no flag raised; true; per cent


class _Rule(NamedTuple):
    name: str
    at: int
    is_text: bool
    targets: list[int]  # among the channels that are kept


class _Plan(NamedTuple):
    layout: Layout
    channels: list[int]
    text_channels: list[int]
    rules: list[_Rule]


def is_quality_name(name: str) -> bool:
    return bool(_QUALITY.fullmatch(name))


def _targets(name: str, is_text: bool, layout: Layout) -> list[str]:
    """`freq_quality` is about `freq`, `B7_quality` about `B7_...`, and `quality` about the whole row."""
    if not (match := _QUALITY.fullmatch(name)) or (match["words_only"] and not is_text):
        return []
    measured = [it for it in layout.channels if not is_quality_name(it)]
    if not (of := match["of"] or match["behind"]):
        # KDD99 has a `flag`, and a PMU's flags are its digitals.
        return measured if is_long(layout) or re.search("(?i)q", name) else []
    own = [it for it in measured if re.fullmatch(rf"{re.escape(of)}([\W_]*(?i:value)|\s*[\[(].*)?", it)]
    is_group = bool(re.search("(?i)qual", name))
    return own or [it for it in measured if is_group and re.match(rf"{re.escape(of)}[\W_]", it)]


@lru_cache(maxsize=4096)
def _plan(layout: Layout) -> _Plan | None:
    found = [
        (name, at, is_text, targets)
        for is_text, names in zip((False, True), layout, strict=True)
        for at, name in enumerate(names)
        if (targets := _targets(name, is_text, layout))
    ]
    if not found:
        return None
    flags = {name for name, *_ in found}
    kept = Layout(*(tuple(it for it in names if it not in flags) for names in layout))
    channels, text_channels = ([at for at, it in enumerate(names) if it not in flags] for names in layout)
    rules = [_Rule(name, at, is_text, [*map(kept.channels.index, its)]) for name, at, is_text, its in found]
    return _Plan(kept, channels, text_channels, rules)


def quality_columns(layout: Layout) -> list[str]:
    return [rule.name for rule in plan.rules] if (plan := _plan(layout)) else []


def _bad_codes(codes: Floats, name: str, good_codes: dict[str, float]) -> Flags:
    """0 is good in most systems and bad in OPC DA, so a column's own codes show which it follows."""
    is_opc_good = (codes >= _OPC_GOOD) & (codes < 256)
    if is_opc_good.any():
        good_codes[name] = _OPC_GOOD
    elif name not in good_codes and (counts := (codes[:, None] == _GOOD_CODES).sum(axis=0)).any():
        good_codes[name] = _GOOD_CODES[counts.argmax()]
    if (good := good_codes.get(name)) is None:
        return codes >= _OPC_UA_NOT_GOOD
    return ~np.isnan(codes) & (~is_opc_good if good == _OPC_GOOD else codes != good)


def with_quality_applied(frame: Frame, good_codes: dict[str, float]) -> Frame:
    """Values that are bad or uncertain are missing, and the quality columns are gone.

    `good_codes` is the source's memory of which code means good in each column.
    """
    if frame.independent or not (plan := _plan(frame.layout)):
        return frame
    values = frame.values[:, plan.channels]
    for rule in plan.rules:
        if rule.is_text and frame.text is not None:
            words = frame.text[:, rule.at].tolist()
            bad_words = set(filter(_BAD_WORDS.match, set(words)))
            is_bad = np.fromiter(map(bad_words.__contains__, words), bool, len(words))
        else:
            is_bad = _bad_codes(frame.values[:, rule.at], rule.name, good_codes)
        if is_bad.any():
            values[np.flatnonzero(is_bad)[:, None], rule.targets] = np.nan
    text = frame.text[:, plan.text_channels] if frame.text is not None and plan.text_channels else None
    return replace(frame, layout=plan.layout, values=values, text=text)
