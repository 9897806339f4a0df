"""Finds other URLs for the same page: those with a session id, and those that are not canonical.

No name is trusted, since `sid` may be a story's number and a canonical link may be wrong. Each
guess is checked by fetching the other URL, and comparing the two pages.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple
from urllib.parse import urlsplit

from crawlkit.html.passages import tokens, url_tokens
from crawlkit.model.errors import FetchError
from crawlkit.rules.fetching.scope import ROBOTS
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.response import Response
from crawlkit.web.urls import DEFAULT_IGNORED_PARAMS, without_params

# In `meta`, so that it reaches every later page and survives a restart: for each part of a URL that
# has been tested, whether it is a session id.
_META_KEY = "session_ids"
_MAX_TESTS_A_PAGE = 3
_MAX_TESTED_PARTS = 50
_MAX_CACHED_PAGES = 256
# A copy may have this many words more or fewer than its original, as with "Redirected from Chai".
_MAX_EXTRA_WORDS = 8
_MAX_LACKING_SHARE = 0.1  # A print view may lack more.

_LINK_ATTRIBUTES = ("href", "src")
_MEDIA_TAG = re.compile("<(?:video|audio|iframe|embed)", re.IGNORECASE)
_HOST = re.compile(r"https?://(?:www\.)?([^/?#]*)")
_URL = re.compile(r"(https?://[^/]*)([^?#]*)\??([^#]*)(.*)", re.DOTALL)
_TOKEN = re.compile(r"\d{10}|[0-9a-f]{8}-|(?=[a-z]{0,64}\d)[a-z0-9]{12}", re.IGNORECASE)
_QUERY_WITH_TOKEN = re.compile(rf"\?(?=.{{0,500}}?(?:{_TOKEN.pattern})).*", re.IGNORECASE)


class _Part(NamedTuple):
    """A parameter of a URL, or a segment of its path."""

    name: str  # For a segment: a slash, and its position.
    value: str

    @property
    def is_token(self) -> bool:
        return bool(_TOKEN.search(self.value))

    @property
    def kind(self) -> str:
        """What it shares with its other values. One name may hold both tokens and short ids."""
        return f"{self.name}=*" if self.is_token else self.name

    @property
    def text(self) -> str:
        return f"{self.name}={self.value}"


class _Page(NamedTuple):
    """What is compared of a page."""

    url: str
    title: str
    words: Counter[str]
    canonical: str
    is_indexed: bool


class Aliases:
    """Checks a site's URLs with the spider's `fetch`. It caches pages, so make one for each run."""

    def __init__(self, spider: SpiderDefinition) -> None:
        self._spider = spider
        ignored = spider.settings.ignore_params
        self._ignored_params = DEFAULT_IGNORED_PARAMS if ignored is None else ignored
        self._pages: dict[str, _Page | None] = {}

    async def remove_session_ids(self, response: Response) -> None:
        """Takes session ids out of an HTML page's links.

        Call it before reading the page. The parameters in `ignore_params` go too.
        """
        tested: dict[str, bool] = dict(response.meta.get(_META_KEY, {}))
        links = _own_links(response)
        suspects = _suspects([self._clean(link, tested) for link in links], tested, response)
        if suspects and len(tested) < _MAX_TESTED_PARTS:
            again = await self._fetch(response, response.request.url)
            links_now = _own_links(again or response)
            for part, holders in suspects[:_MAX_TESTS_A_PAGE]:
                is_common = 2 * len(holders) >= len(links) and len(holders) > 1
                tested |= await self._test(response, part, holders, links_now, is_common=is_common)
            response.meta[_META_KEY] = tested

        has_path_ids = any(is_id and name.startswith("/") for name, is_id in tested.items())
        host = _host_of(response.url)
        for name in _LINK_ATTRIBUTES:
            marks = [""] if has_path_ids else [f"[{name}*='{mark}']" for mark in "?;"]
            for selected in response.css(", ".join(f"[{name}]{mark}" for mark in marks)):
                link = response.urljoin(selected.attrib[name])
                cleaned = self._clean(link, tested) if _host_of(link) == host else link
                if cleaned != link and selected.node is not None:
                    selected.node.attrs[name] = cleaned

    def url_of(self, response: Response) -> str:
        """A response's URL, without the session ids that `remove_session_ids` has found."""
        return self._clean(response.url, response.meta.get(_META_KEY, {}))

    async def original_of(self, response: Response, url: str) -> str | None:
        """Where a canonical URL leads, if that page says the same, give or take a few words."""
        if url not in self._pages:
            if len(self._pages) >= _MAX_CACHED_PAGES:
                del self._pages[next(iter(self._pages))]
            fetched = await self._fetch(response, url)
            self._pages[url] = _page_of(fetched) if fetched else None
        original, page = self._pages[url], _page_of(response)
        # The URL may redirect back to this page, or name it as canonical in turn.
        if original is None or page.url in (original.url, original.canonical):
            return None
        return original.url if original.is_indexed and _is_alike(page, original) else None

    async def _test(
        self,
        response: Response,
        part: _Part,
        holders: list[str],
        links_now: list[str],
        *,
        is_common: bool,
    ) -> dict[str, bool]:
        """Tests a part of some links, given the links that the page has when it is fetched again.

        A part that has changed goes whatever its value. A token that has not may be tied to a
        cookie, or may be a version, so only that value goes.
        """
        now = {each: link for link in sorted(links_now, key=len)[::-1] for each in _parts(link)}
        other = next((each for each in now if each.kind == part.kind and part not in now), None)
        if other is None and not (part.is_token and (is_common or part not in now)):
            return {part.kind: False}
        samples = {part: min(holders, key=lambda holder: (len(holder), holder))}
        if other:
            samples[other] = now[other]  # One value may be a default, or a dead link.
        for sample, link in samples.items():
            if not await self._is_needless(response, sample, link):
                return {part.kind: False}
        return {part.kind if other else part.text: True}

    async def _is_needless(self, response: Response, part: _Part, link: str) -> bool:
        """Whether a link gives the same page without one of its parts."""
        without = await self._fetch(response, _without(link, part.__eq__))
        if without is None:
            return False
        try:
            with_part = await self._spider.fetch(response.follow(link))
        except FetchError as error:
            # robots.txt often forbids the URLs that have a session id.
            return part.is_token and f"not fetched: {ROBOTS}:" in str(error)
        return with_part.status == 200 and _page_of(with_part).words == _page_of(without).words

    async def _fetch(self, response: Response, url: str) -> Response | None:
        try:
            fetched = await self._spider.fetch(response.follow(url))
        except FetchError:
            return None
        return fetched if fetched.status == 200 else None

    def _clean(self, url: str, tested: dict[str, bool]) -> str:
        if self._ignored_params and ("?" in url or ";" in url):
            address, hash_sign, fragment = url.partition("#")
            url = without_params(address, self._ignored_params) + hash_sign + fragment
        if not any(tested.values()):
            return url
        return _without(url, lambda part: tested.get(part.text, tested.get(part.kind, False)))


