"""Splits what a page says into passages, by which the trap rule tells whether it is new.

Filters and sort orders only rearrange the entries of a list, so each entry is a passage. All the
rest is one passage, so that a page which combines known values in a new way is new.
"""

import copy
import re
import time
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import filterfalse
from urllib.parse import unquote_plus

from turbohtml import Element, Node, Text

from crawlkit.html.rendering import NOT_SHOWN, in_div

_NUMBER = re.compile(r"\d+")
_YEAR = re.compile(r"(?:19|20)\d\d")
_TOKEN = re.compile(r"[^\W\d_]+|\d+")
_LEADING_ZEROS = re.compile(r"0(?<!\d0)0*(?=\d)")
# A date without separators, such as 20270305 or 202703.
_COMPACT_DATE = re.compile(r"(?<!\d)((?:1[89]|2\d)\d\d)([01]\d)([0-3]\d)?(?!\d)")
_UNIX_TIME = re.compile(r"(?<!\d)([12]\d{9})(?:000)?(?!\d)")  # In seconds or milliseconds.
# A long query, or a long number in one, is a signature, a tracker or a cache buster.
_VOLATILE_QUERY = re.compile(r"\?(?=.{25}|.{0,20}\d{8}).*", re.DOTALL)
_DIGITS_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")
_MEDIA = "img[src], source[src], video[src], audio[src], iframe[src], embed[src]"
# A form's controls repeat the filters that the URL has chosen.
_NOT_CONTENT = f"{NOT_SHOWN}, select, label, button"


def tokens(text: str) -> list[str]:
    """Returns the words and numbers of a text, in lower case and without leading zeros."""
    return _TOKEN.findall(_LEADING_ZEROS.sub("", text.lower()))


@lru_cache(maxsize=4096)  # Most links recur on many pages.
def url_tokens(url: str) -> frozenset[str]:
    """Returns the words and numbers that a URL says."""
    text = unquote_plus(url)
    dates = _COMPACT_DATE.findall(text)
    dates += [time.gmtime(int(seconds))[:3] for seconds in _UNIX_TIME.findall(text)]
    date_parts = " ".join(str(part) for date in dates for part in date)
    said = tokens(f"{text} {date_parts}")
    # A calendar's page for December may show January too.
    years = [int(token) for token in said if _YEAR.fullmatch(token)]
    return frozenset([*said, *(str(year + step) for year in years for step in (-1, 1))])


def without(text: str, unwanted: frozenset[str]) -> str:
    """Returns a text's words and numbers, less some."""
    return " ".join(filterfalse(unwanted.__contains__, tokens(text)))


def passages_in(
    main: Node, title: str, said_by_url: frozenset[str], is_own_family: Callable[[str], bool]
) -> list[str]:
    """Returns the text of each entry in a page's main content, and then that of all the rest."""
    content = in_div(copy.copy(main))
    for element in reversed(content.select(_MEDIA)):
        element.replace_with(Text(_media_word(element.attr("src") or "")))
    content.remove(_NOT_CONTENT)

    entries: dict[Element, None] = {}
    visited = {content}
    for link in content.select("a[href]"):
        href = link.attr("href") or ""
        label = without(_text_of(link), url_tokens(href))
        # In a link to a filter or to another page of the list, a number only counts results.
        is_count = _NUMBER.search(label) and is_own_family(href)
        link.set_text(_NUMBER.sub("", label) if is_count else label)
        entries.update(dict.fromkeys(reversed([*_repeated_around(link, visited)])))

    texts = []
    for entry in reversed(entries):  # Inner entries go first, and are then no part of the outer.
        texts.append(without(_text_of(entry), said_by_url))
        entry.clear()
    # The rest counts in any order, since a table with no links can be sorted too.
    rest = without(f"{title} {_text_of(content)}", said_by_url)
    return [*texts, " ".join(sorted(rest.split()))]


def _media_word(source: str) -> str:
    """Returns an image's address as one word, so that `7.jpg` is new even on the page `/7`."""
    address = _VOLATILE_QUERY.sub("", source).encode(errors="replace")
    return f" {zlib.crc32(address):x} ".translate(_DIGITS_AS_LETTERS)


def _text_of(element: Element) -> str:
    return " ".join(element.strings)


def _repeated_around(link: Element, visited: set[Element]) -> Iterator[Element]:
    """Yields the link and those of its ancestors that have a twin beside them, from the inside."""
    element: Node | None = link
    while isinstance(element, Element) and element not in visited:
        visited.add(element)
        if element.tag in ("a", "li", "tr", "article") or _has_twin(element):
            yield element
        element = element.parent


def _has_twin(element: Element) -> bool:
    """Returns whether the element before or after it has the same tag and first class."""
    for siblings in (element.previous_siblings, element.next_siblings):
        neighbour = next((node for node in siblings if isinstance(node, Element)), None)
        if neighbour is not None and _kind(neighbour) == _kind(element):
            return True
    return False


def _kind(element: Element) -> tuple[str, list[str]]:
    return element.tag, (element.attr("class") or "").split()[:1]
