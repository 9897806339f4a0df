"""Compares the values that known items had with those that they have now, a field at a time."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, islice
from numbers import Number
from typing import Any, NamedTuple

from crawlkit.model.values import short_hash
from crawlkit.model.verdicts import MAX_FIELDS, USUAL_SHARE, Problem, ProblemKind
from crawlkit.rules.audit.collapse import ENOUGH
from crawlkit.rules.items.prepare import is_empty

# A number is beyond recognition once it is this many times as large or as small.
_STRANGE_FACTOR = 5
_COMPARED_LENGTH = 300
_SHOWN_LENGTH = 40
_MAX_DEPTH = 3
# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\d_\u3040-\u30ff\u3400-\u9fff]+")
_NUMBER = re.compile(r"\d+(?:[.,'\u00a0\u202f]\d+| \d{3}\b)*")
_CURRENCY_CODE = re.compile(r"(?<![A-Za-z])[A-Z]{3}(?![A-Za-z])")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_STOCK_FIELD = re.compile(r"stock|avail|quantity|qty|inventory", re.IGNORECASE)
_SOLD_OUT = re.compile(r"\W*(sold.?out|out.?of.?stock)\W*$", re.IGNORECASE)


class Value(NamedTuple):
    """A value in little space: its hash, and the beginning of its text."""

    hash: int
    text: str
    is_text: bool  # False for a number or a boolean, which has no words and one spelling.


Fields = dict[str, Value]


def fields_of(item: Mapping[Any, Any], ignored: Collection[str]) -> Fields:
    """An item's values, less its empty fields, which are compared as fill rates."""
    fields = {name: value for name, value in item.items() if not is_empty(value)}
    leaves = chain.from_iterable(
        _leaves(str(name), value, _MAX_DEPTH)
        for name, value in fields.items()
        if name not in ignored
    )
    return {
        name: Value(short_hash(value), str(value)[:_COMPARED_LENGTH], not isinstance(value, Number))
        for name, value in islice(leaves, MAX_FIELDS)
    }


def _leaves(name: str, value: object, depth: int) -> Iterator[tuple[str, object]]:
    """The values inside a dict, named as in "offer.price". A list of dicts gives its first's."""
    inner = value[0] if value and isinstance(value, list | tuple) else value
    if not (depth and isinstance(inner, dict)):
        yield name, value
        return
    for key, each in inner.items():
        yield from _leaves(f"{name}.{key}", each, depth - 1)


class FieldChanges(NamedTuple):
    """One field of the known items that had a value in it."""

    name: str
    old: list[Value]
    changed: list[tuple[Value, Value]]  # Before and now.

    @property
    def has_mostly_changed(self) -> bool:
        return len(self.changed) > len(self.old) / 2

    def collapse(self, max_drop: float) -> Problem | None:
        """The problem, if many items changed to one value in a field that told them apart."""
        if not self.changed or len(set(self.old)) <= len(self.old) / 2:
            return None
        [(value, count)] = Counter(new for _, new in self.changed).most_common(1)
        # A batch of items at one price may move to another together, as in a sale.
        used_to_differ = len({old for old, new in self.changed if new == value}) > count / 2
        if count < ENOUGH or count <= max_drop * len(self.old) or not used_to_differ:
            return None
        if self._is_everyday_change([value] * count):
            return None
        return self._problem(ProblemKind.ONE_VALUE, count, _quoted(value))

    def _is_everyday_change(self, new: Sequence[Value]) -> bool:
        """Whether many items, if not all, may rightly take these: a stock of 0, or today's date."""
        if len(new) >= USUAL_SHARE * len(self.old):
            return False
        latest = max(old.text for old in self.old)
        is_latest_date = all(_ISO_DATE.match(one.text) and one.text > latest for one in new)
        is_sold_out = all(_SOLD_OUT.match(one.text) for one in new)
        return bool(is_latest_date or is_sold_out or _STOCK_FIELD.search(self.name))

    def strangeness(self) -> Problem | None:
        """The problem, if most items took values beyond recognition."""
        if not self.has_mostly_changed:
            return None
        vocabulary = {word for value in self.old for word in _words(value.text)}
        vocabulary |= {sign for value in self.old for sign in _currencies(value.text)}
        strange = [(old, new) for old, new in self.changed if is_strange(old, new, vocabulary)]
        if len(strange) < ENOUGH or len(strange) <= len(self.old) / 2:
            return None
        if self._is_everyday_change([new for _, new in strange]):
            return None
        example = " to ".join(map(_quoted, strange[0]))
        return self._problem(ProblemKind.STRANGE_VALUES, len(strange), example)

    def _problem(self, kind: ProblemKind, count: int, value: str) -> Problem:
        return Problem(kind, after=count / len(self.old), field=self.name, value=value)


def changes_by_field(pairs: Sequence[tuple[Fields, Fields]]) -> Iterator[FieldChanges]:
    """Yield the changes to each field that enough of the items had. Pairs are before and now."""
    by_name: dict[str, FieldChanges] = {}
    for before, now in pairs:
        for name, old in before.items():
            changes = by_name.get(name) or by_name.setdefault(name, FieldChanges(name, [], []))
            changes.old.append(old)
            if now.get(name, old) != old:
                changes.changed.append((old, now[name]))
    return (changes for changes in by_name.values() if len(changes.old) >= ENOUGH)


def is_strange(old: Value, new: Value, vocabulary: Collection[str]) -> bool:
    """Whether a value is beyond recognition, given all that its field's old values contained."""
    words = _words(new.text) if new.is_text else []
    if sum(word not in vocabulary for word in words) > len(words) / 2:
        return True
    if any(sign not in vocabulary for sign in _currencies(new.text)):
        return True
    # An old value of 0 has no ratio, so a discount may go from 0 to 20.
    ratios = [now / before for before in _readings(old) if before for now in _readings(new)]
    return bool(ratios) and not any(1 / _STRANGE_FACTOR < one < _STRANGE_FACTOR for one in ratios)


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _currencies(text: str) -> list[str]:
    """The currency signs and codes beside a value's one number."""
    if len(_NUMBER.findall(text)) != 1:
        return []
    signs = [letter for letter in text if unicodedata.category(letter) == "Sc"]
    return signs + (_CURRENCY_CODE.findall(text) if len(_words(text)) <= 2 else [])


def _readings(value: Value) -> list[float]:
    """The sizes that a value's one number may have. In a text, "1.459" has two."""
    numbers = _NUMBER.findall(value.text)
    if len(numbers) != 1:
        return []
    *groups, last = re.split(r"\D", numbers[0])
    whole, fraction = float("".join([*groups, last])), float(f"{''.join(groups)}.{last}")
    if not groups:
        return [whole]
    if len(last) != 3 or groups == ["0"] or not value.is_text:
        return [fraction]
    return [whole, fraction] if len(groups) == 1 else [whole]


def _quoted(value: Value) -> str:
    return repr(value.text[:_SHOWN_LENGTH] + ("…" if len(value.text) > _SHOWN_LENGTH else ""))
