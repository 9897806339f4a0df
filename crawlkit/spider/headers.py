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
    """Read-only headers, found in any letter case. Repeated values are joined by commas."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._names: dict[str, str] = {}
        self._values: dict[str, list[str]] = {}
        for name, value in pairs:
            self._names.setdefault(name.lower(), name)
            self._values.setdefault(name.lower(), []).append(value)

    @classmethod
    def of(cls, raw: RawHeaders) -> "HeaderMap":
        """Decode headers as they came off the wire."""
        return cls((name.decode("latin-1"), value.decode(errors="replace")) for name, value in raw)

    def __getitem__(self, name: str) -> str:
        return ", ".join(self._values[name.lower()])

    def get_list(self, name: str) -> list[str]:
        """Each value of a repeated header, apart."""
        return list(self._values.get(name.lower(), ()))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names.values())

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return repr({name: "***" if is_secret_name(name) else self[name] for name in self})


def checked_headers(headers: Mapping[str, Any]) -> Headers:
    """Headers as pairs of text that are safe to send. Raises TypeError or ValueError.

    Of two spellings of one name the later wins. A value of None leaves the header out.
    """
    if not isinstance(headers, Mapping):
        raise TypeError(f"headers must be a dict, not a {type(headers).__name__}.")
    checked: dict[str, tuple[str, str]] = {}
    for name, value in headers.items():
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ValueError(f"{name!r} is not a header name.")
        if value is None:
            checked.pop(name.lower(), None)
            continue
        text = (value.decode() if isinstance(value, bytes) else str(value)).strip()
        if _LINE_BREAK.search(text):
            raise ValueError(f"The header {name} holds a line break or NUL, which cannot be sent.")
        text.encode()  # Half a surrogate pair can be neither stored nor sent.
        checked[name.lower()] = (name, text)
    return tuple(checked.values())
