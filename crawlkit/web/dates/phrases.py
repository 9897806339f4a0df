"""Reads relative dates such as "3 days ago", and unusual spellings, with dateparser."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from itertools import groupby
from typing import Any

from crawlkit.web.dates.periods import DAY, HOUR, LAST_ZONE, day_start, month_end
from crawlkit.web.dates.vocabulary import LANGUAGES, WORD, YEAR, languages_by_word

_UNIT_SECONDS = {"week": 7 * DAY, "month": 30 * DAY, "year": 365 * DAY}
# Text that could pass for part of a relative date: times of day, weekdays, reading times, and
# labels that Chinese and Japanese join to a date with no space.
_NOT_RELATIVE = re.compile(
    r"\d+:\d\d|\d+ ?[时時点點시](?![前间間간])(?: ?\d+ ?[分분])?|[上下中]午|午[前後]|오[전후]|"
    r"(?:星期|周|週)[一二三四五六日天]|\(\w\)|\w曜日|\w요일|^(?:mon|tue|wed|thu|fri|sat|sun),|"
    r"\d+[ -]?min\w*\.? (?:read|lesezeit|de le[ci]tur[ae])|"
    r"[于於]|[发發][布佈表]|更新|配信|投稿|公開"
)
_TOKEN = re.compile(rf"\s*(?:\d+(?:[.,]\d+)?|{WORD}|\S)")
_ZONE_NAME = re.compile(r"\b(?!GMT|UTC)[A-Z]{1,4}T\b")


def relative_phrases(text: str) -> Iterator[tuple[str, str]]:
    """Yields each run of numbers and one language's time words, with that language.

    So "Updated 3 days ago by Jo" gives "3 days ago", which dateparser can read.
    """
    tokens = _TOKEN.findall(_NOT_RELATIVE.sub("|", text.lower()))
    words = [token.strip() for token in tokens]
    if not any(word[0].isalpha() for word in words):
        return
    known = languages_by_word()
    for language in {language for word in words for language in known.get(word, ())}:
        fits = [word[0].isdigit() or language in known.get(word, ()) for word in words]
        for is_run, run in groupby(zip(fits, tokens, strict=True), key=lambda pair: pair[0]):
            phrase = "".join(token for _, token in run).strip()
            if is_run and re.search(WORD, phrase):
                yield phrase, language


@lru_cache(maxsize=16_384)
def read_relative(text: str, languages: tuple[str, ...], now: int) -> float | None:
    """Returns the latest time that a phrase such as "3 days ago" or "yesterday" can mean."""
    found = _parse(text, languages, now, "relative-time")
    if found is None:
        return None
    when: datetime = found.date_obj
    moment = when.replace(tzinfo=when.tzinfo or UTC).timestamp()
    unit = _UNIT_SECONDS.get(found.period) or _largest_unit_of(now - moment)
    # Sites round, so "2 months ago" may be a month and a half.
    rounded = moment + unit / 2
    if re.search(r"\d", text) or unit <= HOUR:
        return rounded
    if unit <= _UNIT_SECONDS["week"]:
        return moment + unit  # "Yesterday" and "last week" may have ended a moment ago.
    last_month = 12 if found.period == "year" else when.month
    return max(rounded, month_end(when.year, last_month) or 0)


def _largest_unit_of(age: float) -> int:
    """Returns the unit that an age was probably given in: a day, an hour or a minute."""
    return next((unit for unit in (DAY, HOUR) if age and age % unit == 0), 60)


@lru_cache(maxsize=4096)
def read_with_any_language(text: str, now: int) -> float | None:
    """Reads a spelling that nothing above matched, such as "3 tháng 3 năm 2020". This is slow."""
    languages = tuple(LANGUAGES.split())
    if not YEAR.search(text):
        return read_relative(text, languages, now)
    found = _parse(_ZONE_NAME.sub("", text), languages, now, "absolute-time")
    if found is None:
        return None
    start = day_start(found.date_obj.year, found.date_obj.month, found.date_obj.day)
    return None if start is None else start + DAY + LAST_ZONE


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
