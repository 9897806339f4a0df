"""Finds the main content of a page: as an element, or as an article that trafilatura extracts."""

import warnings
from functools import cache, cached_property
from typing import Any

from turbohtml import Element

from crawlkit.extras import require
from crawlkit.html.document import HtmlDocument
from crawlkit.html.markdown import resolve_links
from crawlkit.html.rendering import NOT_SHOWN, shown_copy

_MARKED_AS_MAIN = ("main:not([hidden])", "[role=main]")
_AROUND_THE_CONTENT = "a, nav, header, footer, aside"
# A guess that holds less of the page's prose than this would lose content, such as other sections.
_MIN_SHARE_OF_PROSE = 0.8


class Article:
    """A page's article, without navigation, advertisements or readers' comments.

    Each part takes some milliseconds to extract, so it is extracted when it is first read.
    """

    def __init__(self, page: HtmlDocument) -> None:
        self._trafilatura = _import_trafilatura()
        self._page = page
        # trafilatura's accuracy is measured on pages as they are served, so it gets the source if
        # it can. It refuses a source that leaves out <html>.
        use_source = not page.differs_from_source and page.root.source_line is not None
        self._source = page.text if use_source else page.root.html

    @cached_property
    def text(self) -> str:
        """The article's text, or "" if the page has none."""
        return self._trafilatura.extract(self._source, include_comments=False) or ""

    @cached_property
    def markdown(self) -> str:
        """The article as Markdown, with absolute links."""
        # trafilatura would resolve links against the site's root, so it is given absolute ones.
        page = HtmlDocument(self._source)
        resolve_links(page.root, self._page.absolute_url)
        markdown = self._trafilatura.extract(
            page.root.html, include_comments=False, include_links=True, output_format="markdown"
        )
        return markdown or ""

    @property
    def title(self) -> str | None:
        return self._metadata.title or None

    @property
    def author(self) -> str | None:
        return self._metadata.author or None

    @property
    def published(self) -> str | None:
        """The date, as YYYY-MM-DD."""
        return self._metadata.date or None

    @cached_property
    def _metadata(self) -> Any:
        # An extensive search would take any year in the page, such as a copyright's, for its date.
        return self._trafilatura.extract_metadata(
            self._source, default_url=self._page.url or None, extensive=False
        )

    def __repr__(self) -> str:
        return f"<Article {self.title!r}>"


@cache
def _import_trafilatura() -> Any:
    """Imports the optional library, which takes a third of a second."""
    require("trafilatura", extra="article", purpose="response.article()")
    with warnings.catch_warnings():
        # Its downloader, which we do not use, warns if PySocks is not installed.
        warnings.filterwarnings("ignore", "SOCKS support")
        import trafilatura
    return trafilatura


def main_element(page: HtmlDocument) -> Element:
    """Returns the element that is marked as main, or that holds the prose, or else the body."""
    for query in _MARKED_AS_MAIN:
        marked = page.select(query)
        if len(marked) == 1 and marked[0].text.strip():
            return marked[0]
    body = page.document.select_one("body") or page.root
    guesses = [page.document.select_one("article"), _with_its_title(body.main_content(), body)]
    enough = _MIN_SHARE_OF_PROSE * _prose_length(body)
    for guess in guesses:
        if guess is None or guess.closest(NOT_SHOWN) is not None:
            continue
        if _prose_length(guess) >= enough > 0:
            return guess
    return body


def _with_its_title(guess: Element | None, body: Element) -> Element | None:
    """Widens a guess until it holds the page's top headings.

    In a manual, the guess is often one long list or table, without the text that introduces it.
    """
    for level in range(1, 7):
        headings = body.select(f"h{level}:not(:is({_AROUND_THE_CONTENT}, {NOT_SHOWN}) *)")
        titles = [heading for heading in headings if _prose_length(heading)]
        if titles:
            break
    if guess is None or not titles:
        return guess
    holders = {titles[0], *titles[0].ancestors} & {titles[-1], *titles[-1].ancestors}
    widening = (guess, *guess.ancestors)
    return next(node for node in widening if isinstance(node, Element) and node in holders)


def _prose_length(element: Element) -> int:
    """Counts the visible characters outside links, menus, headers and footers."""
    shown = shown_copy(element).remove(_AROUND_THE_CONTENT)
    return sum(map(len, shown.text.split()))
