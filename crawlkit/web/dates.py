"""Reads dates as sites spell them, so that no page is wrongly taken for old.

Every doubt (the time zone, the order of day and month, rounding) is settled towards the later time.
Calendar dates are matched here, because dateparser takes about 10 ms for each, and gives only one
of the readings. dateparser supplies the words of each language, and reads all other dates.
"""

import calendar
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, date, datetime
from functools import cache, lru_cache
from itertools import groupby
from typing import Any

MAX_LENGTH = 200

_HOUR = 3600
_DAY = 24 * _HOUR
_LAST_ZONE = 12 * _HOUR  # A day ends last at UTC-12,
_FIRST_ZONE = 14 * _HOUR  # and begins first at UTC+14.
# An earlier year belongs to another calendar (1405 is a Persian year), or is a placeholder.
_FIRST_YEAR = 1900
_ERAS = {"令和": 2018, "平成": 1988, "民國": 1911, "民国": 1911}
_LANGUAGES = (
    "en zh es fr de pt ru ja ko it nl pl tr ar hi id vi th uk cs sv da nb fi el he hu ro bg fa "
    "bn ms sk sl hr sr ca lt lv et tl sw ta te mr ur zh-Hant"
)
_MONTHS = "january february march april may june july august september october november december"
_ENGLISH_MONTHS = {
    name: number for number, month in enumerate(_MONTHS.split(), 1) for name in (month, month[:3])
}
_UNITS = ("second", "minute", "hour", "day", "week", "month", "year")
_UNIT_SECONDS = {"week": 7 * _DAY, "month": 30 * _DAY, "year": 365 * _DAY}

_TIMESTAMP = re.compile(r"(\d{9,10})(?:\d{3}|\d{6}|\.\d+)?")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:T?(\d\d)(\d\d)(\d\d)?)?")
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
_PARTIAL = re.compile(
    r"(?P<a>\d{1,4}) ?(?:年|년|(?P<mark>[-/.年년月월]) ?(?P<b>\d{1,4}) ?[月월日일号.]?)?"
    r"(?: ?\d\d?:\d\d(?::\d\d)?)?"
)
_DOTTED_CLOCK = re.compile(r"[012]?\d\.[0-5]\d")

