"""What the text of a CSS or XPath query says about the part of an element that it reads."""

import re
from typing import NamedTuple

from crawlkit.induction.scopes import OWN_TEXT, WHOLE_TEXT, Language

_CSS_ENDING = re.compile(r"\s*::(?:text|attr\(\s*['\"]?([\w:-]+)['\"]?\s*\))\s*(?=,|$)")
_XPATH_ENDING = re.compile(r"(?:^|/+)(?:(?:[\w-]+::)?text\(\)(?:\[\w+\])?|@([\w:-]+))\s*(?=\||$)")
_XPATH_FUNCTION = re.compile(r"\s*(string|normalize-space)\((.*)\)\s*", re.DOTALL)
_POSITION = re.compile(r":(nth|first|last)-|\[\s*(\d+|last\(\)|position\(\))")


class QueryParts(NamedTuple):
    """A query, taken apart."""

    elements: str  # The query for the elements that it reads from.
    part: str  # What it reads from them, or "" if it gives the elements themselves.
    function: str  # The XPath function around it, if any.

    @property
    def reads_own_scope(self) -> bool:
        """Whether it only reads the element that it is asked of, as `::text` does."""
        return bool(self.part) and self.elements in ("", ".", "*")


def split_query(language: Language, query: str) -> QueryParts:
    function = ""
    if language == "xpath" and (call := _XPATH_FUNCTION.fullmatch(query)):
        function, query = call.groups()
    pattern = _CSS_ENDING if language == "css" else _XPATH_ENDING
    ending = pattern.search(query)
    if ending and ending[1]:
        part = ending[1]
    elif function:
        part = WHOLE_TEXT
    else:
        part = OWN_TEXT if ending else ""
    return QueryParts(pattern.sub("", query).strip(), part, function)


def is_positional(query: str) -> bool:
    return bool(_POSITION.search(query))


def union(language: Language, one: str, other: str) -> str:
    """The query that gives the results of both."""
    return f"{one}, {other}" if language == "css" else f"{one} | {other}"
