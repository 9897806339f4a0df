"""Formats added, changed and removed items for `crawlkit changes`, and reads a typed key."""

import datetime
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from crawlkit.model.errors import UsageError
from crawlkit.model.history import ChangeKind
from crawlkit.model.values import digest
from crawlkit.store.changes import ItemChange
from crawlkit.text.formatting import iso_time, shortened
from crawlkit.views.printer import SafePrinter, from_difference, one_line

_MARKS = {ChangeKind.ADDED: "+", ChangeKind.CHANGED: "~", ChangeKind.REMOVED: "-"}
_VALUE_LENGTH = 100
# Of two long texts, this much of their common beginning is shown before the first difference.
_CONTEXT_LENGTH = 30
_KEY_TYPES: Sequence[Callable[[str], object]] = (
    json.loads,  # Numbers, booleans and lists.
    float,
    Decimal,
    datetime.date.fromisoformat,
    datetime.datetime.fromisoformat,
)


def change_row(change: ItemChange) -> dict[str, Any]:
    """Give a change as data, for `--json` and `-o`. Like any item, it is not redacted."""
    row = {
        "change": str(change.change),
        "run": change.run,
        "time": iso_time(change.time),
        "item": change.item,
    }
    if change.before is not None:
        row["before"] = change.before
    return row


def change_lines(change: ItemChange, key: Sequence[str], printer: SafePrinter) -> Iterator[str]:
    """Describe a change for a person: the item's key, and then a line for each field."""
    shown = change.item
    if change.before is not None:
        shown = {field: change.item.get(field) for field in (*key, *change.before)}
    item = printer.item(shown)
    name = "  ".join(f"{field}={_key_text(item.get(field))}" for field in key)
    yield f"{_MARKS[change.change]} {change.change:7} {name}"
    if change.before is None:
        for field, value in item.items():
            if field not in key:
                yield f"    {field}: {shortened(one_line(value), _VALUE_LENGTH)}"
        return
    for field, old in printer.item(change.before).items():
        before, after = one_line(old), one_line(item.get(field))
        texts = from_difference(before, after, length=_VALUE_LENGTH, context=_CONTEXT_LENGTH)
        yield f"    {field}: {' -> '.join(texts)}"


def _key_text(value: object) -> str:
    return value if isinstance(value, str) else one_line(value)


def possible_key_hashes(typed: Sequence[str], key: Sequence[str]) -> list[bytes]:
    """List the hashes that the values of --key may mean, since 17 may be a number or a text."""
    texts = _texts_by_field(typed, key)
    readings = [_possible_values(texts[field]) for field in key]
    hashes = [
        digest(list(ordered))
        for values in itertools.product(*readings)
        # The job knows the key's fields, but not the order in which the spider hashed them.
        for ordered in itertools.permutations(values)
    ]
    return list(dict.fromkeys(hashes))


def _texts_by_field(typed: Sequence[str], key: Sequence[str]) -> dict[str, str]:
    """Read FIELD=VALUE for each of the key's fields. A key of one field needs only its VALUE."""
    pairs = [text.partition("=") for text in typed]
    named = {field: value for field, equals, value in pairs if equals and field in key}
    if len(typed) == len(named) == len(key):
        return named
    if len(typed) == len(key) == 1:
        return {key[0]: typed[0]}
    example = " ".join(f"--key {field}=VALUE" for field in key)
    raise UsageError(f"This job's item_key is {', '.join(key)}. Name one item with {example}.")


def _possible_values(text: str) -> list[object]:
    values: list[object] = [text]
    for parse in _KEY_TYPES:
        with suppress(ValueError, ArithmeticError, RecursionError):
            values.append(parse(text))
    return values
