"""The values that a query gave, and how alike two values or two lists of values are."""

import re
import unicodedata
from collections import defaultdict, deque
from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple
from urllib.parse import parse_qsl

import attrs

# Texts are compared by their character n-grams, which needs no spaces between words.
_GRAM_LENGTH = 4
# Two values that are less alike than this have nothing to do with each other.
_LEAST_SIMILARITY = 0.3
# Up to this length, a text with a number in it is about that number: a price, a size, a count.
_SHORT_TEXT = 24
# From this average length, a list is prose, whose paragraphs an editor may split or join.
_PROSE = 40
_PARAGRAPH = 80
# How much of a text is enough to find where it begins or ends in another.
_END_LENGTH = 6
# Bounds on the comparisons for one pair of lists, which would otherwise be quadratic.
_MOST_FUZZY_VALUES = 80
_MOST_PARTNERS = 5

_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_PRODUCT_CODE = re.compile(r"[a-z]+-?\d{4}[a-z\d-]*")
# The keys that a person types for a typesetter's quotes and dashes. The rest are invisible.
# The dot on an i counts for nothing, since Turkish pairs the letter's cases in another way.
_AS_TYPED = str.maketrans("‘’“”‐‑–—−ı", "''\"\"-----i", "\u0307\u00ad\u200b\u200e\u200f\ufeff")


def folded(text: str) -> str:
    """A text without its spacing, letter case and typography."""
    bare = "".join(text.split()).casefold()
    return bare if bare.isascii() else unicodedata.normalize("NFD", bare).translate(_AS_TYPED)


@attrs.frozen(slots=False)
class Value:
    """A piece of text or an absolute URL."""

    text: str
    is_url: bool = False
    # What else the spider read from the same element, such as the text of a link.
    extras: tuple["Value", ...] = ()

    @cached_property
    def key(self) -> str:
        """The value without what a new template may change, or a person may type otherwise."""
        return self.text if self.is_url else folded(self.text)

    @cached_property
    def grams(self) -> frozenset[str]:
        last = max(len(self.key) - _GRAM_LENGTH, 0)
        return frozenset(self.key[at : at + _GRAM_LENGTH] for at in range(last + 1))

    @property
    def lookup_keys(self) -> frozenset[str]:
        """Values that share one of these are worth comparing."""
        return frozenset([self.key])

    @property
    def skeleton(self) -> str:
        """What is equal for "Step 1" and "Step 2", or for the URLs of one list's pages."""
        return _NUMBER.sub("0", re.sub("=[^&]*", "=", self.key) if self.is_url else self.key)

    @property
    def has_number(self) -> bool:
        return not self.is_url and len(self.key) <= _SHORT_TEXT and bool(_NUMBER.search(self.key))

    @property
    def is_paragraph(self) -> bool:
        return not self.is_url and len(self.key) >= _PARAGRAPH

    @property
    def is_distinctive(self) -> bool:
        """Whether an equal value elsewhere on the page is a copy, and not a coincidence."""
        is_wordy = len(self.key) >= 12 or sum(map(str.isalpha, self.key)) >= 6
        return self.is_url or is_wordy or bool(_PRODUCT_CODE.fullmatch(self.key))

    def similarity(self, new: "Value") -> float:
        """How much a new value is like this old one, from 0 to 1."""
        own = self._url_similarity(new) if self.is_url else self._text_similarity(new)
        others = map(Value.similarity, self.extras, new.extras)
        return min([own, *others])

    def _text_similarity(self, new: "Value") -> float:
        if self.key == new.key:
            return 1.0
        # "Item 3" is not nearly "Item 4", however many letters they share.
        if self.has_number and _NUMBER.findall(self.key) != _NUMBER.findall(new.key):
            return 0.0
        shared = len(self.grams & new.grams)
        return min(2 * shared / (len(self.grams) + len(new.grams)), 0.99)

    def _url_similarity(self, new: "Value") -> float:
        if self.key == new.key:
            return 1.0
        old_path, _, old_query = self.key.partition("?")
        new_path, _, new_query = new.key.partition("?")
        same_path = old_path.rstrip("/") == new_path.rstrip("/")
        # A new template may add a trailing slash, or a tracking parameter. A new parameter that
        # is a number more likely names another page, as in ?page=2.
        old_params, new_params = set(parse_qsl(old_query)), set(parse_qsl(new_query))
        adds_number = any(value.isdigit() for _, value in new_params - old_params)
        return 0.8 if same_path and old_params <= new_params and not adds_number else 0.0


