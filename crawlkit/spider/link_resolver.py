"""Resolves a page's links, with a cache that pages share because most links recur."""

import re

from msgspec.structs import replace

from crawlkit.html.urls import absolute_url
from crawlkit.web.urls import Url, parse_url, split_url

_MAX_CACHED_LINKS = 32_768
_MAX_CACHED_LENGTH = 512

# A link that is empty or only a query. Browsers skip tabs and line breaks, even within a scheme.
_KEEPS_BASE_PATH = re.compile(r"[\0- ]*+(?:[htps\t\n\r]+:)?[\0- ]*+(?:[?#]|$)", re.IGNORECASE)
# A link whose fragment needs no escaping, and has no white space before it.
_PLAIN_FRAGMENT = re.compile(r"((?:[^#]*[^#\0- ])?)(#[\w.~:/!=&%+,;()-]*)", re.ASCII)
# A path and query that parsing would not change: no scheme, dot segment or character to escape.
_PLAIN_PATH = re.compile(r"(?!//|[.?])(?:[\w~&=+,;?-]++|/(?!\.)|\.|%(?!2[eE]))++", re.ASCII)


class _ResolvedLinkCache:
    """Resolved links, each kept under as much of the base URL as it depends on."""

    def __init__(self) -> None:
        self._by_base: dict[tuple[str, str], dict[str, Url]] = {}
        self._count = 0

    def under(self, base: str, encoding: str) -> dict[str, Url]:
        """Returns the links that have been resolved against this base."""
        if len(base) > _MAX_CACHED_LENGTH:
            return {}
        if (base, encoding) not in self._by_base:
            self.count_entry()
        return self._by_base.setdefault((base, encoding), {})

    def count_entry(self) -> None:
        """Counts a new entry, and starts again when the cache is full."""
        self._count += 1
        if self._count > _MAX_CACHED_LINKS:
            self._by_base = {}
            self._count = 0


_cache = _ResolvedLinkCache()


class LinkResolver:
    """Resolves one page's links. It gives the answers that `parse_url` gives."""

    def __init__(self, base: str, encoding: str) -> None:
        self.base = base
        self.encoding = encoding
        path = base.partition("#")[0].partition("?")[0]
        self._folder = path[: path.rfind("/") + 1]
        self._origin = path[: path.find("/", len("https://"))]
        self._relative = _cache.under(self._folder, encoding)
        self._rooted = _cache.under(self._origin, encoding)
        self._absolute = _cache.under("", encoding)
        self._page_only: dict[str, Url] = {}

    def resolve(self, link: str) -> Url | None:
        """Returns the URL to fetch for a link, or None if it cannot be fetched."""
        cached = self._rooted.get(link) or self._relative.get(link) or self._absolute.get(link)
        return cached or self._page_only.get(link) or self._resolve_uncached(link)

    def absolute_url(self, link: str) -> str:
        """Returns a link's URL in any scheme, for use in an item. A bad link stays as it was."""
        url = self.resolve(link)
        if url is None or url.userinfo:
            return absolute_url(self.base, link, self.encoding)
        return url.text

    def _resolve_uncached(self, link: str) -> Url | None:
        with_fragment = _PLAIN_FRAGMENT.fullmatch(link) if "#" in link else None
        if with_fragment:
            # A manual links to thousands of places in a few pages, so only the pages are cached.
            page = self.resolve(with_fragment[1])
            return page and replace(page, text=page.text + with_fragment[2])

        url = self._parse(link)
        if url is None or len(link) + len(self.base) > _MAX_CACHED_LENGTH:
            return url
        if link.startswith(("http://", "https://")):
            self._absolute[link] = url
        elif link.startswith("/"):
            self._rooted[link] = url
        elif _KEEPS_BASE_PATH.match(link):
            self._page_only[link] = url
        else:
            self._relative[link] = url
        _cache.count_entry()
        return url

    def _parse(self, link: str) -> Url | None:
        """Resolves a link. A plain one on the page's own origin needs no URL parser."""
        path = link[len(self._origin) :] if link.startswith(self._origin + "/") else link
        if _PLAIN_PATH.fullmatch(path):
            return split_url((self._origin if path[0] == "/" else self._folder) + path)
        return parse_url(link, self.base, self.encoding)
