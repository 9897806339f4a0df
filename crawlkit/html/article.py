"""Finds the main content of a page: as an element, or as an article that trafilatura extracts."""

import attrs
from turbohtml import Element

from crawlkit.html.document import HtmlDocument
from crawlkit.html.rendering import shown_copy
from crawlkit.model.errors import CrawlkitError

_MARKED_AS_MAIN = ("main:not([hidden])", "[role=main]")
_AROUND_THE_CONTENT = "a, nav, header, footer, aside"
# A guess that holds less of the page's prose than this would lose content, such as other sections.
_MIN_SHARE_OF_PROSE = 0.8


@attrs.frozen
class Article:
    """A page's article. `text` and `markdown` are empty if it has none."""

    title: str | None
    text: str
    markdown: str
    author: str | None
    published: str | None  # As YYYY-MM-DD.


def extract_article(page: HtmlDocument) -> Article:
    """Extracts the article, without navigation, advertisements or readers' comments."""
    try:
        import trafilatura  # It takes a third of a second to import.
    except ImportError:
        raise CrawlkitError(
            "response.article() needs the article extra: pip install 'crawlkit[article]'"
        ) from None

    # trafilatura's accuracy is measured on pages as they are served, so it gets the source if it
    # can. It refuses a source that leaves out <html>.
    use_source = not page.has_dropped and page.root.source_line is not None
    source = page.text if use_source else page.root.html
    text = trafilatura.extract(source, include_comments=False)
    # trafilatura resolves links against the site's root, so it is given absolute ones.
    linked = HtmlDocument(source)
    for link in linked.select("a[href]"):
        link.attrs["href"] = page.absolute_url(link.attr("href") or "")
    markdown = trafilatura.extract(
        linked.root.html, include_comments=False, include_links=True, output_format="markdown"
    )
    # An extensive search would take any year in the page, such as a copyright's, for its date.
    metadata = trafilatura.extract_metadata(source, default_url=page.url or None, extensive=False)
    return Article(
        title=metadata.title,
        text=text or "",
        markdown=markdown or "",
        author=metadata.author,
        published=metadata.date,
    )


def main_element(page: HtmlDocument) -> Element:
    """Returns the element that is marked as main, or that holds the prose, or else the body."""
    for query in _MARKED_AS_MAIN:
        marked = page.select(query)
        if len(marked) == 1 and marked[0].text.strip():
            return marked[0]
    body = page.document.select_one("body") or page.root
    guesses = [page.document.select_one("article"), body.main_content()]
    enough = _MIN_SHARE_OF_PROSE * _prose_length(body)
    for guess in guesses:
        if guess is not None and _prose_length(guess) >= enough > 0:
            return guess
    return body


def _prose_length(element: Element) -> int:
    """Counts the visible characters outside links, menus, headers and footers."""
    shown = shown_copy(element).remove(_AROUND_THE_CONTENT)
    return sum(map(len, shown.text.split()))
