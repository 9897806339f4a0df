"""Reads dates that name a day, a month or a year, such as "02.01.2020" or "2 January".

They are matched here, because dateparser takes about 10 ms for each, and gives only one of the
possible readings.
"""

import re
from functools import cache

from crawlkit.web.dates.periods import (
    DAY,
    FIRST_YEAR,
    FIRST_ZONE,
    HOUR,
    LAST_ZONE,
    day_start,
    last_occurrence,
    month_end,
)
from crawlkit.web.dates.vocabulary import WORD, YEAR, months_named

# The year before each Japanese or Taiwanese era's first.
_ERAS = {"令和": 2018, "平成": 1988, "民國": 1911, "民国": 1911}

_TIME = (
    r"(?:(?:[T ,]{0,3}| at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?"
    r" ?(?P<half>[AaPp]\.? ?[Mm]\b\.?)?"
    r" ?(?P<zone>(?:Z|UTC|GMT)?[+-]\d\d?(?::?\d\d)?|(?:Z|UTC|GMT)\b)?)?"
)
# Three numbers, in an order that is not yet known.
_NUMERIC = re.compile(
    rf"(?<!\d)(?<!\d:)(?P<era>{'|'.join(_ERAS)})? ?(?P<a>\d{{1,4}}) ?(?P<mark>[-/.年년]) ?"
    rf"(?P<b>\d\d?) ?[-/.月월] ?(?P<c>\d{{1,4}})(?![\d:]) ?[日일号號.]?{_TIME}"
)
# A year, a year and month, or a day and month.
PARTIAL = re.compile(
    r"(?P<a>\d{1,4}) ?(?:年|년|(?P<mark>[-/.年년月월]) ?(?P<b>\d{1,4}) ?[月월日일号.]?)?"
    r"(?: ?\d\d?:\d\d(?::\d\d)?)?"
)
_DOTTED_CLOCK = re.compile(r"[012]?\d\.[0-5]\d")  # "10.05" may be a time of day.

_PARTS = {
    "day": r"(?<![\d:])(?P<day>\d\d?)(?![\d:])(?:st|nd|rd|th|er|o\b)?",
    "month": rf"(?P<month>{WORD})",
    "year": r"(?P<year>\d{4})(?!\d)",
    "short_year": r"(?P<year>\d\d)(?=$| \d\d:)",  # As in old feeds: "30 Dec 26 10:00:00 GMT".
}
_BETWEEN_PARTS = r"[ ,./-]{0,3}(?:(?:of|del?) )?"
_ORDERS_WITH_MONTH_NAME = (
    ("day", "month", "year"),
    ("month", "day", "year"),
    ("year", "month", "day"),
    ("day", "month", "short_year"),
    ("month", "year"),
    ("day", "month"),
    ("month", "day"),
)


def take_calendar_dates(text: str, now: float) -> tuple[list[float | None], str]:
    """Returns the reading of each calendar date, None if it has none, and the rest of the text.

    In the rest, a "|" stands in for each date, so that its neighbours do not join into another.
    """
    readings = [_read_numeric(match, now) for match in _NUMERIC.finditer(text)]
    rest = _NUMERIC.sub("|", text)

    def take(match: re.Match[str]) -> str:
        if "year" not in match.re.groupindex and YEAR.search(match.string):
            return match[0]  # It may well have a year, in a place that no pattern expects.
        months = months_named(match["month"].lower())
        if not months:
            return match[0]
        readings.append(_read_named(match, months, now))
        return "|"

    for order in _ORDERS_WITH_MONTH_NAME:
        if not re.search(r"\d", rest):
            break
        rest = _pattern_for(order).sub(take, rest)
    return readings, rest


def read_partial(match: re.Match[str], now: float) -> float | None:
    """Reads a year, a year and month, or a day and month."""
    a, b = int(match["a"]), int(match["b"] or 12)
    if max(a, b) >= FIRST_YEAR:
        return month_end(year=max(a, b), month=min(a, b))
    if not match["b"] or _DOTTED_CLOCK.fullmatch(match[0]):
        return None
    orders = [(a, b)] if match["mark"] in "月월" else [(a, b), (b, a)]
    start = last_occurrence(orders, now)
    return None if start is None else start + DAY + LAST_ZONE


@cache
def _pattern_for(order: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(_BETWEEN_PARTS.join(_PARTS[part] for part in order) + _TIME)


def _seconds_into_day(match: re.Match[str]) -> int:
    """Returns the latest that a date's time can be, counted from the start of its day in UTC."""
    if not match["hour"]:
        return DAY + LAST_ZONE
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + (12 if match["half"][0] in "Pp" else 0)
    seconds = hour * HOUR + int(match["minute"]) * 60 + int(match["second"] or 59)
    if not match["zone"]:
        return seconds + LAST_ZONE  # A zone's name is no help: CST is in China and in Chicago.
    offset = re.search(r"([+-])(\d\d?):?(\d\d)?$", match["zone"])
    if not offset:
        return seconds
    offset_seconds = int(offset[2]) * HOUR + int(offset[3] or 0) * 60
    return seconds - offset_seconds if offset[1] == "+" else seconds + offset_seconds


def _read_numeric(match: re.Match[str], now: float) -> float | None:
    """Reads three numbers in each order (year, month, day) that they could have."""
    a, b, c = int(match["a"]), int(match["b"]), int(match["c"])
    if match["era"]:
        orders = [(_ERAS[match["era"]] + a, b, c)]
    elif len(match["a"]) > 2:
        orders = [(a, b, c)]
    elif len(match["c"]) > 2:
        orders = [(c, b, a), (c, a, b)]
    elif match["mark"] in "年년":
        orders = [(2000 + a, b, c)] if len(match["a"]) == 2 else []
    elif len(match["c"]) == 2:
        orders = [(2000 + c, b, a), (2000 + c, a, b), (2000 + a, b, c)]
    else:
        return None
    starts = list(filter(None, (day_start(*order) for order in orders)))
    if len(orders) == 3:
        # With a two-digit year, prefer a day that has come: "30.01.20" is from 2020, not 2030.
        starts = [start for start in starts if start <= now + FIRST_ZONE] or starts
    return max(starts) + _seconds_into_day(match) if starts else None


def _read_named(match: re.Match[str], months: set[int], now: float) -> float | None:
    """Reads a date with a month's name, which may mean another month in another language."""
    parts = match.groupdict()
    if "year" not in parts:
        start = last_occurrence([(month, int(parts["day"])) for month in months], now)
    else:
        year = int(parts["year"]) + (2000 if len(parts["year"]) == 2 else 0)
        if "day" not in parts:
            return month_end(year, max(months))
        starts = (day_start(year, month, int(parts["day"])) for month in months)
        start = max(filter(None, starts), default=None)
    return None if start is None else start + _seconds_into_day(match)
