"""Finds where a page has a value that a person typed, and how a spider could cut it out."""

import difflib
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice

import attrs
from turbohtml import Element

from crawlkit.html.rendering import NOT_SHOWN
from crawlkit.induction import elements
from crawlkit.induction.scopes import OWN_TEXT, WHOLE_TEXT, Occurrence, Scope
from crawlkit.induction.values import folded

# What each kind of place costs. A value that is all of an element's text costs nothing.
_ONE_OF_ITS_TEXTS = 1.0
_URL = 0.5
_ATTRIBUTE = 3.5
_DELIMITED_PART = 2.0  # A number, or what follows a label.
_OTHER_PART = 6.0
_HIDDEN = 2.0
_IN_PROSE = 3.0  # Such as a link in a sentence.
_BESIDE_CONTENT = 4.0
_MAIN_HEADING = -2.0
# A place that costs this much may have the value by coincidence.
UNCERTAIN = 4.0

_LEAST_RESEMBLANCE = 0.2  # A value with less is no better than none.
_WORDS_OF_PROSE = 12
_LONGEST_SURROUNDINGS = 300  # Of a value that is part of a text.
_NEVER_READ = "script, style, template, noscript, svg"
# An attribute's whole value, or a URL in a `srcset` or in a style's `url()`.
_URLS_IN_ATTRIBUTE = (".+", r"""[^\s,'"()]+""")
_CONTACT_SCHEMES = ("mailto:", "tel:")
# With the separators of any country: 1,299.50 or 1.299,50 or 1 299,50 or 1'299.50.
_NUMBER = r"\d+(?:[.,']\d+|\s\d{3})*"
_LABEL = re.compile(r"[^\W\d].*[:：]")
_TOKEN = re.compile(rf"{_NUMBER}|[^\W\d]+|\S")


@attrs.frozen(slots=False, eq=False)
class Place:
    """Somewhere that a page has an example's value."""

    occurrence: Occurrence
    text: str
    span: tuple[int, int] | None = None  # Where in the text the value is, unless it is all of it.
    is_url: bool = False

    @property
    def element(self) -> Element:
        return self.occurrence.element

    @property
    def value(self) -> str:
        return self.text[slice(*self.span)] if self.span else self.text

    @cached_property
    def cost(self) -> float:
        """The lower it is, the more likely this is the place that the person meant."""
        element, part = self.element, self.occurrence.part
        if self.is_url:
            cost = _URL
        else:
            cost = {WHOLE_TEXT: 0.0, OWN_TEXT: _ONE_OF_ITS_TEXTS}.get(part, _ATTRIBUTE)
        if self.span:
            has_label = self.text[: self.span[0]].rstrip().endswith((":", "："))
            is_number = _digit_share(self.value) >= 0.5
            cost += _DELIMITED_PART if has_label or is_number or self.is_url else _OTHER_PART
            cost += (len(self.text) - len(self.value)) / 60
        if self.occurrence.is_text and element.closest(NOT_SHOWN) is not None:
            cost += _HIDDEN
        if elements.is_beside_content(element):
            cost += _BESIDE_CONTENT
        if self.occurrence.value.has_number and elements.former_marker(element) is not None:
            cost += _HIDDEN
        around = elements.own_texts(element.parent) if isinstance(element.parent, Element) else []
        if len(" ".join(around).split()) > _WORDS_OF_PROSE:
            cost += _IN_PROSE
        if element.closest("h1") is not None:
            cost += _MAIN_HEADING
        return cost

    def is_same_as(self, other: "Place") -> bool:
        """Whether both are the same words of the page, even if read through different elements."""
        if folded(self.value) != folded(other.value):
            return False
        is_other_part = self.text == other.text and self.span != other.span
        return not is_other_part and elements.overlap([self.element], [other.element])

    def patterns(self) -> Iterator[tuple[str, float]]:
        """Regular expressions that may cut the same part out of other texts, with their costs."""
        if not self.span:
            yield "", 0.0
            return
        before, after = self.text[: self.span[0]], self.text[self.span[1] :]
        # The last few words before the value. A label is the safest to go by.
        starts = {}
        for count, token in enumerate(list(_TOKEN.finditer(before))[:-6:-1], 1):
            words = before[token.start() :]
            start = rf"{_word_start(words)}{_generalized(words)}\s*"
            starts[start] = count / 4 - 1.5 * bool(_LABEL.match(words))
        ends = [_generalized(after[: each.end()]) for each in islice(_TOKEN.finditer(after), 2)]
        if _digit_share(self.value) >= 0.5 and not self.is_url:
            shape = _generalized(self.value.removeprefix("-"))
            if shape == _NUMBER and not before[-1:].strip():
                shape = f"-?{shape}"
            # Several numbers, as in a date or a telephone number, are not always written alike.
            cost = 0.0 if len(re.findall(_NUMBER, self.value)) == 1 else 2.0
            yield shape, cost
            yield from ((f"{start}({shape})", cost + extra) for start, extra in starts.items())
            for end in ends[:1]:
                singular = end.removesuffix("s") or end
                yield rf"({shape})\s*{singular}", cost + 0.5
        boundary = _word_start(after.lstrip()) if after[:1].isspace() else ""
        endings = [rf"\s*(?:{boundary}{end}|$)" for end in ends] or [r"\s*$"]
        for start, cost in (starts or {r"^\s*": 0.0}).items():
            for count, ending in enumerate(endings):
                yield rf"{start}(\S.*?){ending}", 1 + cost + count / 4


