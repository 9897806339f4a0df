"""Resolves a page's links, with a cache that pages share because most links recur."""

import re
from functools import lru_cache
from itertools import count

from msgspec.structs import replace

from crawlkit.web.urls import Url, join_url, parse_url, split_url, without_credentials

_MAX_CACHED_LINKS = 32_768
_MAX_CACHED_LENGTH = 512
_cached_count = count(1)

# A link that is empty or only a query. Browsers skip tabs and line breaks, even within a scheme.
_KEEPS_BASE_PATH = re.compile(r"[\0- ]*+(?:[htps\t\n\r]+:)?[\0- ]*+(?:[?#]|$)", re.IGNORECASE)
_FRAGMENT = r"[\w.~:/!=&%+,;()-]*+"  # One that needs no escaping.
_PLAIN_FRAGMENT = re.compile(rf"((?:[^#]*[^#\0- ])?)(#{_FRAGMENT})", re.ASCII)
# A link that parsing would not change: it has no dot segment, and no character to escape.
_PLAIN_PATH = r"(?:[\w~&=+,;?@!$*()-]++|/(?!\.)|\.|%(?!2[eE]))"
_PLAIN_LINK = re.compile(
    r"(?:(?P<origin>https?://(?:(?!xn--)[a-z\d-]{1,63}+\.){1,3}(?!xn--)[a-z]{1,63}+)/(?!\.)"
    rf"|(?!//|[.?])){_PLAIN_PATH}*+(?:#{_FRAGMENT})?",
    re.ASCII,
)


@lru_cache(maxsize=2048)
def _resolved_under(base: str, encoding: str) -> dict[str, Url]:
    """Returns the cache for the links that depend on just this much of their page's URL."""
    return {}


class LinkResolver:
    """Resolves one page's links as `parse_url` does. The page's URL is normalised, or is ""."""

    def __init__(self, page_url: str, base_href: str | None, encoding: str) -> None:
        declared = parse_url(base_href, page_url, encoding) if base_href else None
        self.base = base = page_url if declared is None else declared.text
        self._has_base = base.startswith(("http://", "https://"))
        self.encoding = encoding
        path = base.partition("#")[0].partition("?")[0]
        self._folder = path[: path.rfind("/") + 1]
        self._origin = path[: path.find("/", len("https://"))]
        self._relative = _resolved_under(self._folder, encoding)
        self._rooted = _resolved_under(self._origin, encoding)
        self._absolute = _resolved_under("", encoding)
        self._page_only: dict[str, Url] = {}

    def resolve(self, link: str) -> Url | None:
        """Returns the URL to fetch for a link, or None if it cannot be fetched."""
        cached = self._rooted.get(link) or self._relative.get(link) or self._absolute.get(link)
        return cached or self._page_only.get(link) or self._resolve_uncached(link)

    def absolute_url(self, link: str) -> str:
        """Returns a link's URL in any scheme, for use in an item. A bad link stays as it was."""
        url = self._join_plain(link) or join_or_keep(self.base, link, self.encoding)
        return without_credentials(url)

    def _resolve_uncached(self, link: str) -> Url | None:
        with_fragment = _PLAIN_FRAGMENT.fullmatch(link) if "#" in link else None
        if with_fragment:
            # A manual links to thousands of places in a few pages, so only the pages are cached.
            page = self.resolve(with_fragment[1])
            return page and replace(page, text=page.text + with_fragment[2])

        plain = self._join_plain(link)
        url = split_url(plain) if plain else parse_url(link, self.base, self.encoding)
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
        if next(_cached_count) % _MAX_CACHED_LINKS == 0:
            _resolved_under.cache_clear()
        return url

    def _join_plain(self, link: str) -> str | None:
        """Returns the URL of a link that needs no URL parser, as most do not, or else None."""
        path = link[len(self._origin) :] if link.startswith(self._origin + "/") else link
        match = _PLAIN_LINK.fullmatch(path)
        if match is None or not self._has_base or path[:1] in ("", "#"):
            return None
        if match["origin"]:
            return link
        return (self._origin if path[0] == "/" else self._folder) + path


def join_or_keep(base: str, link: str, encoding: str = "utf-8") -> str:
    """Resolves a link, in any scheme. If that makes no URL, the link stays as it was."""
    try:
        return join_url(base, link, encoding)
    except ValueError:
        return link
