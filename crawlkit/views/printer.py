"""Prints what was read from a job: without secrets, and without codes that a terminal obeys."""

import json
import math
import os
import sys
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from crawlkit.outputs.values import to_text
from crawlkit.text.formatting import shortened
from crawlkit.text.redaction import MASK, escape_controls, is_secret_name, make_redactor

# The values of these settings are never printed.
SECRET_SETTINGS = ("headers", "proxies", "http_auth")

_MAX_LINE_LENGTH = 4000
_CACHE_SIZE = 4096
_MAX_CACHED_LENGTH = 300


class _Redacted(str):
    """A line of a text that was redacted whole.

    It is not redacted again: by itself, a traceback's `token = read()` would pass for a secret.
    """


class SafePrinter:
    """Redacts and prints. `arguments` are the spider's -a arguments, which may be secrets."""

    def __init__(self, arguments: Mapping[str, str]) -> None:
        self._arguments = arguments
        self._redact = make_redactor(arguments)
        self._earlier_arguments = arguments
        self._redact_earlier = self._redact
        self._argument_values = set(filter(None, arguments.values()))
        # A URL, a time or a callback's name recurs in event after event.
        self._hide_cached = lru_cache(_CACHE_SIZE)(self._hide)

    def learn(self, arguments: Mapping[str, str]) -> None:
        """Also hide the arguments of an earlier invocation, while its events are being read."""
        if arguments in (self._arguments, self._earlier_arguments):
            return
        self._earlier_arguments = arguments
        self._redact_earlier = make_redactor(arguments)
        self._argument_values.update(filter(None, arguments.values()))
        self._hide_cached.cache_clear()

    def hide(self, text: str) -> str:
        """Replace the secrets in a text by `***`."""
        if isinstance(text, _Redacted):
            return text
        return self._hide_cached(text) if len(text) <= _MAX_CACHED_LENGTH else self._hide(text)

    def _hide(self, text: str) -> str:
        text = self._redact(text)
        return text if self._redact_earlier is self._redact else self._redact_earlier(text)

    def text(self, text: str, limit: int = _MAX_LINE_LENGTH) -> str:
        """Make a text safe to print as one line."""
        # Cutting first could leave half a secret, which would not be recognised.
        return escape_controls(shortened(self.hide(text), limit))

    def print(self, lines: Iterable[str]) -> None:
        sys.stdout.write("".join(f"{self.text(line)}\n" for line in lines))

    def lines_of(self, text: str, indent: str = "") -> list[str]:
        """Redact a text and then split it, in that order since a secret may span lines."""
        return [_Redacted(indent + line) for line in self.hide(text).rstrip().split("\n")]

    def item(self, fields: Mapping[Any, object]) -> dict[str, object]:
        """Redact an item's names and values."""
        return {self.hide(str(name)): self.field(name, part) for name, part in fields.items()}

    def field(self, name: object, value: object) -> object:
        """Redact one field's value. If the field is named like a secret, all of it is masked."""
        return MASK if is_secret_name(str(name)) else self.value(value)

    def value(self, value: object) -> object:
        """Convert the user's data, such as an item or a `meta`, to redacted JSON types."""
        if isinstance(value, dict):
            return self.item(value)
        if isinstance(value, list | tuple):
            return [self.value(part) for part in value]
        if isinstance(value, bytes):
            return f"<{len(value):,} bytes>"
        if isinstance(value, float) and not math.isfinite(value):
            return None
        if value is None or isinstance(value, int | float):
            return value
        text = to_text(value)
        return MASK if text in self._argument_values else self.hide(text)

    def print_json(self, fields: Mapping[str, object]) -> None:
        """Print our own fields as one JSON object. It is ASCII, so control codes are escaped."""
        print(json.dumps({name: self.hidden(value) for name, value in fields.items()}))

    def hidden(self, value: object) -> object:
        """Redact the texts in one of our own fields. Unlike `value`, it masks none by its name."""
        if isinstance(value, str):
            return self.hide(value)
        if isinstance(value, dict):
            return {self.hide(name): self.hidden(part) for name, part in value.items()}
        if isinstance(value, list | tuple):
            return [self.hidden(part) for part in value]
        return value


def one_line(value: object) -> str:
    """Write a value as JSON for a person, who would rather read é than \\u00e9."""
    return json.dumps(value, ensure_ascii=False)


def from_difference(old: str, new: str, *, length: int, context: int) -> list[str]:
    """Cut two texts to `length`. Long ones begin `context` characters before they first differ."""
    start = len(os.path.commonprefix([old, new])) - context  # noqa: RUF071
    if start > 0 and max(len(old), len(new)) > length:
        old, new = f"…{old[start:]}", f"…{new[start:]}"
    return [shortened(old, length), shortened(new, length)]