@attrs.frozen(slots=False, kw_only=True)
class RowValue(Value):
    """An element that the spider asks further queries of. It is known by the values inside it."""

    # For an old row: the keys of the values that the spider read in it, each weighted by how well
    # it tells this row from the others. For a new row: the keys of all that it contains.
    contents: dict[str, float] = attrs.field(hash=False)

    @property
    def lookup_keys(self) -> frozenset[str]:
        return frozenset(self.contents)

    def similarity(self, new: Value) -> float:
        if not self.contents or not isinstance(new, RowValue):
            return 0.0
        found = sum(weight for key, weight in self.contents.items() if key in new.contents)
        share = found / sum(self.contents.values())
        # The rest of the text breaks a tie between a whole row and the part that has its values.
        text_kept = len(self.grams & new.grams) / len(self.grams)
        others = map(Value.similarity, self.extras, new.extras)
        return min([share * (0.9 + 0.1 * text_kept), *others])


class ValueMatch(NamedTuple):
    """An old value and the new value that it became, by their places in their lists."""

    old: int
    new: int
    similarity: float


def pair_up(old: Sequence[Value], new: Sequence[Value]) -> list[ValueMatch]:
    """Pair each old value with the new value that is most like it, if there is one."""
    pairs = _pair_by_key(old, new)
    paired_old = {pair.old for pair in pairs}
    paired_new = {pair.new for pair in pairs}
    lone_old = [n for n in range(len(old)) if n not in paired_old][:_MOST_FUZZY_VALUES]
    lone_new = [n for n in range(len(new)) if n not in paired_new][:_MOST_FUZZY_VALUES]
    possible = [ValueMatch(o, n, old[o].similarity(new[n])) for o in lone_old for n in lone_new]
    for pair in sorted(possible, key=lambda pair: -pair.similarity):
        if pair.similarity < _LEAST_SIMILARITY:
            break
        if pair.old not in paired_old and pair.new not in paired_new:
            pairs.append(pair)
            paired_old.add(pair.old)
            paired_new.add(pair.new)
    return sorted(pairs)


def _pair_by_key(old: Sequence[Value], new: Sequence[Value]) -> list[ValueMatch]:
    """Pair the values that are equal or nearly so, in linear time."""
    places: defaultdict[str, deque[int]] = defaultdict(deque)
    for place, value in enumerate(new):
        for key in value.lookup_keys:
            places[key].append(place)
    pairs: list[ValueMatch] = []
    taken: set[int] = set()
    for place, value in enumerate(old):
        partners: set[int] = set()
        for key in value.lookup_keys:
            waiting = places[key]
            while waiting and waiting[0] in taken:
                waiting.popleft()
            partners.update(islice(waiting, _MOST_PARTNERS))
        possible = [
            ValueMatch(place, n, value.similarity(new[n])) for n in sorted(partners - taken)
        ]
        best = max(possible, key=lambda pair: pair.similarity, default=None)
        if best and best.similarity > 0.5:
            pairs.append(best)
            taken.add(best.new)
    return pairs


def list_similarity(
    old: Sequence[Value], new: Sequence[Value], pairs: Sequence[ValueMatch]
) -> float:
    """How alike two lists are, from 0 to 1. Missing and extra values count equally against them."""
    if not old or not new:
        return 0.0
    score = 2 * sum(pair.similarity for pair in pairs) / (len(old) + len(new))
    is_text = not old[0].is_url and not isinstance(old[0], RowValue)
    is_prose = is_text and sum(len(value.key) for value in old) >= _PROSE * len(old)
    if is_prose and len(old) > 1 and len(new) > 1:
        as_one_text = _joined(old).similarity(_joined(new))
        return max(score, (score + as_one_text) / 2)
    return score


def added_ends(old: Value, new: Value) -> tuple[str, str]:
    """What a new text has before the old one's beginning, and after the old one's end."""
    before, has_beginning, _ = new.key.partition(old.key[:_END_LENGTH])
    _, has_end, after = new.key.rpartition(old.key[-_END_LENGTH:])
    if not has_beginning:
        # The first word has been edited, but a bullet before it still shows.
        before = new.key[0] if not new.key[0].isalnum() and new.key[0] != old.key[0] else ""
    # A full stop after each member of a list is an editor's doing.
    return before, after.strip(".") if has_end else ""


def _joined(values: Sequence[Value]) -> Value:
    return Value("".join(value.key for value in values))
