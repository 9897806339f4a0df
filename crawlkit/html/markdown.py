"""Renders HTML as Markdown, with turbohtml's renderer."""

import re
from collections.abc import Callable
from itertools import groupby
from urllib.parse import unquote

from turbohtml import Element, Markdown, Node, Text

from crawlkit.html.formulas import mark_delimited_tex
from crawlkit.html.rendering import (
    HEADINGS,
    IMAGE_NAME,
    TASK_MARK,
    mark_script_digits,
    shown_copy,
    text_after,
    text_before,
)
from crawlkit.html.tables import cell_grid
from crawlkit.web.urls import DEFAULT_IGNORED_PARAMS, without_params

# The ¶ or icon that manuals show beside a heading, on hover.
_PERMALINK_SIGN = re.compile(r"[\s¶#§🔗\u200b\ue000-\uf8ff]*")
# An inline image can be megabytes of base64, and a script is no address.
_NOT_ADDRESSES = ("data:", "javascript:", "vbscript:")
# Where a lazy image's address may be, best first.
_LAZY_SOURCES = (
    *("data-src", "data-lazy-src", "data-original", "data-lazy", "data-actualsrc", "data-echo"),
    *("data-original-src", "nitro-lazy-src", "data-srcset", "data-lazy-srcset"),
)
# If `src` is plainly a placeholder, any data attribute that names an image file has the address.
_PLACEHOLDERS = (
    ":not([src]), [src=''], [src^='data:'], [src$='.gif'], [src*=placeholder], [src*=blank],"
    " [src*=lazy], [src*=loading]"
)
_IMAGE_FILE = re.compile(r"\S+\.(?i:jpe?g|png|gif|webp|avif|svg)(?:\?\S*)?")
_TRACKING_PIXELS = "img:is([width='1'], [width='0']):is([height='1'], [height='0'])"
# A table whose spans would add more cells than this is written as paragraphs.
_MAX_ADDED_CELLS = 200_000
_EMPHASIS = {"b": "**", "i": "*", "s": "~~"}
_SAME_EMPHASIS = {"strong": "b", "em": "i", "del": "s", "strike": "s"}
_WORD_ONWARDS = re.compile(r"[\w*~`\[\]].*", re.DOTALL)
_ODD_SPACES = "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_TO_PLAIN_SPACES = str.maketrans(dict.fromkeys(_ODD_SPACES, " "))
# What would start HTML or a link, for a reader of Markdown that knows no formulas.
_MARKUP_IN_TEX = re.compile(r"<(?=[A-Za-z/!?])|\](?=[(\[])")


def _formula(element: Element, content: str) -> str:
    mark = "$$" if element.attr("display") else "$"
    tex = _MARKUP_IN_TEX.sub(r"\g<0> ", element.text)
    return f"{mark}{tex}{mark}" if tex else ""


def _emphasize(element: Element, content: str) -> str:
    """Puts marks around emphasis, or around as much of it as CommonMark would show as such.

    It sees no mark between a letter and punctuation, and Chinese and Japanese have no spaces.
    """
    if "|" in content and element.closest("td") is not None:
        content = content.replace("\\|", "|")  # turbohtml escapes what we return once more.
    text, inner = element.text, content.strip("*~")
    opens = inner[:1].isalnum() or text[:1].isspace() or not text_before(element)[-1:].isalnum()
    closes = inner[-1:].isalnum() or text[-1:].isspace() or not text_after(element)[:1].isalnum()
    start = 0 if opens else _punctuation_length(text, content)
    end = len(content) - (0 if closes else _punctuation_length(text[::-1], content[::-1]))
    # With no punctuation to leave outside, the edge is the bracket of a link or a backtick.
    if start >= end or not (opens or start) or not (closes or end < len(content)):
        return content
    mark = _EMPHASIS[element.tag]
    return f"{content[:start]}{mark}{content[start:end]}{mark}{content[end:]}"


def _punctuation_length(text: str, content: str) -> int:
    """Returns the length of the punctuation that begins a text, unless its Markdown differs."""
    edge = _WORD_ONWARDS.sub("", text)
    return len(edge) if content.startswith(edge) and not content.startswith(f"{edge}\\") else 0


_STYLE = Markdown(
    inline=Markdown.Inline(sup="^"),  # With no mark, 2³¹ would read as 231.
    tables=Markdown.Tables(cell_blocks="text"),
    converters={
        # After one hard case, such as a curly quote in <em>, turbohtml writes all emphasis as HTML.
        **dict.fromkeys(_EMPHASIS, _emphasize),
        "math": _formula,
        TASK_MARK: lambda mark, _: mark.text.strip(),
    },
)


def to_markdown(node: Node, absolute_url: Callable[[str], str]) -> str:
    """Returns a node as Markdown. `absolute_url` resolves its links."""
    shown = shown_copy(node).strip_tags("span, font, label")
    shown.remove(f"{IMAGE_NAME}, input, ul > li:empty")
    mark_script_digits(shown, "sub")
    text = shown.text
    if any(delimiter in text for delimiter in ("\\(", "\\[", "$$", "\\begin{")):
        mark_delimited_tex(shown)  # Or its backslashes and underscores would be escaped.
    if any(space in text for space in _ODD_SPACES):
        _replace_odd_spaces(shown)
    for link in shown.select("a[href^='#']"):
        if _PERMALINK_SIGN.fullmatch(link.text) and link.select_one("img") is None:
            link.extract()
        elif link.closest(HEADINGS) is not None:
            link.unwrap()  # It leads to the heading itself, or back to the table of contents.
    _resolve_links(shown, absolute_url)
    for element in shown.select(f"a, {HEADINGS}"):
        if not element.text.strip() and element.select_one("img") is None:
            element.unwrap()  # It held only an icon.
    _join_emphasis(shown)
    for table in reversed(shown.select("table")):  # Inner tables first.
        _simplify_table(table)
    return shown.to_markdown(_STYLE)


