"""A page's article, as trafilatura extracts it."""

import copy
import re
import unicodedata
import warnings
from functools import cache, cached_property
from typing import Any

from lxml import etree

from crawlkit.extras import require
from crawlkit.html.document import HtmlDocument
from crawlkit.html.main_content import main_content
from crawlkit.html.markdown import link_address
from crawlkit.html.xml import without_controls

# All that trafilatura reads to find a title.
_TITLE_SOURCES = "title, meta, link[rel=canonical], script[type*=json], h1, h2, h3[class*=title]"
_SPACE_IN_EMPHASIS = re.compile(" (</(?:b|strong|i|em)>)")


class Article:
    """A page's article, without navigation, advertisements or readers' comments.

    Each part takes some milliseconds to extract, so it is extracted when it is first read.
    """

    def __init__(self, page: HtmlDocument) -> None:
        self._trafilatura = _import_trafilatura()
        self._page = page

    @cached_property
    def text(self) -> str:
        """The article's text, or "" if the page has none."""
        body = copy.deepcopy(self._body)
        etree.strip_tags(body, "ref", "hi")  # Its links and emphasis.
        lines = self._render(body, as_markdown=False).splitlines()
        return "\n".join(line.rstrip() for line in lines)

    @cached_property
    def markdown(self) -> str:
        """The article as Markdown, with absolute links."""
        body = copy.deepcopy(self._body)
        for link in body.iter("ref"):
            target = link.get("target")
            address = (
                None if target is None else link_address(target, self._page.links.absolute_url)
            )
            if address is None:
                link.tag = "unlinked"
            else:
                link.set("target", without_controls(address))
        etree.strip_tags(body, "unlinked")
        return self._render(body, as_markdown=True)

    @cached_property
    def title(self) -> str | None:
        # Most of the time for a whole page's metadata goes into its author and date.
        outline = copy.copy(self._page.root).prune(_TITLE_SOURCES)
        return self._metadata_of(outline.html).title or None

    @property
    def author(self) -> str | None:
        return self._metadata.author or None

    @property
    def published(self) -> str | None:
        """The date, as YYYY-MM-DD."""
        return self._metadata.date or None

    @cached_property
    def _body(self) -> Any:
        """The article in trafilatura's own XML, from which both its text and Markdown are made."""
        # Without its menus, a page takes less time, and trafilatura makes fewer mistakes.
        source = main_content(self._page).document.root.html
        # trafilatura can lose the space in `<b>Updated: </b>June`, so it is moved outside.
        source = _SPACE_IN_EMPHASIS.sub(r"\1 ", source)
        found = self._trafilatura.bare_extraction(
            source, include_comments=False, include_links=True, output_format="markdown"
        )
        return etree.Element("body") if found is None else found.body

    def _render(self, body: Any, *, as_markdown: bool) -> str:
        text = self._trafilatura.xml.xmltotxt(body, include_formatting=as_markdown)
        return unicodedata.normalize("NFC", text).strip()

    @cached_property
    def _metadata(self) -> Any:
        return self._metadata_of(self._page.root.html)

    def _metadata_of(self, source: str) -> Any:
        # An extensive search would take any year in the page, such as a copyright's, for its date.
        return self._trafilatura.extract_metadata(
            source, default_url=self._page.url or None, extensive=False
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
        import trafilatura.xml
    return trafilatura
