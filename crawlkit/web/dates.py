"""Dates as sites spell them, read so that no page is wrongly taken for old.

Every doubt (the time zone, the order of day and month, rounding) is settled towards the later time.
"""

import calendar
import re
import unicodedata
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import Any

MAX_LENGTH = 200

_HOUR, _DAY = 3600, 86400
_LAST_ZONE = 12 * _HOUR  # A day ends last at UTC-12,
_FIRST_ZONE = 14 * _HOUR  # and begins first at UTC+14.
# An earlier year belongs to another calendar (1405 is a Persian year), or is a placeholder.
_FIRST_YEAR = 1900
_ERAS = {"令和": 2018, "平成": 1988, "民國": 1911, "民国": 1911}
_UNITS = {"week": 7 * _DAY, "month": 30 * _DAY, "year": 365 * _DAY}
_MAX_STRAY_WORDS = 4
_LANGUAGES = (
    "en zh es fr de pt ru ja ko it nl pl tr ar hi id vi th uk cs sv da nb fi el he hu ro bg fa "
    "bn ms sk sl hr sr ca lt lv et tl sw ta te mr ur zh-Hant"
)

_EPOCH = re.compile(r"(\d{9,10})(?:\d{3}|\d{6}|\.\d+)?")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:T?(\d\d)(\d\d)(\d\d)?)?")
_NUMERIC = re.compile(
    rf"(?<!\d)(?<!\d:)(?P<era>{'|'.join(_ERAS)})? ?(?P<a>\d{{1,4}}) ?(?P<mark>[-/.年년]) ?"
    r"(?P<b>\d\d?) ?[-/.月월] ?(?P<c>\d{1,4})(?![\d:]) ?[日일号號.]?"
    r"(?:[T ,]{0,3}(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?"
    r" ?(?P<half>[AaPp]\.?[Mm]\b\.?)?"
    r" ?(?P<zone>(?:Z|UTC|GMT)?[+-]\d\d?(?::?\d\d)?|(?:Z|UTC|GMT)\b)?)?"
)
_PARTIAL = re.compile(
    r"(?P<a>\d{1,4}) ?(?:年|년|(?P<mark>[-/.年년月월]) ?(?P<b>\d{1,4}) ?[月월日일号.]?)?"
    r"(?: ?\d\d?:\d\d(?::\d\d)?)?"
)
_CLOCK = re.compile(r"\d ?[:時时点시h] ?\d")
_DOTTED_CLOCK = re.compile(r"[012]?\d\.[0-5]\d")
_LETTER = re.compile(r"[^\W\d_]")
_DIGIT = re.compile(r"\d")
_PHRASE_END = re.compile(
    r"[|·•;()\[\]]|(?<!\d):|:(?!\d)| [-–—/] |[于於]|[发發][布佈表]|更新|配信|投稿|公開|"
    r"\d+[ -]?min\w*\.? (?:read|Lesezeit|de le[ci]tur[ae])"
)
# Weekdays, times of day and zones, which add nothing to a date that is read to its end anyway.
_BESIDE_A_DATE = re.compile(
    r"(?:星期|周|週)\w|\(\w\)|\w曜日|\w요일|[上下中]午|午[前後]|오[전후]|"
    r"\d+ ?[时時点點시](?![前间間간])(?: ?\d+ ?[分분])?|"
    r"\d+:\d\d|\b(?:[A-Z]{1,4}T|[AaPp]\.?[Mm]|at|um|Uhr|à|г)\b"
)
_ZONE_NAME = re.compile(r"\b(?!GMT|UTC|AM|PM)[A-Z]{1,4}T\b")