def robots_rules(response: Response) -> frozenset[str]:
    """Which of "noindex" and "nofollow" a page's robots tag or X-Robots-Tag header gives us."""
    texts = response.headers.get_list("x-robots-tag")
    if "html" in response.headers.get("content-type", "html").lower():
        tags = (tag.attrib for tag in response.css("meta[name][content]"))
        texts += [tag["content"] for tag in tags if tag["name"].lower() in ("robots", "crawlkit")]
    rules: set[str] = set()
    for text in texts:
        addressee = re.match(r"\s*([\w-]+)\s*:", text.lower())
        # "googlebot: noindex" is for another crawler, while "max-snippet: 0" is a rule.
        if addressee and not re.match("crawlkit|max-|unavailable_after", addressee[1]):
            continue
        words = re.findall(r"[\w-]+", re.sub(r"max-[\w-]+\s*:\s*[\w-]+", "", text.lower()))
        rules.update(["noindex", "nofollow"] if "none" in words else words)
    return frozenset(rules & {"noindex", "nofollow"})


def canonical_url(response: Response) -> str:
    """The URL in an HTML page's canonical link or Link header, or ""."""
    header = ", ".join(response.headers.get_list("link"))
    in_header = re.search(r"""<([^<>]*)>[^<,]*\brel=["']?canonical""", header, re.IGNORECASE)
    tags = (tag.attrib for tag in response.css("link[rel][href]"))
    link = next((tag["href"] for tag in tags if "canonical" in tag["rel"].lower().split()), None)
    return response.urljoin(link or (in_header and in_header[1])).partition("#")[0]


def embedded_media(response: Response) -> list[str]:
    """The videos, sounds and frames in an HTML page's main content, which its text leaves out."""
    is_html = "html" in response.headers.get("content-type", "html").lower()
    if not is_html or not _MEDIA_TAG.search(response.text):
        return []
    media = response.main_content().css("video, audio, source, iframe:not(noscript *), embed")
    return [response.urljoin(source) for source in media.xpath("@src").getall()]


