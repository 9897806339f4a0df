"""The words for months and for relative dates in each language, from dateparser's data."""

import re
from collections import defaultdict
from functools import cache
from typing import Any

LANGUAGES = (
    "en zh es fr de pt ru ja ko it nl pl tr ar hi id vi th uk cs sv da nb fi el he hu ro bg fa "
    "bn ms sk sl hr sr ca lt lv et tl sw ta te mr ur zh-Hant"
)
_MONTHS = "january february march april may june july august september october november december"
_ENGLISH_MONTHS = {
    name: number for number, month in enumerate(_MONTHS.split(), 1) for name in (month, month[:3])
}
_UNITS = ("second", "minute", "hour", "day", "week", "month", "year")

# Not `\w`, which leaves out the vowel signs of Indian scripts.
WORD = r"[^\s\d!-&(-@\[-`{-~·•–—、。]+"
YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")


def months_named(word: str) -> set[int]:
    """Returns the months that a word names. English needs no dateparser, which is slow to load."""
    if word in _ENGLISH_MONTHS:
        return {_ENGLISH_MONTHS[word]}
    return _month_names().get(word, set())


@cache
def _language_data() -> dict[str, Any]:
    from dateparser.languages.loader import default_loader

    return {language: default_loader.get_locale(language).info for language in LANGUAGES.split()}


@cache
def _month_names() -> dict[str, set[int]]:
    months = defaultdict(set)
    for data in _language_data().values():
        for number, month in enumerate(_MONTHS.split(), 1):
            for name in data[month]:
                months[name.lower()].add(number)
    return dict(months)


@cache
def languages_by_word() -> dict[str, set[str]]:
    """Returns, for each word that relative dates are made of, the languages that have it."""
    languages = defaultdict(set)
    for language, data in _language_data().items():
        phrases = [word for key in (*_UNITS, "ago", "in") for word in data.get(key, [])]
        for key in ("relative-type", "relative-type-regex"):
            phrases += [phrase for group in data.get(key, {}).values() for phrase in group]
        phrases += [phrase for rule in data.get("simplifications", []) for phrase in rule]
        without_escapes = re.sub(r"\\\w", " ", " ".join(phrases))
        for word in re.findall(WORD, without_escapes.lower()):
            languages[word].add(language)
    return dict(languages)
