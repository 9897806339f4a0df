"""A page's HTML5 tree, as turbohtml builds it, and its lxml copy."""

import re
from collections import defaultdict, deque
from functools import cached_property, lru_cache
from itertools import chain, islice
from typing import Any, cast

import turbohtml
from lxml import etree, html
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
_ELEMENTS_AND_COMMENTS = XPath("descendant-or-self::* | descendant::comment()")

_TABLE_PART = r"(?:t[rdh]|tbody|thead|tfoot|caption|colgroup|col)(?![\w:-])"
_PAGE_OR_TABLE = "!doctype|html|head|title|meta|body|table"
_OPAQUE = "script|style|template|textarea"
# What comes before a table's part, if no page or table has begun by then.
_BEFORE_TABLE_PART = re.compile(
    rf"(?:[^<]++|<!--.*?-->|<({_OPAQUE})\b.*?</\1>"
    rf"|<(?!{_TABLE_PART}|!--|(?:{_PAGE_OR_TABLE}|{_OPAQUE})\b)"
    rf"""(?:="[^"]*+"|='[^']*+'|[^<>])*+)*+(?=<{_TABLE_PART})""",
    re.DOTALL | re.IGNORECASE,
)
_TABLE_PART_TAG = re.compile(rf"<(?P<slash>/?){_TABLE_PART}>?", re.IGNORECASE)

# A script can put an element where the parser would not, such as a <div> in a <p>. BrowserSession
# puts these comments around each such element, and ends the page with the last of them.
_KEEP_START, _KEEP_END = "<!--crawlkit:keep-->", "<!--/crawlkit:keep-->"
_HAS_KEPT = "<!--crawlkit:has-kept-->"
_CONTROLS = bytes(range(32)).translate(None, b"\t\n\r")  # lxml refuses to handle them.
# Void elements that lxml's parser takes for containers.
_NEWER_VOID = "source, track, wbr, embed"
_NEWER_VOID_TAG = re.compile(rb'<(source|track|wbr|embed)(?: [^ =<>]+="[^"]*")*>')

# The classes of lxml.html. Its own lookup is in Python, and takes half as long as the parse.
_LXML_CLASSES = etree.ElementNamespaceClassLookup(
    etree.ElementDefaultClassLookup(element=html.HtmlElement, comment=html.HtmlComment)
)
_LXML_CLASSES.get_namespace(None).update(
    {tag: type(html.Element(tag)) for tag in ("form", "input", "label", "select", "textarea")}
)


def parse_html(text: str) -> Document:
    """Parses a page as a browser does, and keeps what a browser's parser would hide or lose.

    That is the elements in `<noscript>` and in open shadow roots, and rows that have no table.
    """
    if text.endswith(_HAS_KEPT):
        # A template can hold any element, and closes none of those around it.
        text = text.removesuffix(_HAS_KEPT).replace(_KEEP_START, "<template crawlkit-keep>")
        text = text.replace(_KEEP_END, "</template>")
    text = _with_table(text)
    most_tags = len(text) // len("<p>")
    if most_tags * _MOST_ELEMENTS_PER_TAG > _PEAK_ELEMENTS and _is_too_large(text):
        raise CrawlkitError(
            f"The page has more than {MAX_TAGS:,} tags, which is too many to parse."
        )
    document = _build_tree(text)
    # Inner ones come first, so that what a template gives to its parent is already flat.
    for template in reversed(_templates_to_flatten(document)):
        _flatten(template)
    return document


def _with_table(text: str) -> str:
    """Puts a `<table>` around rows or cells that have none. The parser would drop their tags."""
    before = _BEFORE_TABLE_PART.match(text)
    if before is None:
        return text
    last = deque(_TABLE_PART_TAG.finditer(text, before.end()), maxlen=1)[0]
    end = last.end() if last["slash"] else len(text)
    return f"{before[0]}<table>{text[before.end() : end]}</table>{text[end:]}"


