"""A page's HTML5 tree, as turbohtml builds it, and its lxml copy."""

import re
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, cast

import turbohtml
from lxml import html
from turbohtml import Comment, Document, Element, Node, Text, XPath

from crawlkit.html.xml import without_controls
from crawlkit.model.errors import CrawlkitError

MAX_TAGS = 3_000_000  # Each element takes about 300 bytes.
# A tag can make this many elements: a new block repeats up to 16 unclosed tags such as <b>.
_MOST_ELEMENTS_PER_TAG = 17
# While a page is being measured, no tree gets larger than this.
_PEAK_ELEMENTS = MAX_TAGS * 5 // 4
_TAG_START = re.compile("<")
_COUNT_ELEMENTS = XPath("count(//*)")


def parse_html(text: str) -> Document:
    """Parses a page as a browser does, except that `<noscript>` holds elements, not raw text."""
    most_tags = len(text) // len("<p>")
    if most_tags * _MOST_ELEMENTS_PER_TAG > _PEAK_ELEMENTS and _is_too_large(text):
        raise CrawlkitError(
            f"The page has more than {MAX_TAGS:,} tags, which is too many to parse."
        )
    return _build_tree(text)


def _is_too_large(text: str) -> bool:
    """Returns whether a page's tree would exceed the limit, without building all of it.

    The parser cannot be stopped at a size. So it is given ever longer beginnings of the page,
    each as long as is safe, until the rest is known to fit.
    """
    tags_left = text.count("<")
    if tags_left > MAX_TAGS and tags_left - text.count("</") > MAX_TAGS:
        return True
    end = elements = 0
    while elements <= MAX_TAGS:
        safe_tags = (_PEAK_ELEMENTS - elements) // _MOST_ELEMENTS_PER_TAG
        if tags_left <= safe_tags:
            return False
        end = next(islice(_TAG_START.finditer(text, end), safe_tags, None)).start()
        tags_left -= safe_tags
        elements = int(cast(float, _COUNT_ELEMENTS(_build_tree(text[:end]))))
    return True


def _build_tree(text: str) -> Document:
    # With scripting off, markup in <noscript> would change the rest of the tree: a tracking pixel
    # ends the head, and an unclosed <div> swallows the page. So each is parsed by itself.
    document = turbohtml.parse(text, scripting=True, allow_declarative_shadow_roots=False)
    for noscript in document.select("noscript"):
        if len(noscript) == 1 and isinstance(noscript[0], Text):
            fragment = turbohtml.parse_fragment(noscript.text, "template")
            noscript.clear()
            noscript.extend(list(fragment))
    return document


@lru_cache(maxsize=4096)
def svg_spelling(name: str, *, is_attribute: bool) -> str:
    """Returns a lower-case name as the parser spells it inside `<svg>`, such as `viewBox`."""
    markup = f"<svg {name}>" if is_attribute else f"<svg><{name}>"
    last = turbohtml.parse_fragment(markup).select("*")[-1]
    spelling = next(iter(last.attrs), name) if is_attribute else last.tag
    return spelling if spelling.lower() == name else name


def attributes_of(element: Element) -> dict[str, str]:
    """Returns an element's attributes as plain text, under lower-case names as in parsel."""
    return {name.lower(): element.attr(name) or "" for name in element.attrs}


class Tree:
    """A parsed document that queries run on."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.root = cast(Element, document.root)  # The parser always supplies <html>.

    @cached_property
    def _lxml_copy(self) -> "LxmlCopy":
        return LxmlCopy(self.root)

    def lxml_copy_with(self, node: Node) -> "LxmlCopy":
        """Returns the lxml copy of the tree, or of `node` alone if that is outside `<html>`."""
        return self._lxml_copy if node in self._lxml_copy.copies else LxmlCopy(node)

    def drop(self, node: Node) -> None:
        """Removes a node, and joins the text on its two sides."""
        before, after = node.previous_sibling, node.next_sibling
        node.extract()
        if isinstance(before, Text) and isinstance(after, Text):
            before.data += after.data
            after.extract()
        if "_lxml_copy" in vars(self):
            copy = self._lxml_copy.copies.get(node)
            if copy is not None and copy.getparent() is not None:
                copy.drop_tree()


class LxmlCopy:
    """A subtree as lxml.html elements, with names in lower case as lxml's own parser has them."""

    def __init__(self, top: Node) -> None:
        self._make_element = html.HTMLParser().makeelement
        self.copies: dict[Node, Any] = {top: self._copy(top)}
        for node in top.descendants:
            parent = self.copies[cast(Node, node.parent)]
            if not isinstance(node, Text):
                self.copies[node] = self._copy(node)
                parent.append(self.copies[node])
                continue
            text = without_controls(node.data)
            last_child = next(parent.iterchildren(reversed=True), None)
            if last_child is None:
                parent.text = (parent.text or "") + text
            else:
                last_child.tail = (last_child.tail or "") + text
        self.originals = {copy: node for node, copy in self.copies.items()}

    def _copy(self, node: Node) -> Any:
        """Copies one node without its children, leaving out what lxml refuses to hold."""
        if not isinstance(node, Element):
            comment = html.HtmlComment("")
            comment.text = without_controls(node.data) if isinstance(node, Comment) else ""
            return comment
        try:
            element: Any = self._make_element(node.tag.lower())
        except ValueError:  # Broken markup, such as <a"b>, gives a name with punctuation in it.
            element = self._make_element("unknown")
        for name, value in attributes_of(node).items():
            # lxml reads "{" as the start of a namespace. Unrendered templates leave such names.
            if not name.startswith("{") and name == without_controls(name):
                element.set(name, without_controls(value))
        return element