def _word_start(text: str) -> str:
    """The test that a text does not begin inside a word, if its script has spaces between words."""
    return r"\b" if text[:1].lower() != text[:1].upper() else ""


def _generalized(text: str) -> str:
    """A regular expression for a text, in any spacing and with any numbers."""
    number = _NUMBER if len(re.findall(_NUMBER, text)) == 1 else r"\d[\d.,]*"
    between = re.split(_NUMBER, text.strip())
    return number.join(r"\s*".join(map(re.escape, each.split(" "))) for each in between)


def _digit_share(text: str) -> float:
    """The share of a text's letters and digits that are digits."""
    return sum(map(str.isdigit, text)) / max(sum(map(str.isalnum, text)), 1)


def resemblance(example: str, other: str) -> float:
    """How much another value has the example's shape, from 0 to 1."""
    if re.sub(r"[^\W\d]+|\d+", _kind, example) == re.sub(r"[^\W\d]+|\d+", _kind, other):
        return 1.0
    shorter, longer = sorted([len(example), len(other)])
    in_digits = 1 - abs(_digit_share(example) - _digit_share(other))
    score = 0.95 * in_digits * min(1, 5 * shorter / longer)
    return score if score >= _LEAST_RESEMBLANCE else 0.0


def _kind(run: re.Match[str]) -> str:
    return "0" if run[0].isdecimal() else "a"


def find_places(typed: str, page: Scope) -> list[Place]:
    """Every place where a page has a value."""
    key = folded(typed)
    # Only such a text can be an address. A word would be taken for a relative link.
    is_address = re.fullmatch(r"\S*[/?]\S+|\S+\.[A-Za-z]{2,4}", typed)
    url = page.value(typed, "href").key if is_address else None
    places = []
    for occurrence in page.occurrences:
        value = occurrence.value
        is_link = value.is_url and not value.text.startswith(_CONTACT_SCHEMES)
        if url and not occurrence.is_text and (place := _place_of_url(url, occurrence, page)):
            places.append(place)
        elif not is_link and key[:4] in (folded(value.key) if value.is_url else value.key):
            places += _places_in_text(key, occurrence, page)
    places = [each for each in places if each.element.closest(_NEVER_READ) is None]
    # An address that the page spells out was copied from its text.
    is_spelled_out = any(each.occurrence.is_text and not each.span for each in places)
    return [each for each in places if not (each.is_url and is_spelled_out)]


def _place_of_url(url: str, occurrence: Occurrence, page: Scope) -> Place | None:
    """Scripts keep an image's address in an attribute of any name, until they load it."""
    text = occurrence.value.text
    for pattern in _URLS_IN_ATTRIBUTE if "." in text or "/" in text else ():
        for found in re.finditer(pattern, text):
            if page.value(found[0], "src").key == url:
                return Place(occurrence, text, None if found[0] == text else found.span(), True)
    return None


def _places_in_text(key: str, occurrence: Occurrence, page: Scope) -> list[Place]:
    element, text = occurrence.element, occurrence.value.text
    if occurrence.part == WHOLE_TEXT:
        # What is hidden inside the element is no part of what the person saw.
        has_hidden_parts = element.select_one(NOT_SHOWN) is not None
        shown = page.at(element).selector.get_text() if has_hidden_parts else text
        if folded(shown) == key:
            return [Place(occurrence, shown)]
        if any(key in folded(child.text) for child in element.children):
            return []  # A part of a text is cut from the innermost node that has it.
    elif occurrence.value.key == key:
        return [Place(occurrence, text)]
    if len(text) > len(key) + _LONGEST_SURROUNDINGS:
        return []
    return [Place(occurrence, text, span) for span in islice(_spans_of(key, text), 3)]


def _spans_of(key: str, text: str) -> Iterator[tuple[int, int]]:
    """Where a text has a value, other than inside a longer word or number."""
    pieces = [folded(character) for character in text]
    origins = [at for at, piece in enumerate(pieces) for _ in piece]
    for found in re.finditer(f"(?={re.escape(key)})", "".join(pieces)):
        start, end = origins[found.start()], origins[found.start() + len(key) - 1] + 1
        if _is_boundary(text, start) and _is_boundary(text, end):
            yield start, end


def _is_boundary(text: str, at: int) -> bool:
    if any(each.start() < at < each.end() for each in re.finditer(r"\d+(?:[.,]\d+)*", text)):
        return False
    # Scripts that have no letter case, such as Chinese, may have no spaces between words.
    pair = text[max(at - 1, 0) : at + 1]
    return len(pair) < 2 or not all(each.lower() != each.upper() for each in pair)


def nearest_text(typed: str, pages: Iterable[Scope]) -> tuple[str, str] | None:
    """The text that is most like a value which is nowhere, and the URL of its page."""
    texts = {
        each.value.key: (each.value.text, page.response.url)
        for page in reversed(list(pages))
        for each in page.occurrences
        if each.is_text or each.value.is_url
        if len(each.value.key) < 3 * len(typed) + 20 and not elements.is_unshown(each.element)
    }
    closest = difflib.get_close_matches(folded(typed), texts, n=1, cutoff=0.3)
    return texts[closest[0]] if closest else None
