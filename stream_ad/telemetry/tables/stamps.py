"""Dates and times of day written as text."""

import calendar
import re
from collections.abc import Iterable
from datetime import date
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_ad.records import Floats
from stream_ad.telemetry.read_settings import DateOrder
from stream_ad.telemetry.tables.cells import categories, floats, only_matching
from stream_ad.telemetry.times import in_leap_second

DAY_S = 86400
_EPOCH = date(1970, 1, 1).toordinal()
_MONTHS = {name.lower(): number for number, name in enumerate(calendar.month_abbr) if name}
_DATE = (
    r"\d+ days?|"
    r"\d{1,4}[-/. ](?:\d\d?|[a-z]{3,9}\.?)[-/. ](?:\d{4}|\d\d?)|[a-z]{3,9}\.? +\d\d?,? +\d{4}|\d{8}"
)
_PARTS = (
    rf"(?i)^[\s'=\x22]*(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?(?P<date>{_DATE})?[t_ ,-]*"
    r"(?:(?P<h>\d\d?)(?:[:.-]?(?P<m>\d\d))?(?:[:.-]?(?P<s>\d\d))?(?P<fraction>[.,:]\d+)?)?"
    r" *(?P<zone>[a-z.]*\s*[a-z]*(?:[-+]\d\d?:?\d?\d?)?)[\s'\x22]*$"
)
_ZONE = re.compile(r"(?:([ap])\.?m\.?)? *([a-z]*)(?:([-+])(\d\d?):?(\d\d)?)?", re.IGNORECASE)
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "est": -5, "edt": -4}
_ZONE_HOURS |= {"cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}


class Stamps(NamedTuple):
    seconds: Floats  # whole; NaN where unreadable
    fractions: Floats
    offsets_s: Floats  # east of UTC; NaN where no zone is named
    period_s: int = 0  # after which stamps with no date start again


def _day(text: str, order: DateOrder) -> float:
    """Days since 1970, or NaN. `order` settles only what the text leaves open."""
    if text.endswith(("day", "days")):  # since the start, as pandas writes it
        return int(text.split()[0])
    fields = [text[:4], text[4:6], text[6:]] if text.isdigit() else re.findall(r"\d+|[a-z]+", text.lower())
    if len(fields) != 3:
        return np.nan
    if len(fields[0]) == 4 and fields[0].isdigit():
        order = "ymd"
    elif fields[0].isalpha():
        order = "mdy"
    elif fields[1].isalpha() and order != "ymd":
        order = "dmy"
    year, month, day = (fields[order.index(letter)] for letter in "ymd")
    try:
        century = 0 if len(year) > 2 else 2000 if int(year) < 70 else 1900
        return date(century + int(year), _MONTHS.get(month[:3]) or int(month), int(day)).toordinal() - _EPOCH
    except ValueError:
        return np.nan


def dates_in(column: pa.Array) -> list[str]:
    """The distinct dates, in the order they come."""
    return [text for text in categories(pc.extract_regex(column, _PARTS).flatten()[0])[0] if text]


def date_order(dates: Iterable[str]) -> DateOrder | None:
    """The one order in which the dates are valid and follow day by day, if there is one."""
    dates = list(dict.fromkeys(dates))
    orders: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")
    days = {order: [_day(text, order) for text in dates] for order in orders}
    readable = {order: np.isfinite(days[order]).sum() for order in orders}
    valid = [order for order in orders if readable[order] == max(readable.values())]
    daily = [
        order
        for order in valid
        if len(dates) > 1 and all(b - a == 1 for a, b in pairwise(sorted(days[order])))
    ]
    # A year of two digits comes last, and points go with the day first, unless the dates show otherwise.
    likely = daily or [order for order in valid if order != "ymd"] or valid
    is_settled = np.array_equal(days[likely[0]], days[likely[-1]], equal_nan=True)
    return likely[0] if is_settled or "." in dates[0] else None


def _zones(column: pa.Array) -> tuple[Floats, Floats]:
    """Each stamp's half of the day (0, 12 or NaN) and its offset in seconds (NaN for none)."""
    words, codes = categories(column)
    found = []
    for word in words:
        match = _ZONE.fullmatch(word.lower())
        if not match or (match[2] and match[2] not in _ZONE_HOURS):
            found.append((np.nan, np.inf))
            continue
        half, zone, sign, hours, minutes = match.groups()
        offset = (
            float(f"{sign}1") * (int(hours) + int(minutes or 0) / 60)
            if sign
            else _ZONE_HOURS.get(zone, np.nan)
        )
        found.append(({"a": 0, "p": 12}.get(half, np.nan), offset * 3600))
    halves, offsets = np.array(found)[codes].T
    return halves, offsets


def parse_stamps(column: pa.Array, order: DateOrder) -> Stamps:
    dates, *clock, fraction, zone = pc.extract_regex(column, _PARTS).flatten()
    hours, minutes, seconds = (floats(only_matching(part, ".")) for part in clock)
    fractions = np.nan_to_num(floats(only_matching(pc.utf8_replace_slice(fraction, 0, 1, "0."), r"\.\d")))
    halves, offsets = _zones(zone)
    words, codes = categories(dates)
    if len(words) > 1 and any(words):
        days, period = np.array([_day(word, order) for word in words])[codes], 0
    else:
        days, period = np.where(np.isnan(minutes), np.nan, 0), DAY_S
        if (
            np.isnan(seconds).all() and pc.match_substring_regex(fraction, ".").true_count
        ):  # a spreadsheet's mm:ss.t
            hours, minutes, seconds, period = np.zeros(len(column)), hours, minutes, 3600
    hours, minutes, seconds = np.nan_to_num(
        [np.where(np.isnan(halves), hours, hours % 12 + halves), minutes, seconds]
    )
    fractions, seconds = (
        np.where(seconds == 60, in_leap_second(fractions), fractions),
        seconds - (seconds == 60),
    )
    whole = days * DAY_S + hours * 3600 + minutes * 60 + seconds
    is_valid = ((hours <= 24) | (period > 0)) & (minutes < 60) & (seconds < 60) & ~np.isinf(offsets)
    return Stamps(np.where(is_valid, whole, np.nan), fractions, offsets, period)
