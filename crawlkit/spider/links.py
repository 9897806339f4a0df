"""Chooses which of a page's links `follow_all` follows."""

import re
from collections.abc import Callable, Iterable

from crawlkit.net.binary import MEDIA_AND_ARCHIVE_EXTENSIONS
from crawlkit.web.urls import Url

Patterns = str | re.Pattern[str] | Iterable[str | re.Pattern[str]] | None
# A link as written, and whether to drop it at its headers if it proves to be a binary file.
ChosenLink = tuple[str | None, bool]

# The names after a dot in a regular expression: one, as in `\.pdf`, or a group of them.
_AFTER_A_DOT = re.compile(r"\.(?:\(([^)]*)\)|(\w+))")

_DOCUMENTS = "doc docx epub mobi odg odp ods odt pdf pps ppsx ppt pptx ps rtf xls xlsm xlsx"
BINARY_EXTENSIONS = MEDIA_AND_ARCHIVE_EXTENSIONS | frozenset(_DOCUMENTS.split())


class LinkFilter:
    """Chooses links by `follow_all`'s `allow`, `deny` and `binary` arguments."""

    def __init__(
        self, resolve: Callable[[str], Url | None], allow: Patterns, deny: Patterns, *, binary: bool
    ) -> None:
        self._resolve = resolve
        self._allow = _compile_patterns("allow", allow)
        self._deny = _compile_patterns("deny", deny)
        self._binary = binary
        self._skipped_extensions: frozenset[str] = frozenset() if binary else BINARY_EXTENSIONS
        # A spider that allows r"\.pdf$" wants the PDFs.
        self._binary_patterns = []
        for pattern in self._allow:
            extensions = _extensions_in(pattern.pattern) & BINARY_EXTENSIONS
            if extensions:
                self._skipped_extensions -= extensions
                self._binary_patterns.append(pattern)

    def choose_given(self, hrefs: Iterable[str | None]) -> list[ChosenLink]:
        """Filters a spider's own list. What cannot be fetched stays, to be counted as a drop."""
        chosen: list[ChosenLink] = []
        for href in hrefs:
            url = None if href is None else self._resolve(href)
            if url is None:
                chosen.append((href, False))
            elif self._passes(url):
                chosen.append((href, not self._wants_binary(url)))
        return chosen

    def choose_found(self, hrefs: Iterable[str]) -> list[ChosenLink]:
        """Filters a page's links, and keeps only the first link to each page."""
        chosen: dict[tuple[bytes, str], ChosenLink] = {}
        for href in dict.fromkeys(hrefs):
            url = self._resolve(href)
            if url is None:
                continue
            page = (url.key, url.route if "#" in href else "")
            if page not in chosen and self._passes(url):
                chosen[page] = (href, not self._wants_binary(url))
        return list(chosen.values())

    def _passes(self, url: Url) -> bool:
        """Returns whether to follow a link."""
        file_name = url.path.rpartition("/")[2].partition(";")[0]
        _, dot, extension = file_name.rpartition(".")
        if dot and extension.lower() in self._skipped_extensions:
            return False
        if self._allow and not _matches_any(self._allow, url):
            return False
        return not (self._deny and _matches_any(self._deny, url))

    def _wants_binary(self, url: Url) -> bool:
        """Returns whether to download a link even if it proves to be a video, image or archive."""
        if self._binary_patterns and not self._binary:
            return _matches_any(self._binary_patterns, url)
        return self._binary


def _matches_any(patterns: list[re.Pattern[str]], url: Url) -> bool:
    text = url.bare + url.route
    return any(pattern.search(text) for pattern in patterns)


def _extensions_in(pattern: str) -> set[str]:
    """Returns the words in a regular expression that may be file extensions."""
    after_dots = _AFTER_A_DOT.findall(pattern.lower())
    return {word for group, single in after_dots for word in re.findall(r"\w+", group or single)}


def _compile_patterns(argument: str, patterns: Patterns) -> list[re.Pattern[str]]:
    if isinstance(patterns, str | re.Pattern):
        patterns = [patterns]
    try:
        return [re.compile(pattern) for pattern in patterns or () if pattern]
    except re.error as error:
        raise ValueError(
            f"{argument} takes regular expressions, and {error.pattern!r} is not one: {error.msg}."
        ) from None