def latest_reading(text: str, now: float) -> float | None:
    """The latest time that `text` could mean, in seconds since 1970. None if it is unreadable."""
    text = " ".join(text.split())
    if len(text) > MAX_LENGTH:
        return None
    text = unicodedata.normalize("NFKC", text)
    text = "".join(char for char in text if unicodedata.category(char) != "Cf")
    if compact := _COMPACT.fullmatch(text):
        text = compact.expand(r"\1-\2-\3 \4:\5" if compact[4] else r"\1-\2-\3")
    elif epoch := _EPOCH.fullmatch(text):
        return float(epoch[1])
    elif partial := _PARTIAL.fullmatch(text):
        return _partial(partial, now)
    numeric = [_numeric(match, now) for match in _NUMERIC.finditer(text)]
    readings = [reading for reading in numeric if reading is not None]
    if len(readings) < len(numeric):
        return None
    hour = int(now // _HOUR * _HOUR)  # Rounded, so that readings can be cached.
    for phrase in _phrases(text):
        for moment, relative in _worded(phrase, hour):
            readings.append(min(moment + now - hour, max(now, moment)) if relative else moment)
    return max(readings, default=None)


def _phrases(text: str) -> list[str]:
    """The stretches of words that may be dates too: an old date may be followed by an update."""
    if first := _NUMERIC.search(text):
        if not _DIGIT.search(text, 0, first.start()):
            text = text[first.start() :]  # Only a label.
        text = _BESIDE_A_DATE.sub("|", _NUMERIC.sub("|", text))
    phrases = (phrase.strip(" ,") for phrase in _PHRASE_END.split(text))
    return [phrase for phrase in phrases if _LETTER.search(phrase)]


def _day_start(year: int, month: int, day: int) -> int | None:
    """None for 1 January 1970 too, which is what sites show for a date that they lack."""
    try:
        start = calendar.timegm(date(year, month, day).timetuple())
    except ValueError:
        return None
    return start if start and year >= _FIRST_YEAR else None


def _numeric(match: re.Match[str], now: float) -> float | None:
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
    starts = [start for order in orders if (start := _day_start(*order)) is not None]
    if len(orders) == 3:
        # "30.01.20" is not from 2030, when it can be from a day that has come.
        starts = [start for start in starts if start <= now + _FIRST_ZONE] or starts
    return max(starts) + _time_of_day(match) if starts else None


def _time_of_day(match: re.Match[str]) -> int:
    if not match["hour"]:
        return _DAY + _LAST_ZONE
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"][0] in "Pp")
    seconds = hour * _HOUR + int(match["minute"]) * 60 + int(match["second"] or 59)
    if not match["zone"]:
        return seconds + _LAST_ZONE
    offset = re.search(r"([+-])(\d\d?):?(\d\d)?$", match["zone"])
    if not offset:
        return seconds
    east = int(offset[2]) * _HOUR + int(offset[3] or 0) * 60
    return seconds - east if offset[1] == "+" else seconds + east


def _partial(match: re.Match[str], now: float) -> float | None:
    """A year, a year and month, or a day and month."""
    a, b = int(match["a"]), int(match["b"] or 12)
    if a >= _FIRST_YEAR or b >= _FIRST_YEAR:
        year, month = max(a, b), min(a, b)
        start = _day_start(year, month, 1)
        return start and start + calendar.monthrange(year, month)[1] * _DAY + _LAST_ZONE
    if not match["b"] or _DOTTED_CLOCK.fullmatch(match[0]):
        return None
    today = datetime.fromtimestamp(now + _FIRST_ZONE, UTC)
    orders = [(a, b)] if match["mark"] in "月월" else [(a, b), (b, a)]
    starts = [_day_start(today.year - back, *order) for back in range(5) for order in orders]
    past = [start for start in starts if start and start <= today.timestamp() + _DAY]
    return max(past) + _DAY + _LAST_ZONE if past else None


@lru_cache(maxsize=4096)
def _worded(phrase: str, now: int) -> tuple[tuple[float, bool], ...]:
    """The readings of a phrase with words in it, each with whether it is relative to `now`."""
    words = phrase.split()
    for first, last in _cores(words):
        core = " ".join(words[first:last]).strip(",")
        if _LETTER.search(core) and (reading := _read(core, now)):
            # A stray "today" beside an old date is an update.
            strays = (_relative(word.strip(".,"), now) for word in words[:first] + words[last:])
            return (reading, *((moment, True) for moment in strays if moment))
    return ()


def _cores(words: list[str]) -> Iterator[tuple[int, int]]:
    """The stretches left when a few words without digits are cut from the ends, longest first."""
    numbers = [index for index, word in enumerate(words) if _DIGIT.search(word)]
    leading = min(numbers[0] if numbers else len(words) - 1, _MAX_STRAY_WORDS)
    trailing = min(len(words) - 1 - numbers[-1] if numbers else 0, _MAX_STRAY_WORDS)
    for cut in range(leading + trailing + 1):
        for first in range(min(cut, leading), max(cut - trailing, 0) - 1, -1):
            yield first, len(words) - (cut - first)


def _read(text: str, now: int) -> tuple[float, bool] | None:
    if moment := _relative(text, now):
        return moment, True
    # A zone's name is no help: CST is in China, Cuba and Chicago.
    text, numbers = _ZONE_NAME.sub("", text), len(re.findall(r"\d+", text))
    # If a day could be left out, "1 Mart 2020" would be read as a Spanish Tuesday in January.
    parts = ("day", "month") if numbers > 1 else ("month",)
    found = numbers and _parse(text, now + _FIRST_ZONE + _DAY, "absolute-time", parts)
    if not found or found.date_obj.year < _FIRST_YEAR:
        return None
    when: datetime = found.date_obj
    if found.period == "time":
        aware = when if when.tzinfo else when.replace(tzinfo=UTC) + timedelta(seconds=_LAST_ZONE)
        return aware.timestamp() + 59, False
    return _period_end(when, found.period) + _LAST_ZONE, False


@lru_cache(maxsize=4096)
def _relative(text: str, now: int) -> float | None:
    found = _parse(text, now, "relative-time")
    if not found:
        return None
    moment: float = found.date_obj.replace(tzinfo=found.date_obj.tzinfo or UTC).timestamp()
    if _CLOCK.search(text):
        return moment + _DAY + _LAST_ZONE  # "Yesterday 14:30" is by a clock that we do not know.
    age = now - moment
    unit = _UNITS.get(found.period, 60 if age % _HOUR or not age else _HOUR if age % _DAY else _DAY)
    # Sites round, so "2 months ago" may be a month and a half.
    rounded = moment + unit / 2
    if _DIGIT.search(text) or unit <= _HOUR:
        return rounded
    if unit <= _UNITS["week"]:
        return moment + unit  # "Yesterday" and "last week" may have ended a moment ago.
    return max(rounded, _period_end(found.date_obj, found.period) + _LAST_ZONE)


def _period_end(when: datetime, period: str) -> int:
    month = 12 if period == "year" else when.month
    day = calendar.monthrange(when.year, month)[1] if period in ("month", "year") else when.day
    return calendar.timegm((when.year, month, day, 0, 0, 0)) + _DAY


def _parse(text: str, now: int, kind: str, parts: tuple[str, ...] = ()) -> Any:
    try:
        found = _parser(now, kind, parts).get_date_data(text)
    except (ValueError, OverflowError):
        return None
    return found if found.date_obj else None


@lru_cache(maxsize=6)
def _parser(now: int, kind: str, parts: tuple[str, ...]) -> Any:
    from dateparser.date import DateDataParser  # It takes a third of a second to import.

    return DateDataParser(
        languages=_LANGUAGES.split(),
        use_given_order=True,
        settings={
            "PARSERS": [kind],
            "RELATIVE_BASE": datetime.fromtimestamp(now, UTC).replace(tzinfo=None),
            "TIMEZONE": "UTC",
            "PREFER_DATES_FROM": "past",
            "REQUIRE_PARTS": list(parts),
            "RETURN_TIME_AS_PERIOD": kind == "absolute-time",
        },
    )
