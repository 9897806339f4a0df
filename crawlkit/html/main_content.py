"""Finds the main content of a page, by taking away what is not content.

Sizes are in characters, and "prose" is the text outside links. Names and tags can mislead, so
nothing is taken away that holds the page's title or much of its prose.
"""

import copy
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice, takewhile
from typing import NamedTuple, cast

from turbohtml import Comment, Document, Element, Node, Text, XPath

from crawlkit.html.document import HtmlDocument
from crawlkit.html.rendering import HEADINGS, NOT_SHOWN, TAB_LISTS
from crawlkit.html.selectors import ElementSelector

_MAIN = "main, [role=main]"
_LANDMARKS = (
    "nav, aside, dialog, search, select, footer:not(blockquote *, figure *), form:not(:has(table)),"
    " header:not(main *, article *, section *, [role=main] *),"
    " button:not([aria-expanded], [class*=accordion i], dt *),"
    " p#breadcrumbs, :is(div, ol, ul):is([itemtype$=BreadcrumbList], [aria-label^=breadcrumb i]),"
    " [role]:is([role=navigation], [role=banner], [role=contentinfo], [role=complementary],"
    " [role=search], [role$=dialog], [role^=menu], [role=toolbar], [role=doc-toc])"
)
# Links that share or edit the page, known by their address and text. The CSS is a quick first test.
_MAY_BE_ACTIONS = "a:is([href*=share], [href*='/intent/'], [href*='/create/'], [href*='//git'])"
_ACTION = re.compile(
    r"\S*/(?:sharer?|shareArticle|share-offsite|intent|pin/create)\b\S*\b(?:u|url|text)="
    r"|\S*//git(?:hub|lab)\.com/\S*(?:/edit/| \s*(?i:edit|improve this|suggest)\b)"
)
_CONSENT = re.compile(r"\s*(?:i )?(?:accept|agree|allow|got it|ok\b|akzept|aceptar)", re.IGNORECASE)
_BREADCRUMB_SIGN = re.compile(r"[›»]|\s[/>]\s")
_CONTENTS_TITLE = re.compile(r"\s*(?:(?:table of )?contents|[io]n this \w+)\W*", re.IGNORECASE)
_MENUS = "nav, [role=navigation], .nav, .menu, #nav, #menu"
# Parts of the text, whatever their tag or name: notes, quotations, tabs and code.
_PART_OF_TEXT = (
    "aside:is(.topic, [role*=note], [class*=note], [class*=quote], [class*=callout],"
    " [class*=aside--], .admonition, .notice, .alert, .tip, .warning), .sidebar-title,"
    " :has(> .sidebar-title),"
    f" :is({TAB_LISTS}), :has(> [role=tablist]),"
    f" :is({TAB_LISTS}, pre, code, p, {HEADINGS}) *"
)

# The classes and ids that site generators give to what is not content.
_GENERATORS = {
    "DocBook": "navheader navfooter",
    "Docsy": "feedback--title feedback--question feedback--response",
    "DokuWiki": "secedit a11y docInfo pageId dokuwiki__aside dokuwiki__pagetools dokuwiki__header",
    "MediaWiki": "mw-editsection printfooter catlinks mw-jump-link siteSub contentSub noprint"
    " mw-indicators mw-checkbox-hack-button",
    "MkDocs": "md-content__button md-source-file md-feedback md-top",
    "Sphinx": "headerlink sphinxsidebar viewcode-link onlyprint",
    "SQLite": "tagline mainmenu submenu searchmenu",
    "Starlight": "sl-anchor-link",
    "WordPress": "post-edit-link jp-relatedposts sharedaddy wp-block-post-navigation-link"
    " widget-area",
}
_GENERATOR_NAMES = {name for names in _GENERATORS.values() for name in names.split()}
# Words in a class or id that mark what is not content.
_BOILERPLATE_WORDS = {
    *("sidebar", "footer", "breadcrumb", "breadcrumbs", "toc", "pagination", "pager", "toolbar"),
    *("share", "sharing", "social", "meta", "bio", "comments", "respond", "copyright"),
    *(
        "cookie",
        "cookies",
        "consent",
        "gdpr",
        "disclaimer",
        "modal",
        "popup",
        "crumbs",
        "siteheader",
    ),
    *("tableofcontents", "sharebar", "sharethis", "addthis", "cookiebanner", "cookiebot"),
    *("newsletter", "subscribe", "signup", "cta", "ctas", "promo", "sponsored"),
    *("ads", "advert", "advertisement", "related", "recommended", "recommendations", "upsells"),
}
# These mark it only if it is mostly links. A restaurant's menu is content.
_NAVIGATION_WORDS = {
    *("nav", "navbar", "navigation", "menu", "megamenu", "dropdown"),
    *("sidenav", "topnav", "subnav", "navbox", "skip", "edit", "editlink", "btn", "button"),
}
_TELLING_WORDS = _BOILERPLATE_WORDS | _NAVIGATION_WORDS
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+")
# Classes that describe something else, such as `tag-cookies`, `has-sidebar` and `lg:w-sidebar`.
_NOT_A_NAME = re.compile(r"(tag|category|has|with|no|is)-|.*[:\[/.]")
_DATA_CELLS = "tr, td, dt, dd, td > span"
_IDENTIFIED_BLOCKS = {"div", "ul", "ol", "td", "table"}

