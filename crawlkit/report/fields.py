"""Counts how often each field of a run's items is filled."""

from collections import Counter

import attrs

from crawlkit.rules.items.prepare import is_empty
from crawlkit.text.redaction import MASK, is_secret_name
from crawlkit.views.printer import SafePrinter, one_line

MAX_FIELDS = 300
_EXAMPLE_LENGTH = 120


@attrs.define
class FillRates:
    """How many of a run's items have a value in each field, with an example of each."""

    run: int
    items: int = 0
    filled: Counter[str] = attrs.Factory(Counter)
    examples: dict[str, str] = attrs.Factory(dict)
    overflowed: bool = False  # There were more than `MAX_FIELDS` fields.

    def add(self, item: dict[str, object], printer: SafePrinter) -> None:
        self.items += 1
        for key, value in item.items():
            name = str(key)
            if name not in self.filled and len(self.filled) == MAX_FIELDS:
                self.overflowed = True
            elif is_empty(value):
                self.filled.setdefault(name, 0)  # A field that is never filled is listed too.
            else:
                self.filled[name] += 1
                if name not in self.examples:
                    self.examples[name] = _example(name, value, printer)

    def rate(self, name: str) -> float:
        return self.filled[name] / self.items


def _example(name: str, value: object, printer: SafePrinter) -> str:
    shown = MASK if is_secret_name(name) else printer.value(value)
    text = " ".join(shown.split()) if isinstance(shown, str) else one_line(shown)
    return printer.text(text, _EXAMPLE_LENGTH)
