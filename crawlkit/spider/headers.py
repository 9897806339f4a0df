"""Headers as a spider reads and writes them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from crawlkit.model.request import Headers
from crawlkit.text.redaction import is_secret_name
from crawlkit.web.headers import RawHeaders

_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_LINE_BREAK = re.compile(r"[\0\r\n]")


class HeaderMap(Mapping[str, str]):
    """Read-only, and blind to letter case. A repeated header's values are joined by commas."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._names: dict[str, str] = {}
        self._values: dict[str, list[str]] = {}
        for name, value in pairs:
            self._names.setdefault(name.lower(), name)
            self._values.setdefault(name.lower(), []).append(value)

    @classmethod
    def of(cls, raw: RawHeaders) -> "HeaderMap":
        return cls((name.decode("latin-1"), value.decode(errors="replace")) for name, value in raw)

    def __getitem__(self, name: str) -> str:
        return ", ".join(self._values[name.lower()])

    def get_list(self, name: str) -> list[str]:
        return list(self._values.get(name.lower(), ()))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names.values())

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return repr({name: "***" if is_secret_name(name) else self[name] for name in self})


def checked_headers(headers: Mapping[str, Any]) -> Headers:
    """Of two spellings of one name the later wins. A value of None leaves the header out."""
    if not isinstance(headers, Mapping):
        raise TypeError(f"headers must be a dict, not a {type(headers).__name__}.")
    checked = {}
    for name, value in headers.items():
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ValueError(f"{name!r} is not a header name.")
        text = (value.decode() if isinstance(value, bytes) else str(value)).strip()
        if _LINE_BREAK.search(text):
            raise ValueError(f"The header {name} holds a line break or NUL, which cannot be sent.")
        text.encode()  # Half a surrogate pair can be neither stored nor sent.
        checked[name.lower()] = None if value is None else (name, text)
    return tuple(pair for pair in checked.values() if pair)
