"""The one way out for what is read from a job: without secrets, and harmless to a terminal."""

import json
import math
import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache

from crawlkit.outputs.cells import to_text
from crawlkit.text.redaction import MASK, escape_controls, is_secret_name
from crawlkit.text.secrets import make_redactor

_LONGEST_LINE = 4000
_CACHED, _CACHED_LENGTH = 4096, 300


class SafePrinter:
    def __init__(self, arguments: Mapping[str, str]) -> None:
        self._hiders = [make_redactor(arguments)]
        self._known = [arguments]
        self._values = set(filter(None, arguments.values()))
        # A URL, a time or a callback's name recurs in event after event.
        self._hide_short = lru_cache(_CACHED)(self._hide)

    def learn(self, arguments: Mapping[str, str]) -> None:
        """Hide an earlier invocation's arguments too, until those of another are learnt."""
        if arguments not in self._known:
            self._known[1:], self._hiders[1:] = [arguments], [make_redactor(arguments)]
            self._values.update(filter(None, arguments.values()))
            self._hide_short.cache_clear()

    def hide(self, text: str) -> str:
        return self._hide_short(text) if len(text) <= _CACHED_LENGTH else self._hide(text)

    def _hide(self, text: str) -> str:
        for hide in self._hiders:
            text = hide(text)
        return text

    def text(self, text: str, limit: int = _LONGEST_LINE) -> str:
        # Cutting first could leave half a secret, which would not be recognised.
        return escape_controls(shortened(self.hide(text), limit))

    def print(self, lines: Iterable[str]) -> None:
        for line in lines:
            print(self.text(line))

    def lines_of(self, text: str) -> list[str]:
        """Masked before it is split, since a secret may span lines."""
        return self.hide(text).rstrip().split("\n")

    def value(self, value: object) -> object:
        """An item, a `meta` or the like as JSON's types, with its secrets masked."""
        if isinstance(value, dict):
            return {
                self.hide(str(name)): MASK if is_secret_name(str(name)) else self.value(part)
                for name, part in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.value(part) for part in value]
        if isinstance(value, bytes):
            return f"<{len(value):,} bytes>"
        if isinstance(value, float) and not math.isfinite(value):
            return None
        if value is None or isinstance(value, int | float):
            return value
        text = to_text(value)
        return MASK if text in self._values else self.hide(text)

    def print_json(self, fields: Mapping[str, object]) -> None:
        """Only ASCII is written, so that control codes are escaped."""
        print(json.dumps({name: self.hidden(value) for name, value in fields.items()}))

    def hidden(self, value: object) -> object:
        """A field of our own, with its texts masked. Its names say nothing of secrecy."""
        if isinstance(value, str):
            return self.hide(value)
        if isinstance(value, dict):
            return {self.hide(name): self.hidden(part) for name, part in value.items()}
        if isinstance(value, list | tuple):
            return [self.hidden(part) for part in value]
        return value


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def one_line(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


@lru_cache(1)
def local_time(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))


@lru_cache(1)
def iso_time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")


def ranked(counts: Mapping[str, int], most: int = 8) -> str:
    """Such as "12 offsite, 3 too old"."""
    pairs = sorted(((n, name) for name, n in counts.items() if n), key=lambda pair: -pair[0])
    words = [f"{n:,} {name}" for n, name in pairs[:most]]
    rest = sum(n for n, _ in pairs[most:])
    return ", ".join([*words, f"{rest:,} other"] if rest else words)
