"""The spider behind `crawlkit run URL`. It uses only the public API, so it can be copied."""

import re
from collections import deque
from collections.abc import AsyncIterator, Iterator
from functools import cached_property, lru_cache
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from crawlkit import (
    Aliases,
    CrawlkitError,
    Drop,
    FetchError,
    Request,
    Response,
    Selector,
    Spider,
    canonical_url,
    robots_rules,
)

Result = dict[str, Any] | Request | Drop

_CAN_READ_PDF = find_spec("pypdfium2") is not None
_NO_PDF_EXTRA = "PDF, which needs crawlkit[pdf]"
_DOCUMENT = re.compile(r"\.(docx?|xls[xm]?|pp[ts]x?|od[gpst]|rtf|epub|mobi|ps)$", re.IGNORECASE)
_DOCUMENT_TYPE = re.compile("msword|ms-excel|ms-powerpoint|officedocument|opendocument|rtf|epub")
_LOADING_NOTICE = re.compile(
    r"\W*(loading|please wait|.{0,80}(enable|require|without).{0,20}javascript.{0,80})?\W*",
    re.IGNORECASE,
)
_MAX_NOTICE_LENGTH = 2000
_ROUTE_WITH_ANCHOR = re.compile(r"([^#]*#!?/[^?]*)\?\w+=([^&]+)")
_RECENTLY_VIEWED = re.compile("recently viewed|viewed recently|last viewed", re.IGNORECASE)
_MOUNT_POINT = "#app, #root, #__next, #__nuxt, app-root, main"
_MAX_SITEMAPS_READ_FIRST = 20
_NO_SITEMAP = range(400, 408)  # These are no ban here: S3 answers 403 for a missing file.


class SiteSpider(Spider):
    """Gives the URL, title and Markdown of each page in the folder of its start URL."""

    name = "site"
    item_key = "url"
    stop_at_traps = True
    skip_copies = True

    @cached_property
    def _site_settings(self) -> Any:
        """`settings` is worked out anew each time."""
        return self.settings

    @cached_property
    def _aliases(self) -> Aliases:
        return Aliases(self)

    @cached_property
    def _sitemap_readers(self) -> dict[str, str]:
        """For each folder, the one start URL whose page reads its sitemaps."""
        return {}

    async def parse(self, response: Response) -> AsyncIterator[Result]:
        is_start = "folder" not in response.meta
        if is_start:
            self._aliases = Aliases(self)  # The same spider may be started again.
        is_html = "html" in _media_type(response) and not response.is_pdf
        if is_html:
            await self._aliases.remove_session_ids(response)
        url = self._aliases.url_of(response)
        if is_start:
            # In `meta`, these reach every other page and survive a restart.
            response.meta["folder"] = _folder_of(response, url)
            response.meta["ignored_robots_rules"] = sorted(robots_rules(response))
        if not _is_inside(url, response.meta["folder"]):
            raise Drop("redirected out of the folder")

        url = _spelt_as(url, response.meta["folder"])
        rules = robots_rules(response).difference(response.meta.get("ignored_robots_rules", ()))
        # The item is yielded even if it is then dropped, so that placeholders can be recognised.
        item = _page_item(response, url) if is_html else _file_item(response, url)
        yield item
        if "noindex" in rules:
            yield Drop("noindex")
        elif is_html and (original := await self._original_of(response, url)):
            yield Drop("copy of another page")
            yield response.follow(original)
            _remove_links_to_itself(response, url, original)
        elif is_html and self._needs_browser(response, item["markdown"]):
            yield Drop("empty without --browser")
        if not is_html:
            return

        # A sitemap's entries go before the page's links, since only they have a `lastmod`.
        if is_start and self._reads_sitemaps(response):
            async for request in self._sitemap_entries(response):
                yield request
        for link in _links(response, is_followed="nofollow" not in rules):
            yield link

    async def parse_sitemap(self, response: Response) -> AsyncIterator[Request]:
        """Nobody asked for this sitemap, so one that cannot be read is no failure."""
        try:
            async for request in super().parse_sitemap(response):
                if _host_of(request.url) == _host_of(response.meta.get("folder", request.url)):
                    yield request
        except CrawlkitError as error:
            if "folder" not in response.meta:
                raise  # It is one of a subclass's `sitemap_urls`.
            raise Drop("unreadable sitemap", str(error)) from None

    async def on_sitemap_entry(self, request: Request) -> Request | None:
        folder = request.meta.get("folder")
        if folder is None:
            return request
        url, reason_to_skip = _place_of(request.url, folder)
        return None if reason_to_skip else request.replace(url=url)

    def _needs_browser(self, response: Response, markdown: str) -> bool:
        if self._site_settings.render_in_browser or len(markdown) > _MAX_NOTICE_LENGTH:
            return False
        return _is_built_by_scripts(response)

    def _reads_sitemaps(self, start: Response) -> bool:
        if self.sitemap_urls or self._site_settings.max_depth is not None:
            return False  # A subclass has chosen its own, or they would defeat the limit.
        url = start.request.url
        return self._sitemap_readers.setdefault(start.meta["folder"], url) == url

    async def _sitemap_entries(self, start: Response) -> AsyncIterator[Request]:
        """Reads the site's sitemaps with `fetch`, for which a missing one is no fault."""
        folder = start.meta["folder"]
        usual = [urljoin(folder, path) for path in ("/robots.txt", "/sitemap.xml", "sitemap.xml")]
        sitemaps = deque(start.follow(url, self.parse_sitemap) for url in usual)
        read: set[str] = set()
        while sitemaps and len(read) < _MAX_SITEMAPS_READ_FIRST:
            request = sitemaps.popleft()
            if request.url in read:
                continue
            read.add(request.url)
            async for entry in self._read_sitemap(request):
                if entry.callback == request.callback:
                    sitemaps.append(entry)
                else:
                    yield entry
        for request in sitemaps:
            yield request

    async def _read_sitemap(self, request: Request) -> AsyncIterator[Request]:
        try:
            response = await self.fetch(request.replace(handle_statuses=_NO_SITEMAP))
            if response.status == 200:
                async for entry in self.parse_sitemap(response):
                    yield entry
        except (FetchError, Drop) as error:
            self.logger.debug("no sitemap", url=request.url, cause=str(error))

    async def _original_of(self, response: Response, url: str) -> str | None:
        """Returns the page's canonical URL, if that is another one that will give its item."""
        if (whole_page := _without_anchor(url, response)) != url:
            return whole_page
        canonical, folder = canonical_url(response), response.meta["folder"]
        if not canonical or not _is_inside(canonical, folder):
            return None
        if self._site_settings.max_depth is not None:
            return None  # A link to it might be one too many.
        canonical = _spelt_as(canonical, folder)
        is_own = response.follow(canonical).fingerprint == response.follow(url).fingerprint
        original = None if is_own else await self._aliases.original_of(response, canonical)
        # The canonical URL may have redirected to a page that gives no item.
        is_included = original and re.search(self._site_settings.include_url_regex or "", original)
        return canonical if original and is_included and _is_inside(original, folder) else None


