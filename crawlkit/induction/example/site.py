"""The pages of the site that a spider is being written for."""

from turbohtml import Element

from crawlkit.html.selectors import ElementSelector
from crawlkit.induction.scopes import Scope, elements_in
from crawlkit.launch.fetching import fetch_page
from crawlkit.model.errors import CrawlkitError
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.request import Request
from crawlkit.spider.response import Response
from crawlkit.web.urls import split_url

_LINKS = "a[href], link[rel~=next][href]"


def domain_of(url: str) -> str:
    """Drop a leading www, since sites redirect between that and the bare domain."""
    hostname = split_url(url).hostname
    bare = hostname.removeprefix("www.")
    return bare if "." in bare.rstrip(".") else hostname


class Site:
    """Fetches each page once."""

    def __init__(self, spider: SpiderDefinition) -> None:
        self._spider = spider
        self.pages: dict[str, Scope] = {}
        self.failures: dict[str, str] = {}  # Why there is no page for a URL.
        # Those of the pages that the person named. Links to other domains are not followed.
        self.domains: set[str] = set()

    async def page(self, url: str) -> Scope | None:
        """The HTML page at a URL, or None if there is none."""
        if url not in self.pages and url not in self.failures:
            answer = await fetch_page(self._spider, Request(url))
            if isinstance(answer, Response) and _is_html(answer):
                self.pages[url] = Scope.of(answer)
            else:
                self.failures[url] = answer if isinstance(answer, str) else "it is not an HTML page"
        return self.pages.get(url)

    async def named_page(self, url: str) -> Scope:
        """A page that the person named, without which there is nothing to do."""
        page = await self.page(url)
        if page is None:
            raise CrawlkitError(
                f"Cannot read {url}: {self.failures[url]}. Check the URL, or change a setting"
                " with -s. crawlkit shell URL shows what the site answers."
            )
        self.domains |= {domain_of(url), domain_of(page.response.url)}
        return page

    def links(self, page: Scope) -> dict[Element, str]:
        """A page's links to the site's other pages, each with its URL."""
        found = elements_in(page.select("css", _LINKS))
        urls = {link: page.read(link, "href").text for link in found}
        # `follow_all` leaves out what a crawl does not fetch, such as images and mailto: links.
        followed = {
            url
            for request in page.response.follow_all(css=_LINKS)
            if (url := request.url.partition("#")[0]) != page.response.url and self._is_on_site(url)
        }
        return {link: url for link, url in urls.items() if url in followed}

    def _is_on_site(self, url: str) -> bool:
        return any(f".{split_url(url).hostname}".endswith(f".{each}") for each in self.domains)


def _is_html(response: Response) -> bool:
    kind = response.headers.get("content-type", "text/html").lower()
    return "html" in kind and isinstance(response.selector, ElementSelector)