def _templates_to_flatten(document: Document) -> list[Element]:
    """Returns the templates that keep an element in place, and each host's first shadow root."""
    by_owner: dict[Node | None, Element] = {}
    for template in document.select("template"):
        if template.namespace.value != "html" or len(template) == 0:
            continue
        if template.attr("crawlkit-keep") is not None:
            by_owner[template] = template
        elif (template.attr("shadowrootmode") or "").lower() == "open":
            by_owner.setdefault(template.parent, template)
    return list(by_owner.values())


def _flatten(template: Element) -> None:
    """Replaces a template with its content."""
    content = template[0].extract()
    if template.attr("crawlkit-keep") is None:
        siblings = [*reversed(list(template.previous_siblings)), *template.next_siblings]
        _fill_slots(content, [node for node in siblings if not isinstance(node, Comment)])
    template.extend(list(content))
    template.unwrap()


def _fill_slots(shadow_root: Node, children: list[Node]) -> None:
    """Moves a host's children to where its shadow root shows them, and hides the others."""
    by_slot: dict[str, list[Node]] = defaultdict(list)
    for child in children:
        name = child.attr("slot") if isinstance(child, Element) else None
        by_slot[name or ""].append(child)
    for slot in shadow_root.select("slot:not(template *)"):
        if assigned := by_slot.pop(slot.attr("name") or "", None):
            slot.replace_with(*assigned)
        else:
            slot.unwrap()  # What it holds is shown instead.
    for child in chain.from_iterable(by_slot.values()):
        if isinstance(child, Element):
            child.attrs["hidden"] = ""
        elif child.text.strip():
            child.wrap(Element("span", {"hidden": ""}))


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
        # With `collect_ids`, a repeated id would be logged as an error.
        self._parser = html.HTMLParser(huge_tree=True, encoding="utf-8", collect_ids=False)
        self._parser.set_element_class_lookup(_LXML_CLASSES)
        self.copies: dict[Node, Any] = self._reparse(top) or self._copy_each(top)

    @cached_property
    def originals(self) -> dict[Any, Node]:
        return {copy: node for node, copy in self.copies.items()}

    def _reparse(self, top: Node) -> dict[Node, Any] | None:
        """Has lxml parse the tree's HTML, which is fast. None if it builds another shape."""
        if not isinstance(top, Element) or top.tag != "html":
            return None
        source = top.encode().translate(None, _CONTROLS)
        if void_elements := top.select(_NEWER_VOID):
            source, count = _NEWER_VOID_TAG.subn(rb"\g<0></\1>", source)
            if count != len(void_elements):  # A script or comment has such a tag too.
                return None
        nodes: Any = _ELEMENTS_AND_COMMENTS(top)
        parsed = list(etree.fromstring(source, self._parser).iter())
        # Each element has its end tag, so if lxml closes one early or late, it logs an error.
        if self._parser.error_log or len(parsed) != len(nodes):
            return None
        return dict(zip(nodes, parsed, strict=True))

    def _copy_each(self, top: Node) -> dict[Node, Any]:
        copies = {top: self._copy(top)}
        for node in top.descendants:
            parent = copies[cast(Node, node.parent)]
            if not isinstance(node, Text):
                copies[node] = self._copy(node)
                parent.append(copies[node])
                continue
            text = without_controls(node.data)
            last_child = next(parent.iterchildren(reversed=True), None)
            if last_child is None:
                parent.text = (parent.text or "") + text
            else:
                last_child.tail = (last_child.tail or "") + text
        return copies

    def _copy(self, node: Node) -> Any:
        """Copies one node without its children, leaving out what lxml refuses to hold."""
        if not isinstance(node, Element):
            comment = html.HtmlComment("")
            comment.text = without_controls(node.data) if isinstance(node, Comment) else ""
            return comment
        try:
            element: Any = self._parser.makeelement(node.tag.lower())
        except ValueError:  # Broken markup, such as <a"b>, gives a name with punctuation in it.
            element = self._parser.makeelement("unknown")
        for name, value in attributes_of(node).items():
            # lxml reads "{" as the start of a namespace. Unrendered templates leave such names.
            if not name.startswith("{") and name == without_controls(name):
                element.set(name, without_controls(value))
        return element