def _page_item(response: Response, url: str) -> dict[str, Any]:
    title = response.css("title:not(svg *)").get_text() or response.xpath("(//h1)[1]").get_text()
    main = response.main_content()
    _remove_recently_viewed(main)
    return {"url": url, "title": title or _file_name(url), "markdown": main.markdown()}


def _remove_recently_viewed(main: Selector) -> None:
    """Removes a shop's list of the visitor's last pages, which follows the order of the crawl."""
    for heading in main.css("h2, h3, h4"):
        if _RECENTLY_VIEWED.search(heading.get()):
            # The heading may be wrapped in a block of its own.
            title = heading.xpath("ancestor-or-self::*[following-sibling::*][1]")
            cards = title.xpath("following-sibling::*[1][not(self::p)][.//a//img]")
            if cards:
                cards.drop()
                heading.drop()


def _file_item(response: Response, url: str) -> dict[str, Any]:
    media_type = _media_type(response)
    if response.is_pdf:
        try:
            text = response.get_text()
        except CrawlkitError as error:
            raise Drop("unreadable PDF" if _CAN_READ_PDF else _NO_PDF_EXTRA, str(error)) from None
    elif media_type.startswith(("text/plain", "text/markdown")):
        text = response.text
    else:
        raise Drop("document" if _DOCUMENT_TYPE.search(media_type) else "not a web page")
    return {"url": url, "title": _file_name(url), "markdown": text}


def _media_type(response: Response) -> str:
    return (response.headers.get_list("content-type") or ["text/html"])[-1].lower()


def _file_name(url: str) -> str:
    return unquote(url.rstrip("/").rpartition("/")[2])