def _replace_odd_spaces(root: Element) -> None:
    """Makes plain those spaces that turbohtml would write as codes, such as `&#12288;`."""
    for node in root.descendants:
        if type(node) is Text and not node.data.isascii():
            # Between words, all but the no-break space are written as they are.
            before, words, after = node.data.partition(node.data.strip() or "\0")
            before, after = before.translate(_TO_PLAIN_SPACES), after.translate(_TO_PLAIN_SPACES)
            node.data = before + words.replace("\xa0", " ") + after


def _resolve_links(root: Element, absolute_url: Callable[[str], str]) -> None:
    """Gives links and images their real, absolute address, and removes those that lead nowhere."""
    links = [(link, "href", link.attr("href")) for link in root.select("a[href]")]
    images = [(image, "src", _image_address(image)) for image in root.select("img")]
    for element, name, link in links + images:
        address = None if link is None else link_address(link, absolute_url)
        if address is None:
            element.unwrap()
        elif address != link or name == "src":
            element.attrs[name] = address
    for element in root.select("a[title], img"):
        for label in filter(element.attr, ("alt", "title")):
            element.attrs[label] = " ".join(str(element.attr(label)).split())


def link_address(link: str, absolute_url: Callable[[str], str]) -> str | None:
    """Returns where a link leads, without the parts that differ between visits, or None."""
    url = absolute_url(link)
    if not url or url.startswith(_NOT_ADDRESSES):
        return None
    if url.startswith("mailto:"):
        address, mark, query = url.partition("?")
        return unquote(address) + mark + query  # WordPress encodes its letters at random.
    if url.startswith("http") and ("?" in url or ";" in url):
        page, mark, fragment = url.partition("#")
        return without_params(page, DEFAULT_IGNORED_PARAMS) + mark + fragment
    return url


def _image_address(image: Element) -> str | None:
    """Returns the address that an image has once it is loaded, or None if it shows nothing."""
    sources = [image]
    if image.parent is not None and image.matches("picture > *"):
        sources += image.parent.select(":scope > source")
    for source in sources:
        names = [name for name in _LAZY_SOURCES if name in source.attrs]
        if source.matches(_PLACEHOLDERS):
            others = (name for name in source.attrs if name.startswith(("data-", "file")))
            names += [name for name in others if _IMAGE_FILE.fullmatch(source.attr(name) or "")]
        for name in (*names, "src", "srcset"):
            address = (source.attr(name) or "").strip().replace("{width}", "1024")  # Shopify's.
            if address in ("", "true", "null") or address.startswith(_NOT_ADDRESSES):
                continue
            if name == "src" and image.matches(_TRACKING_PIXELS):
                continue
            return address.split()[0].rstrip(",") if name.endswith("srcset") else address
    return None


def _join_emphasis(root: Element) -> None:
    """Makes one element of nested or touching emphasis, whose marks would run together."""
    for element in root.select(", ".join([*_EMPHASIS, *_SAME_EMPHASIS])):
        tag = element.tag = _SAME_EMPHASIS.get(element.tag, element.tag)
        before = element.previous_sibling
        if element.matches(f"{tag} *"):
            element.unwrap()
        elif isinstance(before, Element) and before.tag == tag:
            before.extend(list(element.extract()))
    # turbohtml would write a line break inside emphasis as HTML, so each line gets its own.
    for element in reversed(root.select("b:has(br), i:has(br), s:has(br)")):
        for is_break, group in groupby(list(element), lambda node: node.matches("br")):
            nodes = list(group)
            element.insert_before(*nodes if is_break else [Element(element.tag, children=nodes)])
        element.extract()


def _simplify_table(table: Element) -> None:
    """Turns a table into a plain grid, or else into blocks.

    turbohtml would write any other table as raw HTML, with the page's `onclick` and the like.
    """
    # A Markdown cell is one line, so it cannot hold a block of code.
    grid = cell_grid(table) if table.select_one("pre") is None else None
    if grid is None or not _is_data(table, grid):
        for part in table.select(":scope > *, :scope > * > tr, :scope > * > tr > *"):
            part.tag = "div"
        table.tag = "div"
        return
    # Each cell's content goes to the first slot that it covers.
    contents = {cell: list(cell or ()) for row in grid for cell in set(row)}
    rows = [
        Element("tr", children=[Element("td", children=contents.pop(cell, [])) for cell in row])
        for row in grid
    ]
    captions = [Element("p", children=list(part)) for part in table.select(":scope > caption")]
    table.replace_with(Element("div", children=[*captions, Element("table", children=rows)]))


def _is_data(table: Element, grid: list[list[Element | None]]) -> bool:
    """Returns whether a table holds data that fit in a pipe table, or only lays out the page."""
    cells = {cell for row in grid for cell in row if cell is not None}
    if sum(map(len, grid)) > len(cells) + _MAX_ADDED_CELLS:
        return False
    if any(cell.tag == "th" for cell in cells):
        return True
    is_one_line = len(grid) <= 1 or len(grid[0]) <= 1
    return not is_one_line and table.select_one(f"table, {HEADINGS}") is None