def _page_of(response: Response) -> _Page:
    if "html" not in response.headers.get("content-type", "html").lower():
        return _Page(response.url, "", Counter([str(hash(response.body))]), "", is_indexed=True)
    main, title = response.main_content(), response.css("title").get_text()
    sources = main.css("img::attr(src)").getall()
    images = [_QUERY_WITH_TOKEN.sub("", source) for source in sources]
    words = Counter([*tokens(f"{title} {main.get_text()}"), *images, *embedded_media(response)])
    is_indexed = "noindex" not in robots_rules(response)
    return _Page(response.url, title, words, canonical_url(response), is_indexed)


def _is_alike(page: _Page, original: _Page) -> bool:
    """Whether one has only a few more words than the other. A changed word may be a price."""
    added, lost = page.words - original.words, original.words - page.words
    if not (added or lost):
        return True
    # A site may name its home page, or a section's, on pages that each add a line to its text.
    index, path = urlsplit(original.url), urlsplit(page.url).path
    is_home = index.path == "/" and not index.query
    is_above = index.path.endswith("/") and path.startswith(index.path) and path != index.path
    if (added and lost) or is_home or (is_above and not index.query):
        return False
    # A wiki says which redirect was followed, and that is in the URL too.
    said_by_url = url_tokens(page.url)
    extra = [word for word in (added or lost).elements() if word not in said_by_url]
    if added and any(word.isdigit() for word in extra):
        return False
    if added:
        return not extra or (page.title == original.title and len(extra) <= _MAX_EXTRA_WORDS)
    return len(extra) <= max(_MAX_EXTRA_WORDS, _MAX_LACKING_SHARE * original.words.total())


def _own_links(response: Response) -> list[str]:
    """A page's distinct links to its own host, and its own URL if a redirect made that."""
    hrefs = [href for href in response.css("a::attr(href)").getall() if not href.startswith("#")]
    links = [response.urljoin(href).partition("#")[0] for href in dict.fromkeys(hrefs)]
    if response.url != response.request.url:
        links.append(response.url)
    host = _host_of(response.url)
    return [link for link in dict.fromkeys(links) if _host_of(link) == host]


def _host_of(url: str) -> str:
    return match[1] if (match := _HOST.match(url)) else ""


def _suspects(
    links: list[str], tested: dict[str, bool], page: Response
) -> list[tuple[_Part, list[str]]]:
    """The untested parts that may be session ids, the commonest first, each with its links.

    Those are parameters that hold a token, and whatever most of the links have.
    """
    # A filter that the page passes on from its own URL was tested on the page that linked to it.
    passed_on = {part for part in _parts(page.request.url) if not part.is_token}
    holders: dict[_Part, list[str]] = {}
    for link in links:
        for part in _parts(link):
            if part.kind not in tested and part not in passed_on:
                holders.setdefault(part, []).append(link)
    links_of_kind: Counter[str] = Counter()
    for part, found in holders.items():
        links_of_kind[part.kind] += len(found)

    suspects: dict[str, tuple[_Part, list[str]]] = {}
    for part, found in sorted(holders.items(), key=lambda entry: -len(entry[1])):
        is_token_parameter = part.is_token and not part.name.startswith("/")
        if is_token_parameter or 2 * links_of_kind[part.kind] >= len(links):
            suspects.setdefault(part.kind, (part, found))
    return list(suspects.values())


def _parts(url: str) -> list[_Part]:
    """A URL's parameters, and the segments of its path that hold a token."""
    match = _URL.match(url)
    if match is None:
        return []
    segments = _segments(match[2]) if _TOKEN.search(match[2]) else ()
    return [*(part for part in segments if part.is_token), *_parameters(match[3])]


def _segments(path: str) -> Iterable[_Part]:
    return [_Part(f"/{index}", segment) for index, segment in enumerate(path.split("/"))]


def _parameters(query: str) -> Iterable[_Part]:
    return [_Part(*pair.partition("=")[::2]) for pair in query.split("&") if pair]


def _without(url: str, is_unwanted: Callable[[_Part], bool]) -> str:
    """A URL without some of its parts. The rest keep their spelling."""
    match = _URL.match(url)
    if match is None or not any(map(is_unwanted, _parts(url))):
        return url
    origin, path, query, fragment = match.groups()
    segments = [part.value for part in _segments(path) if not (part.is_token and is_unwanted(part))]
    pairs = [pair for pair in query.split("&") if not any(map(is_unwanted, _parameters(pair)))]
    kept_query = "&".join(filter(None, pairs))
    return (
        origin + ("/".join(segments) or "/") + ("?" if kept_query else "") + kept_query + fragment
    )