_MAX_BOILERPLATE_SHARE = 0.4  # Of the prose, for all that has one name.
_LONGEST_TITLE = 100
_SHORT_TEXT = 200
_LONG_TEXT = 500
_MIN_CORE_SHARE = 0.7
_MIN_LINKS_IN_LIST = 3
_MAX_CONSENT_BUTTONS = 10
_SENTENCE_ENDS = (".", "!", "?", "。")
_LENGTH = cast(Callable[[Element], float], XPath("string-length(normalize-space())"))


def main_content(source: HtmlDocument) -> ElementSelector:
    """Returns the main content, in a copy of the page from which all else is removed."""
    if source.main_content is None:
        source.main_content = _find_in(copy.copy(source.document))
    # Each caller gets a copy of its own to drop from, which costs far less than finding it again.
    *path, original = source.main_content, *source.main_content.ancestors
    content: Node = copy.copy(original)
    page = HtmlDocument(source.text, source.url, source.encoding, tree=cast(Document, content))
    for node in reversed(path):
        content = content[len(list(node.previous_siblings))]
    return ElementSelector(content, page)


def _find_in(tree: Document) -> Element:
    """Removes all else from a tree, and returns the element that holds its main content."""
    body = tree.select_one("body") or cast(Element, tree.root)
    # Hidden elements are only kept out of the measurements: the spider may want a script's data.
    hidden = _take_out(body.select(NOT_SHOWN))
    if _size(body) < _SHORT_TEXT:
        _show_noscript_version(hidden)
    content = _prune(body, _title_of(tree))
    for mark, element in reversed(hidden.items()):
        mark.replace_with(element)
    return content


def _take_out(elements: Iterable[Element]) -> dict[Node, Element]:
    """Replaces each element with an empty comment, and returns the elements by their comments."""
    taken: dict[Node, Element] = {Comment(""): element for element in elements}
    for mark, element in taken.items():
        element.replace_with(mark)
    return taken


def _show_noscript_version(hidden: dict[Node, Element]) -> None:
    """Shows the text that an application, such as Discourse, has for readers without scripts."""
    for mark, element in hidden.items():
        if element.tag == "noscript" and _measure(element).prose > _LONG_TEXT:
            mark.insert_after(*element)


def _title_of(tree: Document) -> Element | None:
    """Returns the `<h1>` that comes earliest in the page's `<title>`, or else the first."""
    headings = tree.select("h1:not(nav *, aside *, footer *)")
    title = tree.select_one("title")
    words = "" if title is None else " ".join(title.text.lower().split())

    def position(heading: Element) -> int:
        text = " ".join(heading.text.lower().replace("¶", "").split())
        return words.index(text) if text and text in words else len(words)

    return min(headings, key=position, default=None)


def _prune(body: Element, title: Element | None) -> Element:
    """Removes what is not content, and returns the element that holds the rest."""
    landmarks = [(element, element.tag) for element in body.select(_LANDMARKS)]
    removed = _take_out(_boilerplate(body, [*_cookie_notices(body), *landmarks], title))
    root = _marked_as_main(body) or body
    removed |= _take_out(_boilerplate(root, _named_elements(root), title))
    if title is None or root not in title.ancestors:
        title = root.select_one("h1") or root.select_one(HEADINGS)
    unnamed = [*_beside_the_text(root, title), *_links_above(title, root), *_contents_lists(root)]
    for element in (*unnamed, *_action_links(root)):
        element.extract()
    _restore_index(root, title, removed)
    for mark in removed:
        mark.extract()
    return _innermost_holder(root) if root == body else root


def _size(element: Element) -> int:
    return int(_LENGTH(element))


class _Measure(NamedTuple):
    size: int
    prose: int
    links: int

    @property
    def is_list_of_links(self) -> bool:
        return self.links >= _MIN_LINKS_IN_LIST and self.prose * 5 <= self.size