# Not `\w`, which leaves out the vowel signs of Indian scripts.
_WORD = r"[^\s\d!-&(-@\[-`{-~·•–—、。]+"
_PARTS = {
    "day": r"(?<![\d:])(?P<day>\d\d?)(?![\d:])(?:st|nd|rd|th|er|o\b)?",
    "month": rf"(?P<month>{_WORD})",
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
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
# Text that could pass for part of a relative date: times of day, weekdays, reading times, and
# labels that Chinese and Japanese join to a date with no space.
_NOT_RELATIVE = re.compile(
    r"\d+:\d\d|\d+ ?[时時点點시](?![前间間간])(?: ?\d+ ?[分분])?|[上下中]午|午[前後]|오[전후]|"
    r"(?:星期|周|週)[一二三四五六日天]|\(\w\)|\w曜日|\w요일|^(?:mon|tue|wed|thu|fri|sat|sun),|"
    r"\d+[ -]?min\w*\.? (?:read|lesezeit|de le[ci]tur[ae])|"
    r"[于於]|[发發][布佈表]|更新|配信|投稿|公開"
)
_TOKEN = re.compile(rf"\s*(?:\d+(?:[.,]\d+)?|{_WORD}|\S)")
_ZONE_NAME = re.compile(r"\b(?!GMT|UTC)[A-Z]{1,4}T\b")


def latest_reading(text: str, now: float) -> float | None:
    """Returns the latest time that `text` could mean, in seconds since 1970, or None if unknown."""
    text = " ".join(text.split())
    if len(text) > MAX_LENGTH:
        return None
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
        text = "".join(char for char in text if unicodedata.category(char) != "Cf")

    if compact := _COMPACT.fullmatch(text):
        text = compact.expand(r"\1-\2-\3 \4:\5" if compact[4] else r"\1-\2-\3")
    elif timestamp := _TIMESTAMP.fullmatch(text):
        return float(timestamp[1])
    elif partial := _PARTIAL.fullmatch(text):
        return _read_partial(partial, now)

    # A text may hold several dates, as in "2020-01-02 (updated 3 days ago)".
    dates, rest = _take_calendar_dates(text, now)
    if None in dates or (dates and _YEAR.search(rest)):
        return None  # One of them cannot be read, and it may be the latest.
    # A phrase is read as of the last full hour, so that its reading can be cached.
    hour = int(now // _HOUR * _HOUR)
    readings = [reading for reading in dates if reading is not None]
    for phrase, language in _relative_phrases(rest):
        reading = _read_relative(phrase, (language,), hour)
        if reading is not None:
            readings.append(min(reading + now - hour, max(now, reading)))
    if readings and not _YEAR.search(rest):
        return max(readings)
    return _read_with_any_language(text, hour)


def _take_calendar_dates(text: str, now: float) -> tuple[list[float | None], str]:
    """Returns the reading of each calendar date, None if it has none, and the rest of the text."""
    readings = [_read_numeric(match, now) for match in _NUMERIC.finditer(text)]
    rest = _NUMERIC.sub("|", text)

    def take(match: re.Match[str]) -> str:
        if "year" not in match.re.groupindex and _YEAR.search(match.string):
            return match[0]  # It may well have a year, in a place that no pattern expects.
        months = _months_named(match["month"].lower())
        if not months:
            return match[0]
        readings.append(_read_named(match, months, now))
        return "|"

    for order in _ORDERS_WITH_MONTH_NAME:
        if not re.search(r"\d", rest):
            break
        rest = _pattern_for(order).sub(take, rest)
    return readings, rest


@cache
def _pattern_for(order: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(_BETWEEN_PARTS.join(_PARTS[part] for part in order) + _TIME)


def _day_start(year: int, month: int, day: int) -> int | None:
    """Returns when a day began in UTC, or None if there is no such day.

    1 January 1970 is None too, because sites show it for a date that they lack.
    """
    try:
        start = calendar.timegm(date(year, month, day).timetuple())
    except ValueError:
        return None
    return start if start and year >= _FIRST_YEAR else None


def _month_end(year: int, month: int) -> int | None:
    start = _day_start(year, month, 1)
    if start is None:
        return None
    return start + calendar.monthrange(year, month)[1] * _DAY + _LAST_ZONE


def _last_occurrence(months_and_days: list[tuple[int, int]], now: float) -> int | None:
    """Returns the start of the most recent of these days, for a date that has no year."""
    limit = now + _FIRST_ZONE + _DAY
    year = datetime.fromtimestamp(limit, UTC).year
    # Five years hold a 29 February.
    starts = (_day_start(year - back, *pair) for back in range(5) for pair in months_and_days)
    return max((start for start in starts if start and start <= limit), default=None)


def _seconds_into_day(match: re.Match[str]) -> int:
    """Returns the latest that a date's time can be, counted from the start of its day in UTC."""
    if not match["hour"]:
        return _DAY + _LAST_ZONE
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + (12 if match["half"][0] in "Pp" else 0)
    seconds = hour * _HOUR + int(match["minute"]) * 60 + int(match["second"] or 59)
    if not match["zone"]:
        return seconds + _LAST_ZONE  # A zone's name is no help: CST is in China and in Chicago.
    offset = re.search(r"([+-])(\d\d?):?(\d\d)?$", match["zone"])
    if not offset:
        return seconds
    offset_seconds = int(offset[2]) * _HOUR + int(offset[3] or 0) * 60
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
    starts = list(filter(None, (_day_start(*order) for order in orders)))
    if len(orders) == 3:
        # "30.01.20" is not from 2030, when it can be from a day that has come.
        starts = [start for start in starts if start <= now + _FIRST_ZONE] or starts
    return max(starts) + _seconds_into_day(match) if starts else None


def _read_partial(match: re.Match[str], now: float) -> float | None:
    """Reads a year, a year and month, or a day and month."""
    a, b = int(match["a"]), int(match["b"] or 12)
    if max(a, b) >= _FIRST_YEAR:
        return _month_end(year=max(a, b), month=min(a, b))
    if not match["b"] or _DOTTED_CLOCK.fullmatch(match[0]):
        return None
    orders = [(a, b)] if match["mark"] in "月월" else [(a, b), (b, a)]
    start = _last_occurrence(orders, now)
    return None if start is None else start + _DAY + _LAST_ZONE


def _read_named(match: re.Match[str], months: set[int], now: float) -> float | None:
    """Reads a date with a month's name, which may mean another month in another language."""
    parts = match.groupdict()
    if "year" not in parts:
        start = _last_occurrence([(month, int(parts["day"])) for month in months], now)
    else:
        year = int(parts["year"]) + (2000 if len(parts["year"]) == 2 else 0)
        if "day" not in parts:
            return _month_end(year, max(months))
        starts = (_day_start(year, month, int(parts["day"])) for month in months)
        start = max(filter(None, starts), default=None)
    return None if start is None else start + _seconds_into_day(match)


def _months_named(word: str) -> set[int]:
    """Returns the months that a word names. English needs no dateparser, which is slow to load."""
    if word in _ENGLISH_MONTHS:
        return {_ENGLISH_MONTHS[word]}
    return _month_names().get(word, set())


@cache
def _language_data() -> dict[str, Any]:
    from dateparser.languages.loader import default_loader

    return {language: default_loader.get_locale(language).info for language in _LANGUAGES.split()}


@cache
def _month_names() -> dict[str, set[int]]:
    months = defaultdict(set)
    for data in _language_data().values():
        for number, month in enumerate(_MONTHS.split(), 1):
            for name in data[month]:
                months[name.lower()].add(number)
    return dict(months)


@cache
def _languages_by_word() -> dict[str, set[str]]:
    """Returns, for each word that relative dates are made of, the languages that have it."""
    languages = defaultdict(set)
    for language, data in _language_data().items():
        phrases = [word for key in (*_UNITS, "ago", "in") for word in data.get(key, [])]
        for key in ("relative-type", "relative-type-regex"):
            phrases += [phrase for group in data.get(key, {}).values() for phrase in group]
        phrases += [phrase for rule in data.get("simplifications", []) for phrase in rule]
        without_escapes = re.sub(r"\\\w", " ", " ".join(phrases))
        for word in re.findall(_WORD, without_escapes.lower()):
            languages[word].add(language)
    return dict(languages)


def _relative_phrases(text: str) -> Iterator[tuple[str, str]]:
    """Yields each run of numbers and one language's time words, with that language.

    So "Updated 3 days ago by Jo" gives "3 days ago", which dateparser can read.
    """
    tokens = _TOKEN.findall(_NOT_RELATIVE.sub("|", text.lower()))
    words = [token.strip() for token in tokens]
    if not any(word[0].isalpha() for word in words):
        return
    known = _languages_by_word()
    for language in {language for word in words for language in known.get(word, ())}:
        fits = [word[0].isdigit() or language in known.get(word, ()) for word in words]
        for is_run, run in groupby(zip(fits, tokens, strict=True), key=lambda pair: pair[0]):
            phrase = "".join(token for _, token in run).strip()
            if is_run and re.search(_WORD, phrase):
                yield phrase, language


@lru_cache(maxsize=16_384)
def _read_relative(text: str, languages: tuple[str, ...], now: int) -> float | None:
    """Returns the latest time that a phrase such as "3 days ago" or "yesterday" can mean."""
    found = _parse(text, languages, now, "relative-time")
    if found is None:
        return None
    when: datetime = found.date_obj
    moment = when.replace(tzinfo=when.tzinfo or UTC).timestamp()
    unit = _UNIT_SECONDS.get(found.period) or _largest_unit_of(now - moment)
    # Sites round, so "2 months ago" may be a month and a half.
    rounded = moment + unit / 2
    if re.search(r"\d", text) or unit <= _HOUR:
        return rounded
    if unit <= _UNIT_SECONDS["week"]:
        return moment + unit  # "Yesterday" and "last week" may have ended a moment ago.
    last_month = 12 if found.period == "year" else when.month
    return max(rounded, _month_end(when.year, last_month) or 0)


def _largest_unit_of(age: float) -> int:
    """Returns the unit that an age was probably given in: a day, an hour or a minute."""
    return next((unit for unit in (_DAY, _HOUR) if age and age % unit == 0), 60)


@lru_cache(maxsize=4096)
def _read_with_any_language(text: str, now: int) -> float | None:
    """Reads a spelling that nothing above matched, such as "3 tháng 3 năm 2020". This is slow."""
    languages = tuple(_LANGUAGES.split())
    if not _YEAR.search(text):
        return _read_relative(text, languages, now)
    found = _parse(_ZONE_NAME.sub("", text), languages, now, "absolute-time")
    if found is None:
        return None
    start = _day_start(found.date_obj.year, found.date_obj.month, found.date_obj.day)
    return None if start is None else start + _DAY + _LAST_ZONE


def _parse(text: str, languages: tuple[str, ...], now: int, kind: str) -> Any:
    """Returns dateparser's result, or None."""
    try:
        found = _parser(languages, now, kind).get_date_data(text)
    except (ValueError, OverflowError):
        return None
    return found if found.date_obj else None


@lru_cache(maxsize=128)
def _parser(languages: tuple[str, ...], now: int, kind: str) -> Any:
    from dateparser.date import DateDataParser

    return DateDataParser(
        languages=list(languages),
        use_given_order=True,
        settings={
            "PARSERS": [kind],
            "RELATIVE_BASE": datetime.fromtimestamp(now, UTC).replace(tzinfo=None),
            "TIMEZONE": "UTC",
            "REQUIRE_PARTS": ["day", "month", "year"],
        },
    )