def _is_built_by_scripts(response: Response) -> bool:
    """Returns whether a page shows nothing of its own until its scripts have run."""
    if not response.css("script"):
        return False
    is_waiting = any(_is_blank(place) for place in response.css(_MOUNT_POINT)[:1])
    main = response.main_content()
    around = " or ".join(f"ancestor::{tag}" for tag in ("a", "nav", "header", "footer", "noscript"))
    prose = main.xpath(f".//text()[not({around} or parent::script or parent::style)]").getall()
    has_no_prose = _LOADING_NOTICE.fullmatch(" ".join("".join(prose).split()))
    return bool(has_no_prose) and (is_waiting or _is_blank(main))


def _is_blank(element: Any) -> bool:
    has_content = element.css("a[href], img, iframe, video, embed, object, frame")
    return not has_content and bool(_LOADING_NOTICE.fullmatch(element.get_text()))


def _without_anchor(url: str, page: Response) -> str:
    """Returns `#/guide` for `#/guide?id=brewing`, if that only names one of the page's headings."""
    route = _ROUTE_WITH_ANCHOR.fullmatch(url)
    if route and unquote(route[2]) in page.css(":is(h1, h2, h3, h4, h5, h6)::attr(id)").getall():
        return route[1]
    return url


def _remove_links_to_itself(copy: Response, url: str, original: str) -> None:
    """Removes a link such as a wiki's "Redirected from Chai", which leads to the bare redirect."""
    own_name = _words(url) - _words(original)
    for link in copy.css("a[href]") if own_name else ():
        if own_name <= _words(link.get_text()) <= _words(url):
            link.drop()


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", unquote(text).lower()))


def _links(response: Response, *, is_followed: bool) -> Iterator[Request | Drop]:
    """Yields a request for each link to follow, and for each other link the reason why not."""
    folder = response.meta["folder"]
    # By default, `follow_all` leaves out files by their extension, or else by their headers.
    pages = {link.url: link for link in response.follow_all()}
    for link in response.follow_all(binary=True):
        url, reason = _place_of(link.url, folder)
        if reason or not is_followed:
            yield Drop(reason or "nofollow", url=link.url)
        elif link.url not in pages and not _is_pdf(url):
            yield Drop("not a web page", url=link.url)
        elif "#" not in url or _without_anchor(url, response) != response.url:
            request = pages.get(link.url, link)
            yield request if url == link.url else request.replace(url=url)


@lru_cache(maxsize=10_000)  # Most links recur on many pages.
def _place_of(url: str, folder: str) -> tuple[str, str]:
    """Returns a link as the folder spells it, and any reason not to follow it."""
    if not _is_inside(url, folder):
        return url, "outside the folder" if _host_of(url) == _host_of(folder) else "other site"
    if not _CAN_READ_PDF and _is_pdf(url):
        return url, _NO_PDF_EXTRA
    if _DOCUMENT.search(urlsplit(url).path):
        return url, "document"
    return _spelt_as(url, folder), ""


def _is_pdf(url: str) -> bool:
    return urlsplit(url).path.lower().endswith(".pdf")


def _is_inside(url: str, folder: str) -> bool:
    """Returns whether a URL is the folder or lies in it, with or without https and `www`."""
    return _host_of(url) == _host_of(folder) and f"{_path_of(url)}/".startswith(_path_of(folder))


def _host_of(url: str) -> str:
    return "".join(url.split("/", 3)[2:3]).rpartition("@")[2].removeprefix("www.")


def _path_of(url: str) -> str:
    # It is decoded, since one site may spell it both /~jo/ and /%7Ejo/.
    return unquote(urlsplit(url).path)


def _spelt_as(url: str, folder: str) -> str:
    """Returns a URL in the folder with the folder's scheme and host."""
    return "/".join([*folder.split("/", 3)[:3], *url.split("/", 3)[3:]])


def _folder_of(response: Response, url: str) -> str:
    """Returns the folder that was typed, unless the start URL was redirected out of it."""
    typed_path, path = urlsplit(response.request.url).path, urlsplit(url).path
    has_extension = "." in typed_path.rpartition("/")[2]
    typed = urljoin(typed_path, ".") if has_extension else typed_path.removesuffix("/") + "/"
    origin = "/".join(url.split("/")[:3])
    if path != typed_path and unquote(path).startswith(unquote(typed)):
        return origin + typed
    # Some sites redirect /guide/ to /guide. It is still a folder if it links to pages inside it.
    own = f"{origin}{path}/"
    links = (link.url for link in response.follow_all() if _path_of(link.url) != unquote(path))
    if not path.endswith("/") and any(_is_inside(link, own) for link in links):
        return own
    return origin + path[: path.rfind("/") + 1]