def _measure(element: Element) -> _Measure:
    size, links = _size(element), element.select("a[href]")
    prose = 0 if element.tag == "a" else max(0, size - _size_of_all(links))
    return _Measure(size, prose, len(links))


def _size_of_all(elements: list[Element]) -> int:
    """Returns the size of some elements, each with the space beside it."""
    return len(" ".join(" ".join([element.text for element in elements]).split())) + bool(elements)


def _marked_as_main(body: Element) -> Element | None:
    """Returns the element that holds every `<main>`, unless the prose is elsewhere."""
    mains = [main for main in body.select(_MAIN) if main.text.strip()]
    if not mains:
        return None
    around_last = {mains[-1], *mains[-1].ancestors}
    holder = next(node for node in (mains[0], *mains[0].ancestors) if node in around_last)
    assert isinstance(holder, Element)
    size, prose, _ = _measure(holder)
    outside = _measure(body).prose - prose
    has_only_titles = size <= _size_of_all(holder.select(HEADINGS))
    is_outweighed = outside > max(prose, _SHORT_TEXT)
    return None if is_outweighed or (has_only_titles and outside > 0) else holder


def _cookie_notices(body: Element) -> Iterator[tuple[Element, str]]:
    """Yields the blocks that mention cookies, beside a button that accepts them."""
    buttons = [button for button in body.select("button") if _CONSENT.match(button.text)]
    for button in buttons[:_MAX_CONSENT_BUTTONS]:
        blocks = islice(button.ancestors, 3)
        notice = next((block for block in blocks if "cookie" in block.text.lower()), None)
        if isinstance(notice, Element) and _size(notice) < _LONG_TEXT:
            yield notice, "cookie"


def _action_links(root: Element) -> Iterator[Element]:
    """Yields the links that share or edit the page, unless they are part of a sentence."""
    for link in root.select(_MAY_BE_ACTIONS):
        if _ACTION.match(f"{link.attr('href'):.500} {link.text:.50}") and not _is_in_sentence(link):
            yield link


def _named_elements(root: Element) -> Iterator[tuple[Element, str]]:
    """Yields the elements whose class or id says that they are not content, with that name."""
    for element in root.select("[class], [id]"):
        name = _telling_name(element.attr("class") or "")
        if name is None and element.tag in _IDENTIFIED_BLOCKS:
            name = _telling_name(element.attr("id") or "")
            if name is not None and _is_section_about(element, name):
                continue
        if name is not None:
            yield element, name


@lru_cache(maxsize=16384)
def _telling_name(attribute: str) -> str | None:
    """Returns the name or word in a class or id that most clearly marks what is not content."""
    names = attribute.split()
    if len(names) != 1:
        words = list(filter(None, map(_telling_name, names)))
    elif names[0] in _GENERATOR_NAMES:
        words = names
    else:
        words = " ".join(_WORD.findall(attribute)).lower().split()
        words.append("".join(words))  # As for `table-of-contents`.
        if _TELLING_WORDS.isdisjoint(words) or _NOT_A_NAME.match(names[0]):
            return None
        words = [word for word in words if word in _TELLING_WORDS]
    return min(words, key=_NAVIGATION_WORDS.__contains__) if words else None


def _is_section_about(element: Element, word: str) -> bool:
    """Returns whether an id only names a section of a manual, such as the one on cookies."""
    heading = element.select_one(HEADINGS)
    is_docbook = (element.attr("id") or "").isupper()
    return is_docbook or (heading is not None and word in heading.text.lower())


def _boilerplate(
    root: Element, suspects: Iterable[tuple[Element, str]], title: Element | None
) -> list[Element]:
    """Returns the suspects that can go. Each comes with the tag or word that made it one."""
    total = _measure(root).prose
    # On a short page, even the footer may be most of the prose.
    limit = max(_MAX_BOILERPLATE_SHARE * total, min(_LONG_TEXT, total - 1))
    essential = [*root.select(_MAIN), *filter(None, [title])]
    holders = {node for element in essential for node in (element, *element.ancestors)}
    tables_of_data = set(root.select("table:has(> * > tr > th)"))
    found: dict[Element, str] = {}
    prose_by_name: dict[str, int] = defaultdict(int)
    for element, name in suspects:
        if not found.keys().isdisjoint(element.ancestors):
            continue
        size, prose, _ = _measure(element)
        if prose > limit:
            continue
        if name in _GENERATOR_NAMES:
            found[element] = name
            continue
        is_protected = element in holders or not tables_of_data.isdisjoint(element.ancestors)
        if not is_protected and _fits_name(element, name, size, prose):
            found[element] = name
            prose_by_name[name] += prose
    # A name may be that of the content's own parts, such as the comments of a forum's thread.
    return [element for element, name in found.items() if prose_by_name[name] <= limit]


def _fits_name(element: Element, name: str, size: int, prose: int) -> bool:
    """Returns whether an element looks like the boilerplate that its name suggests."""
    needs_links = name in _NAVIGATION_WORDS and name != element.tag
    if prose * 2 > size and (needs_links or element.matches(_DATA_CELLS)):
        return False
    if prose > _SHORT_TEXT and element.select_one("a[href], button, input, option") is None:
        return False
    return not element.matches(_PART_OF_TEXT) and not _is_in_sentence(element)


def _is_in_sentence(element: Element) -> bool:
    neighbours = (element.previous_sibling, element.next_sibling)
    is_inline = element.matches("a, span, b, strong, i, em, code")
    return is_inline and any(isinstance(node, Text) and node.data.strip() for node in neighbours)


def _beside_the_text(root: Element, title: Element | None) -> Iterator[Element]:
    """Yields the links and scraps around the element that has the title and most of the text."""
    if title is None:
        return
    whole = _measure(root)
    inner_first = takewhile(lambda node: node != root, title.ancestors)
    for core in reversed(cast(list[Element], list(inner_first))):
        if core.tag == "header":
            return
        others = (*core.previous_siblings, *core.next_siblings)
        if scraps := [node for node in others if isinstance(node, Element) and _is_scrap(node)]:
            size, prose, _ = _measure(core)
            if size < whole.size / 2 or prose < _MIN_CORE_SHARE * whole.prose:
                return
            yield from scraps


def _is_scrap(element: Element) -> bool:
    if element.matches("p, h1, h2, pre, figure, img, :has(h1, pre, figure)") or not _size(element):
        return False
    measure = _measure(element)
    if measure.prose >= _SHORT_TEXT:
        return measure.is_list_of_links
    is_text = element.select_one("p, li, td") or element.text.rstrip().endswith(_SENTENCE_ENDS)
    return not is_text or measure.prose * 2 <= measure.size


def _links_above(title: Element | None, root: Element) -> Iterator[Element]:
    """Yields the breadcrumbs and lists of links that come before the page's title."""
    if title is None or title.tag != "h1":
        return
    for holder in takewhile(lambda node: node != root, (title, *title.ancestors)):
        for other in holder.previous_siblings:
            if isinstance(other, Element):
                measure = _measure(other)
                is_path = measure.links > 1 and _BREADCRUMB_SIGN.search(other.text)
                is_breadcrumb = is_path and measure.prose < _LONGEST_TITLE
                if is_breadcrumb or (other.tag != "p" and measure.is_list_of_links):
                    yield other


def _contents_lists(root: Element) -> Iterator[Node]:
    """Yields the lists whose links all lead to places in this page, and their titles."""
    # A list of the functions that a manual's page describes is part of its text.
    for element in root.select(":is(ul, ol):not(li *):has(a[href^='#']):not(:has(a > code))"):
        if not _is_local(element) or element.matches(_PART_OF_TEXT):
            continue
        before = (node for node in element.previous_siblings if node.text.strip())
        title = [node for node in islice(before, 1) if _CONTENTS_TITLE.fullmatch(node.text)]
        if title or _measure(element).is_list_of_links:
            yield from (element, *title)


def _is_local(element: Element) -> bool:
    return element.select_one("a[href]:not([href^='#'])") is None


def _restore_index(root: Element, title: Element | None, removed: dict[Node, Element]) -> None:
    """Puts back the navigation under the title, if the page has next to nothing else."""
    rest = max(0, _size(root) - _size_of_all(root.select(HEADINGS)))
    if rest > _LONG_TEXT:
        return
    for mark in list(root.descendants if title is None else title.following):
        element = removed.get(mark)
        if element is None or root not in mark.ancestors:
            continue
        if _is_local(element) or not _measure(element).is_list_of_links:
            continue
        is_contents = element.matches(".toc, #toc") and _size(element) > 5 * rest
        is_all_there_is = not rest and root.select_one("img") is None
        if is_contents or (is_all_there_is and (title is None or element.matches(_MENUS))):
            mark.replace_with(element)


def _innermost_holder(element: Element) -> Element:
    """Returns the innermost block that holds all that an element shows."""
    while True:
        parts = [
            child
            for child in element
            if not isinstance(child, Comment)
            and (child.text.strip() or child.matches("img, :has(img)"))
        ]
        if len(parts) != 1 or not parts[0].matches("div, section, article"):
            return element
        element = cast(Element, parts[0])
